"""`--streaming`: a causal model takes a hop of its input in each run, and keeps the rest as state.

Each layer along time keeps the rows that its window still needs, and computes only new rows. Any
other reader of a sequence, such as a dense layer over all of it, sees its latest rows whole.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, about, require
from micro_engine.graph import (
    Array,
    Draft,
    Emitter,
    Graph,
    Node,
    Port,
    Sensor,
    State,
    Tensor,
    trace,
)
from micro_engine.graph.graph import Operator
from micro_engine.ops.composite import take
from micro_engine.ops.traits import traits_of, with_layout
from micro_engine.ops.window import Axis
from micro_engine.passes.hops.timelines import Moved, Timeline, follow
from micro_engine.passes.prune import prune


def run_in_hops(hop: int | None, axis: int | None, graph: Graph) -> Graph:
    """`axis` is that of time in the input. Without it, just one axis must allow streaming."""
    with about("--streaming"):
        require(not graph.states, "the model has state already")
        require(not graph.sensors, "the model has a pipeline already")
        require(len(graph.inputs) == 1, f"it takes one input, and there are {len(graph.inputs)}")
        graph, streamed, refusals = prune(graph), [], []
        for each in _sliding_axes(graph, axis):
            try:
                streamed.append(_along(graph, each, hop))
            except Error as error:
                refusals.append(error)
        if not streamed:
            raise refusals[0]
        require(
            len(streamed) == 1,
            f"two axes of {graph.inputs[0].tensor.type} could be time; "
            "an audio step or a window step in a --pipeline says which",
        )
        return streamed[0]


def _sliding_axes(graph: Graph, time_axis: int | None) -> list[int]:
    """The axes of the input along which some layer's window slides."""
    source = graph.inputs[0].tensor
    axes = [
        axis for axis, size in enumerate(source.shape) if size > 1 and time_axis in (None, axis)
    ]
    require(axes, f"its input is {source.type}, which has no axis of time")
    moved = {axis: follow(graph, axis)[1] for axis in axes}
    sliding = [
        axis
        for axis in axes
        if any(each.window and each.window.taps > 1 for each in moved[axis].values())
    ]
    longest = moved[max(axes, key=source.shape.__getitem__)]
    whole = next((node for node in graph.nodes if node not in longest), None)
    cause = f"{whole} reads all of its input at once, before any" if whole else "there is no"
    require(sliding, f"{cause} convolution along time; a window step alone may serve instead")
    return sliding


def _along(graph: Graph, axis: int, hop: int | None) -> Graph:
    timelines, moved = follow(graph, axis)
    name, source = graph.inputs[0]
    length, least = source.shape[axis], math.lcm(*(line.step for line in timelines.values()))
    hop = least if hop is None else hop
    require(
        0 < hop <= length and hop % least == 0,
        f"the hop is {hop}, and must be a multiple of {least}, the stride of all its layers, "
        f"up to the input's {length} rows",
    )
    stream = Sensor(name, "hops", time_axis=axis, window=length)
    return replace(_Rewriter(graph, timelines, hop).rewrite(moved), sensors=(stream,))


