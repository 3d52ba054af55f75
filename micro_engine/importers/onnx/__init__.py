"""The .onnx importer.

It keeps the file's NCHW layout and its Quantize and Dequantize nodes. Passes remove both.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from micro_engine.errors import Error, require
from micro_engine.graph import Draft, Emitter, Graph, Node, Port, Tensor
from micro_engine.graph.pinning import pin, unpinned
from micro_engine.importers.deciding_inputs import (
    Dependence,
    listing_all_unsupported,
    suggesting_values,
)
from micro_engine.importers.onnx import padding, ports, refusals
from micro_engine.importers.onnx.converter import RULES, Scope
from micro_engine.importers.onnx.ml import labels
from micro_engine.importers.onnx.records import File
from micro_engine.importers.onnx.sequences import is_tensor
from micro_engine.importers.plugins import CustomOperators
from micro_engine.importers.translation import Translation
from micro_engine.options import Options


def is_onnx(data: bytes) -> bool:
    """Every writer begins with field 1, the IR version."""
    return data[:1] == b"\x08" and b"\x01" <= data[1:2] < b"\x20"


def read_file(data: bytes, path: Path, options: Options) -> File:
    require(find_spec("onnx"), "reading ONNX needs `pip install 'micro-engine[onnx]'`")
    from micro_engine.importers.onnx.file import parse

    file = parse(data, path.parent)
    return replace(file, main=ports.cut(file.main, options.outputs))


def import_onnx(data: bytes, path: Path, options: Options, custom: CustomOperators) -> Translation:
    """No custom operator serves an ONNX node, so `custom` is not used."""
    file, draft = read_file(data, path, options), Draft()

    def check_all_branches() -> None:
        refusals.refuse(refusals.unsupported(file, RULES))

    with listing_all_unsupported(options.input_values, check_all_branches):
        refusals.refuse(refusals.unsupported(file, RULES, enters_if=False))
        inputs = pin(ports.inputs(file.main, options.input_shapes), options.input_values)
    scope = Scope(file, file.main, dict(inputs), options.updatable)
    with (
        suggesting_values({port.name: port for port in inputs}, partial(_dependences, file)),
        listing_all_unsupported(options.input_values, check_all_branches),
    ):
        results, padded = scope.run(draft), scope.notes.padded
    results = [
        padding.filled(Emitter(draft, each.name), each, padded[each]) if each in padded else each
        for each in results
    ]
    declared = [  # text and a ZipMap are held in another type than the file declares
        each._replace(dtype=None) if result in scope.notes.named else each
        for each, result in zip(file.main.outputs, results, strict=True)
    ]
    outputs = tuple(map(Port, map(ports.output_name, declared, results), results))
    graph = Graph(
        path.stem,
        unpinned(inputs),
        outputs,
        draft.needed_for(results),
        source_outputs=tuple(len(node.outputs) for node in file.main.nodes),
        answers=labels.answers(scope.notes, outputs),
    )
    return Translation(
        graph,
        is_canonical=False,
        dequantized=scope.notes.dequantized,
        is_exact=bool(scope.notes.exact),
        file_inputs=inputs,
        port_dtypes=ports.port_dtypes(file.main),
    )


def _dependences(file: File) -> Iterator[Dependence]:
    for number, node in file.main.needed():
        reads = () if node.kind in ("Shape", "Size") else node.reads
        yield Dependence(node.origin(number), reads, node.outputs, node.kind == "If")


def unsupported_nodes(file: File) -> dict[str, list[int]]:
    """Each kind of operator that is needed and has no rule, and the nodes of that kind."""
    missing = refusals.unsupported(file, RULES)
    return {kind: [origin.node for origin in origins] for kind, origins in missing.items()}


def survey(file: File, options: Options) -> tuple[dict[str, Tensor], list[Node]]:
    """The tensors by name, and the nodes before any rewrite, as far as the file converts."""
    scope, draft = Scope(file, file.main, {}), Draft()
    with suppress(Error):
        inputs = ports.inputs(file.main, options.input_shapes)
        scope.tensors.update(pin(inputs, options.input_values))
    for number, node in file.main.needed():
        with suppress(Error):
            scope.convert(draft, number, node)
    return {name: t for name, t in scope.tensors.items() if t and is_tensor(t)}, draft.nodes
