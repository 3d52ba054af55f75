"""The range that each tensor must hold: what calibration saw, less what no reader needs.

So a layer before max pooling and ReLU spends no steps on negative values, and an attention mask of
-1e9 does not swallow the logits to which it is added.
"""

import math

from micro_engine import ops
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.graph.attributes import all_tensors, subgraphs
from micro_engine.quantization import rules
from micro_engine.quantization.calibration import Seen, Statistics
from micro_engine.quantization.element_types import Range
from micro_engine.quantization.rules import Role

_TAIL = 0.05  # how far a new extreme typically exceeds the last, as a share of it
_ENOUGH_VALUES = 20_000  # with this many values seen, clipping costs less than int8 rounding


def needed_ranges(graph: Graph, statistics: Statistics) -> dict[Tensor, Range]:
    """The range of each float constant, and of each float tensor that calibration reached."""
    seen = {tensor: each.range for tensor, each in statistics.items()}
    needed: dict[Tensor, Range] = {}

    def need(tensor: Tensor, wanted: Range) -> None:
        if tensor in seen:
            has_nan = seen[tensor] == Range()  # which no clamp removes
            found = seen[tensor] if has_nan else seen[tensor].within(wanted)
            needed[tensor] = needed.get(tensor, found) | found

    def visit(graph: Graph) -> None:
        for tensor in all_tensors(graph):
            if tensor.dtype == "float32" and tensor.data is not None:
                seen[tensor] = Range.of(tensor.value)
        for tensor in graph.results:
            need(tensor, Range())
        for node in reversed(graph.nodes):
            for inner in subgraphs(node).values():
                visit(inner)
            for tensor in rules.signals(node):
                output = needed.get(node.outputs[0])
                need(tensor, _wanted(node, tensor, output, seen, statistics) if output else Range())

    visit(graph)
    return seen | needed


def with_room_for_unseen(seen: Seen) -> Range:
    """The range of a model's output, widened because few samples say little of its extremes.

    After `count` values, about one later value in `count` exceeds each extreme. With an exponential
    tail, the room that balances clipping against coarser steps grows with the log of that share.
    """
    count = seen.count * seen.total.size
    factor = 1 + _TAIL * math.log(max(_ENOUGH_VALUES / count, 1))
    return Range(seen.range.low * factor, seen.range.high * factor) | seen.range


def _wanted(
    node: Node, tensor: Tensor, output: Range, seen: dict[Tensor, Range], statistics: Statistics
) -> Range:
    """A range to which the input `tensor` can be clamped without changing results in `output`."""
    if rules.role_of(node) is Role.PICKS:
        return output
    if isinstance(node.op, ops.Softmax) and tensor in statistics:
        return Range(low=statistics[tensor].least_peak - rules.SOFTMAX_REACH / node.op.beta)
    if rules.function_of(node) == "add":
        other = seen[node.inputs[node.inputs[0] is tensor]]
        return Range(low=output.low - other.high) if math.isfinite(other.high) else Range()
    return rules.SLOPES.get(rules.function_of(node), Range())