class _Rewriter:
    def __init__(self, graph: Graph, timelines: dict[Tensor, Timeline], hop: int) -> None:
        self._graph, self._timelines, self._hop = graph, timelines, hop
        self._draft, self._states = Draft(), list[State]()
        self._source = source = graph.inputs[0].tensor
        self._length, axis = timelines[source].rows, timelines[source].axis
        shape = (*source.shape[:axis], hop, *source.shape[axis + 1 :])
        # For each sequence, the rows that a run adds to it.
        self._new = {source: Tensor(source.name, replace(source.type, shape=shape))}
        self._at_rest = trace(graph, [np.full(source.shape, source.type.zero_point, source.dtype)])

    def rewrite(self, moved: dict[Node, Moved]) -> Graph:
        graph = self._graph
        for node in graph.nodes:
            emit = Emitter(self._draft, node.name, node.origins)
            if node in moved:
                self._move(emit, node, moved[node].window)
            else:
                inputs = tuple(self._whole(emit, node, tensor) for tensor in node.inputs)
                self._draft.nodes.append(replace(node, inputs=inputs))
        outputs = tuple(Port(name, self._output(name, tensor)) for name, tensor in graph.outputs)
        port = Port(graph.inputs[0].name, self._new[self._source])
        nodes, states = tuple(self._draft.nodes), tuple(self._states)
        return replace(graph, inputs=(port,), outputs=outputs, nodes=nodes, states=states)

    def _move(self, emit: Emitter, node: Node, window: Axis | None) -> None:
        line, output = self._timelines[node.output], node.output
        inputs, count = [self._new.get(each, each) for each in node.inputs], self._hop // line.step
        if window:
            needed = (count - 1) * window.stride + window.span
            end = (line.rows - 1) * window.stride + window.span - window.before
            unread = self._timelines[node.inputs[0]].rows - end
            fill = _padding_of(node) if window.before > 0 else None
            inputs[0] = self._latest(emit, node.inputs[0], needed, unread, fill)
            op = _unpadded(node, line.axis, window, needed)
        elif traits_of(node).keeps_order:
            op = ops.Reshape((*output.shape[: line.axis], count, *output.shape[line.axis + 1 :]))
        elif traits_of(node).axes is not None:
            places = tuple((axis,) for axis in range(inputs[0].type.rank))
            op = with_layout(node, places, inputs[0].shape)
        else:
            op = node.op
        if op == ops.Pad(((0, 0),) * output.type.rank, traits_of(node).fill_value):
            self._new[output] = inputs[0]
            return
        (self._new[output],) = self._draft.add(
            op,
            inputs,
            name=node.name,
            origins=node.origins,
            quantization=output.type.quantization,
            labels=[(output.name, output.source)],
        )

    def _whole(self, emit: Emitter, reader: Node, tensor: Tensor) -> Tensor:
        if not (line := self._timelines.get(tensor)):
            return tensor
        line.require_causal()
        with about(f"{reader} reads all rows of {tensor.name!r}"):
            line.require_unpadded(line.rows)
        return self._latest(emit, tensor, line.rows)

    def _output(self, name: str, tensor: Tensor) -> Tensor:
        """A sequence gives its new rows. They have to be those that the model itself gives, either
        for the stream from its start, or for the latest window."""
        if not (line := self._timelines.get(tensor)):
            return tensor
        line.require_causal()
        rows = min(self._hop // line.step, line.rows)
        if not (line.starts_alike and line.rows * line.step == self._length):
            with about(f"output {name!r}"):
                line.require_unpadded(rows)
        return self._latest(Emitter(self._draft, name), tensor, rows)

    def _latest(
        self, emit: Emitter, tensor: Tensor, rows: int, unread: int = 0, fill: Any = None
    ) -> Tensor:
        """The `rows` rows of a sequence that come before its last `unread`."""
        joined, axis = self._new[tensor], self._timelines[tensor].axis
        count = joined.shape[axis]
        if (kept := rows + unread - count) > 0:
            initial = self._history(tensor, kept, fill)
            old = Tensor(f"{emit.name}/history", replace(joined.type, shape=initial.shape))
            joined = emit(ops.Concatenate(axis), old, joined)
            following = take(emit, joined, {axis: range(count, count + kept)})
            self._states.append(State(old, following, initial))
        end = joined.shape[axis] - unread
        return take(emit, joined, {axis: range(end - rows, end)})

    def _history(self, tensor: Tensor, rows: int, fill: Any) -> Array:
        """The rows before a stream starts: padding, or else what an input of zeros gives."""
        line = self._timelines[tensor]
        indices = np.arange(-rows, 0) + line.rows - self._length // line.step
        history = self._at_rest[tensor].take(indices, line.axis, mode="clip")
        if fill is not None:
            np.moveaxis(history, line.axis, 0)[indices < 0] = fill
        return history


def _padding_of(node: Node) -> Any:
    """The stored value that stands for the node's padding along time."""
    source, traits = node.inputs[0].type, traits_of(node)
    if isinstance(node.op, ops.Pad):
        return node.op.stored_value(source)
    if traits.min_max:
        return -np.inf if source.dtype == "float32" else source.limits[0]
    return source.zero_point


def _unpadded(node: Node, axis: int, window: Axis, rows: int) -> Operator:
    """The node's operator for an input that has just the `rows` that it reads along time."""
    op: Any = node.op
    if isinstance(op, ops.Pad):
        return replace(op, amounts=(*op.amounts[:axis], (0, 0), *op.amounts[axis + 1 :]))
    if isinstance(op, ops.Slice):
        return ops.Slice((*op.ranges[:axis], (0, rows, window.stride), *op.ranges[axis + 1 :]))
    both = traits_of(node).window
    assert both
    padding = [(each.before, each.after) for each in (both.y, both.x)]
    padding[axis - 1] = (0, 0)
    changed: Operator = replace(op, padding=tuple(padding))
    return changed
