"""The .tflite importer."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from micro_engine.importers.deciding_inputs import (
    Dependence,
    listing_all_unsupported,
    suggesting_values,
)
from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.tflite import custom, cutting, floats, weights
from micro_engine.importers.tflite.context import Rule
from micro_engine.importers.tflite.converter import convert, expect_supported, unsupported
from micro_engine.importers.tflite.file import File, read_file
from micro_engine.importers.tflite.refusals import origin_of
from micro_engine.importers.tflite.tensors import model_inputs
from micro_engine.importers.translation import Translation
from micro_engine.options import Options


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def import_tflite(
    data: bytes, path: Path, options: Options, operators: CustomOperators
) -> Translation:
    stored = cutting.cut(read_file(data), options.outputs)
    file = floats.in_float32(weights.without_stale_scales(stored))
    rules = _rules(operators)
    check_all_branches = partial(expect_supported, file, rules, enters_if=True)
    with listing_all_unsupported(options.input_values, check_all_branches):
        expect_supported(file, rules, enters_if=False)
        inputs = model_inputs(file, options.input_shapes, options.input_values)
    ports = dict(zip(file.subgraphs[0].inputs, inputs, strict=True))
    with (
        suggesting_values(ports, partial(_dependences, file)),
        listing_all_unsupported(options.input_values, check_all_branches),
    ):
        graph = convert(file, path.stem, inputs, rules, options)
    return Translation(graph, file_inputs=inputs, port_dtypes=floats.port_dtypes(stored))


def _dependences(file: File) -> Iterator[Dependence]:
    main = file.subgraphs[0]
    for number, operator in enumerate(main.operators):
        reads = () if operator.kind in ("SHAPE", "RANK") else operator.inputs
        yield Dependence(origin_of(main, number), reads, operator.outputs, operator.kind == "IF")


def unsupported_nodes(
    file: File, options: Options, operators: CustomOperators
) -> dict[str, list[int]]:
    """Each kind of operator that is needed and has no rule, and the nodes of that kind."""
    missing = unsupported(cutting.cut(file, options.outputs), _rules(operators))
    return {title: [origin.node for origin in origins] for title, origins in missing.items()}


def _rules(operators: CustomOperators) -> dict[str, Rule]:
    return custom.rules(operators) | cutting.RULES
