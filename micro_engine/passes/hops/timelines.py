"""Follows the time axis of a model's input through its layers.

A tensor is a *sequence* if moving the input on by `step` rows only moves the tensor on by one row.
Its last rows can then be computed from the last rows of the sequences before it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.traits import axis_after, data_inputs, same_axis, traits_of
from micro_engine.ops.window import Axis

_ALONG_CHANNELS = ops.Softmax | ops.LogSoftmax | ops.L2Normalize | ops.Bucketize


@dataclass(frozen=True)
class Timeline:
    """How a sequence runs along time."""

    axis: int
    rows: int  # without those of `future`
    step: int = 1  # rows of the model's input for each of its own
    future: int = 0  # further rows, which depend on padding after the end of the input
    padded: int = 0  # how many of its first rows depend on padding before the start
    looks_ahead: Node | None = None  # the layer that added `future`
    pads: Node | None = None  # the layer that added `padded`
    # Whether a stream that starts where the input does has its padding in the same place.
    starts_alike: bool = True

    def require_causal(self) -> None:
        require(
            not self.future,
            f"{self.looks_ahead} pads after the end, so its results depend on later rows",
        )

    def require_unpadded(self, rows: int) -> None:
        """For a reader of its last `rows` rows."""
        self.require_causal()
        require(
            self.rows - self.padded >= rows,
            f"the result depends on the padding that {self.pads} puts at the start of each window, "
            "where a stream has earlier rows",
        )


class Moved(NamedTuple):
    """A node whose output is a sequence too."""

    timeline: Timeline
    window: Axis | None = None  # along time; None if a row needs only the same row of its inputs


def follow(graph: Graph, axis: int) -> tuple[dict[Tensor, Timeline], dict[Node, Moved]]:
    """The sequences that come from the first input, and the nodes that make them."""
    length = (source := graph.inputs[0].tensor).shape[axis]
    timelines, moved = {source: Timeline(axis, length)}, dict[Node, Moved]()
    for node in graph.nodes:
        lines = [timelines.get(tensor) for tensor in node.inputs if tensor.data is None]
        if len(node.outputs) > 1 or not lines or not (line := _common(lines)):
            continue
        if window := _window(node, line.axis):
            moved[node] = Moved(_after_window(line, node, window, length), window)
        elif (found := _time_after(node, line.axis)) is not None:
            moved[node] = Moved(replace(line, axis=found))
        else:
            continue
        timelines[node.output] = moved[node].timeline
    return timelines, moved


def _common(lines: list[Timeline | None]) -> Timeline | None:
    known = [line for line in lines if line]
    if len(known) < len(lines) or len({(e.axis, e.rows, e.step, e.future) for e in known}) > 1:
        return None
    starts_alike = all(line.starts_alike for line in known)
    return replace(max(known, key=lambda line: line.padded), starts_alike=starts_alike)


def _window(node: Node, axis: int) -> Axis | None:
    """A slice or a padding along time counts as a window of one tap."""
    if node.inputs[0].data is not None or axis >= node.output.type.rank:
        return None
    op, traits = node.op, traits_of(node)
    inputs, outputs = node.inputs[0].shape[axis], node.output.shape[axis]
    if traits.window and axis in (1, 2):
        found = traits.window.y if axis == 1 else traits.window.x
        # An average leaves its padding out of the count, which history cannot stand for.
        pads_with_values = traits.has_filters or traits.min_max or not found.before
        return found if pads_with_values and outputs > 1 else None
    if isinstance(op, ops.Pad) and any(op.amounts[axis]):
        return Axis(inputs, outputs, before=op.amounts[axis][0])
    if isinstance(op, ops.Slice) and outputs < inputs and op.ranges[axis][2] > 0:
        start, _, stride = op.ranges[axis]
        return Axis(inputs, outputs, stride=stride if outputs > 1 else 1, before=-start)
    return None


def _after_window(line: Timeline, node: Node, window: Axis, length: int) -> Timeline:
    """`length` is that of the model's input."""
    rows = min((line.rows + window.before - window.span) // window.stride + 1, window.outputs)
    pads = window.before > 0
    padded = max(-(-(line.padded + window.before) // window.stride), 0)
    return Timeline(
        line.axis,
        rows,
        line.step * window.stride,
        future=window.outputs - rows,
        padded=padded,
        looks_ahead=line.looks_ahead if line.future else node,
        pads=node if pads and not line.padded else line.pads,
        starts_alike=line.starts_alike and not (pads and line.rows * line.step < length),
    )


def _time_after(node: Node, axis: int) -> int | None:
    """Where the time axis is in the output of a node that treats every row alike, and by itself."""
    traits, output = traits_of(node), node.output.shape
    source = next(tensor for tensor in node.inputs if tensor.data is None).shape
    if traits.elementwise:
        back = len(source) - 1 - axis  # broadcasting counts axes from the end
        is_alike = all(
            len(t.shape) == len(source)
            if t.data is None
            else t.shape[::-1][back:][:1] in ((), (1,))
            for t in data_inputs(node)
        )
        return axis + len(output) - len(source) if is_alike else None
    if any(tensor.data is not None for tensor in data_inputs(node)) or any(
        tensor.data is None for tensor in node.inputs[len(data_inputs(node)) :]
    ):
        return None
    if source[axis] == 1 and (traits.keeps_order or traits.has_filters):
        return None  # any axis of size 1 could be taken for it
    if traits.has_filters and not traits.window:
        is_by_row = math.prod(source[axis + 1 :]) % node.inputs[1].shape[1] == 0
        return same_axis(source, axis, output[:-1]) if is_by_row else None
    if isinstance(node.op, _ALONG_CHANNELS):
        return axis if axis < len(source) - 1 else None
    return axis_after(node, source, axis)
