"""Average and max pooling."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.rows import window_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import bounds


def pool(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.AveragePool2D | ops.MaxPool2D)
    source, output, window = node.inputs[0], node.output.type, node.op.window(node.inputs)
    kind = "average" if isinstance(node.op, ops.AveragePool2D) else "max"
    low, high = bounds(node.op.activation, output, node.op.finite)
    rounds_up = isinstance(node.op, ops.AveragePool2D) and node.op.halves == "up"
    yield Candidate.of(
        "reference/pool",
        f"{kind}_pool_{output.dtype}{'_up' * rounds_up}",
        {"y": window.y, "x": window.x, "channels": source.shape[3], "low": low, "high": high},
        [source],
        cycles=output.size * (30 + window.y.taps * (15 + 8 * window.x.taps)),
        rows=window_rows(source, node.output, window.y),
        element=C_TYPES[output.dtype],
        average=kind == "average",
        rounds_up=rounds_up,
    )
