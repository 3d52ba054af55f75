"""The .tflite importer."""

from pathlib import Path

from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.tflite import custom, cutting
from micro_engine.importers.tflite.context import Rule
from micro_engine.importers.tflite.converter import convert, unsupported
from micro_engine.importers.tflite.file import File, read_file
from micro_engine.importers.translation import Translation
from micro_engine.options import Options


def is_tflite(data: bytes) -> bool:
    return data[4:8] == b"TFL3"


def import_tflite(
    data: bytes, path: Path, options: Options, operators: CustomOperators
) -> Translation:
    file = cutting.cut(read_file(data), options.outputs)
    rules, rounds_scales = _rules(operators), options.rounds_dense_scales
    return Translation(convert(file, path.stem, options.input_shapes, rules, rounds_scales))


def unsupported_nodes(
    file: File, options: Options, operators: CustomOperators
) -> dict[str, list[int]]:
    """Each kind of operator that is needed and has no rule, and the nodes of that kind."""
    missing = unsupported(cutting.cut(file, options.outputs), _rules(operators))
    return {title: [origin.node for origin in origins] for title, origins in missing.items()}


def _rules(operators: CustomOperators) -> dict[str, Rule]:
    return custom.rules(operators) | cutting.RULES
