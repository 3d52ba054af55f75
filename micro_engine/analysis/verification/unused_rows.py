"""Gives an oracle's detections the unused rows that ours have.

ONNX Runtime has no such rows, and TFLite's post-processing leaves them as it finds them.
"""

from pathlib import Path

import numpy as np

from micro_engine import ops
from micro_engine.analysis.verification.differences import Run
from micro_engine.graph import Graph, SourceOutput
from micro_engine.importers import read_model
from micro_engine.importers.onnx.padding import FILL
from micro_engine.importers.tflite.context import custom_options
from micro_engine.importers.tflite.detection import POST_PROCESS, PostProcess
from micro_engine.importers.tflite.file import Subgraph, read_file


def define_unused_rows(suffix: str, path: Path, graph: Graph, runs: list[Run]) -> list[Run]:
    """The oracle's own count says which rows are unused, so a wrong count of ours still shows."""
    if not any(isinstance(node.op, ops.NonMaxSuppression) for node in graph.nodes):
        return runs
    if suffix == ".onnx":
        return [_padded(graph, run) for run in runs]
    main = read_file(read_model(path)).subgraphs[0]
    for number, operator in enumerate(main.operators):
        if operator.custom_name == POST_PROCESS:
            for run in runs:
                _clear(main, number, run)
    return runs


def _padded(graph: Graph, run: Run) -> Run:
    """Inner layers with fewer rows than ours are left out, since only outputs are filled."""
    outputs = []
    for value, (_, tensor) in zip(run.outputs, graph.outputs, strict=True):
        amounts = [
            (0, ours - theirs) for ours, theirs in zip(tensor.shape, value.shape, strict=False)
        ]
        is_short = value.ndim == tensor.type.rank and sum(after != 0 for _, after in amounts) == 1
        is_short = is_short and value.size < tensor.type.size
        outputs.append(np.pad(value, amounts, constant_values=FILL) if is_short else value)
    sizes = {each.source: each.type.size for node in graph.nodes for each in node.outputs}
    return Run(outputs, {k: v for k, v in run.layers.items() if v.size >= sizes.get(k, 0)})


def _clear(main: Subgraph, number: int, run: Run) -> None:
    operator = main.operators[number]
    options = custom_options(operator, PostProcess)
    *tables, counts = (
        [value for value, each in zip(run.outputs, main.outputs, strict=True) if each == index]
        + [value for key, value in run.layers.items() if key == SourceOutput(number, port)]
        for port, index in enumerate(operator.outputs)
    )
    if not counts:  # it is seen once the layers are asked for
        return
    detection, place = np.divmod(np.arange(options.rows), options.group)
    is_unused = (detection >= counts[0].item()) | (place >= options.num_classes)
    for value in (each for copies in tables for each in copies):
        if value.shape[:2] == (1, options.rows):
            value[0, is_unused] = 0
