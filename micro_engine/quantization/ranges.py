"""The range that each tensor must hold: what calibration saw, less what no reader needs.

So a layer before max pooling and ReLU spends no steps on negative values, and an attention mask of
-1e9 does not swallow the logits to which it is added.
"""

import math

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.graph.attributes import all_tensors, subgraphs
from micro_engine.ops.activation import activation_of, real_bounds
from micro_engine.quantization import rules
from micro_engine.quantization.calibration import Seen, Statistics
from micro_engine.quantization.element_types import Range
from micro_engine.quantization.rules import GATE_LIMIT, Role

_TAIL_SAMPLES = 12  # whose extremes tell how long a tail is
# For a tail as long as the range. Least squares gives 12 * 255 ** 2 if every later value is a new
# draw; half of that does as well on new samples, and rounds the others more finely.
_ENOUGH_VALUES = 6 * 255**2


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


def with_room_for_unseen(seen: Seen, needed: Range) -> Range:
    """An int8 range, widened because few samples say little of a tensor's extremes.

    After `count` values, about one later value in `count` exceeds each extreme. With an exponential
    tail, the room that balances saturation against coarser steps grows with the log of that share.
    """
    if not 0 < needed.span < math.inf:
        return needed
    count = seen.elements

    def widened(peaks: Array) -> float:
        tail, peak = min(tail_length(peaks), needed.span), float(peaks.max())
        room = tail * math.log(max(_ENOUGH_VALUES * tail / needed.span / count, 1))
        return peak + min(room, needed.span / 4) * (peak > 0)

    below, above = map(widened, sample_peaks(seen, needed))
    return Range(-below, above) | needed


def sample_peaks(seen: Seen, needed: Range) -> tuple[Array, Array]:
    """How far each sample reaches below zero, and above it."""
    lows, highs = seen.by_sample
    return np.minimum(-lows, -needed.low), np.minimum(highs, needed.high)


def tail_length(peaks: Array) -> float:
    """By how much a new extreme will exceed the greatest of `peaks`, on average.

    In an exponential tail, that is the gap below the k-th greatest value, times k. The median of
    those ignores an outlier, and is 0 for data that reaches a bound, as pixels do.
    """
    greatest = np.sort(peaks)[::-1][: _TAIL_SAMPLES + 1]
    gaps = -np.diff(greatest) * np.arange(1, len(greatest))
    return float(np.median(gaps)) / math.log(2) if gaps.size else 0


def possible_range(node: Node) -> Range:
    """What the node's first output can never leave."""
    if isinstance(node.op, ops.LstmCell):
        return rules.BOUNDS["tanh"]
    return rules.BOUNDS.get(rules.function_of(node)) or Range(*real_bounds(activation_of(node)))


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
        low = output.low - other.high if math.isfinite(other.high) else -math.inf
        return Range(low, output.high - other.low if math.isfinite(other.low) else math.inf)
    if isinstance(node.op, ops.LstmCell) and tensor is not node.inputs[2]:
        other = seen[node.inputs[node.inputs[0] is tensor]]
        return (
            Range(-GATE_LIMIT - other.high, GATE_LIMIT - other.low)
            if other.peak < math.inf
            else Range()
        )
    return rules.SLOPES.get(rules.function_of(node), Range())
