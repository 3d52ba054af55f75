"""Runs a graph on many samples at once, with its operators' NumPy reference.

Calibration and the search for a precision run a model thousands of times, and for a small layer
the call costs far more than the arithmetic. So every value here has one more axis in front, along
the samples. That axis has size 1 if the value is the same for all, as a constant or a loop's
counter is.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Operator, Shape, Tensor, evaluate_node
from micro_engine.graph.attributes import subgraphs
from micro_engine.graph.types import MAX_RANK
from micro_engine.ops.control import ControlFlow
from micro_engine.ops.operands import axis_of
from micro_engine.ops.traits import traits_of, with_fields, with_layout
from micro_engine.passes.uses import count_uses

History = dict[Tensor, list[Array]]  # the values that each tensor took in one run, constants aside
_Function = Callable[[Sequence[Array]], Sequence[Array]]

_ROWWISE = (ops.Softmax, ops.LogSoftmax, ops.L2Normalize)


class Diverges(Exception):
    """A loop or a branch depends on the data, so each sample has to run by itself."""


def run_batch(
    graph: Graph, arguments: Sequence[Array], history: History | None = None
) -> list[Array]:
    """The graph's results. Adds to `history` every tensor's values, inside loops too."""
    values = dict(zip(graph.arguments, arguments, strict=True))

    def value(tensor: Tensor) -> Array:
        return values[tensor] if tensor.data is None else tensor.data[None]

    for node in graph.nodes:
        given = [value(tensor) for tensor in node.inputs]
        if isinstance(node.op, ControlFlow):
            results = _control(node, node.op, given, history)
        else:
            results = evaluate_batch(node, given)
        values.update(zip(node.outputs, results, strict=True))
    if history is not None:
        for tensor, each in values.items():
            history.setdefault(tensor, []).append(each)
    return [value(tensor) for tensor in graph.results]


def evaluate_batch(node: Node, values: Sequence[Array]) -> Sequence[Array]:
    """What `evaluate_node` gives for each sample."""
    return _batched(node, tuple(map(len, values)))(values)


def for_each(value: Array, count: int) -> Array:
    """`value` with a row for each of `count` samples, even if they are all the same."""
    return value if len(value) == count else np.broadcast_to(value, (count, *value.shape[1:]))


def _control(
    node: Node, op: ControlFlow, given: Sequence[Array], history: History | None
) -> Sequence[Array]:
    inner: History = {}
    once = _recorded_once(node)

    def run(graph: Graph, arguments: Sequence[Array]) -> Sequence[Array]:
        for tensor in once & {*graph.arguments, *graph.results}:
            inner.pop(tensor, None)
        results = run_batch(graph, arguments, None if history is None else inner)
        if isinstance(op, ops.While) and graph is op.condition and len(results[0]) > 1:
            raise Diverges
        return results

    if isinstance(op, ops.If) and len(given[0]) > 1:
        raise Diverges
    results = op.execute(node, run, given)
    if history is not None:
        for tensor, values in inner.items():
            history.setdefault(tensor, []).extend(values)
    return results


@lru_cache(256)
def _recorded_once(node: Node) -> set[Tensor]:
    """The tensors of a loop whose last value tells all: those that never change or are not read,
    and a sequence that is only being filled in. Recording each turn would take quadratic time."""
    if not isinstance(node.op, ops.While):
        return set()
    found: set[Tensor] = set()
    for graph in subgraphs(node).values():
        uses = count_uses(graph)
        found.update(graph.arguments[len(node.outputs) :])
        found.update(tensor for tensor in graph.arguments if not uses[tensor])
    body, uses = node.op.body, count_uses(node.op.body)
    carried = set(zip(body.arguments, body.results, strict=False))
    for each in body.nodes:
        pair = each.inputs[0], each.outputs[0]
        if (
            traits_of(each).updates_in_place
            and pair in carried
            and uses[pair[0]] + uses[pair[1]] == 2
        ):
            found.update(pair)
    return found


@lru_cache(1024)
def _batched(node: Node, counts: tuple[int, ...]) -> _Function:
    """The node as a function of inputs that hold `counts` samples."""
    count, traits = max(counts, default=1), traits_of(node)
    data, rank = len(counts[: traits.data_count]), node.outputs[0].type.rank
    ranks = [tensor.type.rank for tensor in (*node.inputs, *node.outputs)]
    if count == 1:
        return lambda values: [
            each[None] for each in evaluate_node(node, [v[0, ...] for v in values])
        ]
    if max(counts[data:], default=1) > 1 or max(ranks) == MAX_RANK:
        return partial(_one_by_one, node, count)

    def stacked(shape: Shape) -> Shape:
        return count, *shape

    if traits.keeps_order:
        return lambda values: [values[0].reshape(stacked(node.output.shape))]
    if order := traits.permutation:
        return lambda values: [values[0].transpose(0, *np.add(order, 1))]
    if traits.elementwise or isinstance(node.op, ops.MatMul):  # they broadcast
        return _reshaped(node, counts, lambda shape: (count, *[1] * (rank - len(shape)), *shape))
    if traits.has_filters or traits.window or isinstance(node.op, ops.LstmCell):
        if min(ranks[:data]) > 1:  # their first axis is a batch already
            return _reshaped(node, counts, lambda shape: (count * shape[0], *shape[1:]))
    elif isinstance(node.op, _ROWWISE):
        return _reshaped(node, counts, stacked)
    elif traits.axes is not None:
        places = tuple((axis + 1,) for axis in range(ranks[0]))
        shifted = with_layout(node, places, stacked(node.inputs[0].shape))
        return _reshaped(node, counts, stacked, shifted)
    elif (axis := _indexed_axis(node.op)) is not None:
        moved = with_fields(node, axis=axis_of(axis, ranks[0]) + 1)
        return _reshaped(node, counts, stacked, moved.op)
    return partial(_one_by_one, node, count)


def _indexed_axis(op: Operator) -> int | None:
    if isinstance(op, ops.UpdateSlice) or (isinstance(op, ops.Gather) and not op.batch_dims):
        return op.axis
    return None


def _reshaped(
    node: Node,
    counts: Sequence[int],
    shape_of: Callable[[Shape], Shape],
    op: Operator | None = None,
) -> _Function:
    """Evaluates the node once, on data and outputs of the shapes that `shape_of` gives.

    `op` is its operator for those shapes, if that is another.
    """

    def widened(tensor: Tensor) -> Tensor:
        return Tensor(tensor.name, replace(tensor.type, shape=shape_of(tensor.shape)))

    count, data = max(counts), len(counts[: traits_of(node).data_count])
    inputs = [*map(widened, node.inputs[:data]), *node.inputs[data:]]
    whole = Node(node.name, op or node.op, tuple(inputs), tuple(map(widened, node.outputs)))

    def evaluate(values: Sequence[Array]) -> Sequence[Array]:
        given = [for_each(values[i], count).reshape(inputs[i].shape) for i in range(data)]
        results = evaluate_node(whole, [*given, *(value[0, ...] for value in values[data:])])
        return [r.reshape(count, *t.shape) for r, t in zip(results, node.outputs, strict=True)]

    return evaluate


def _one_by_one(node: Node, count: int, values: Sequence[Array]) -> Sequence[Array]:
    samples = zip(*(for_each(value, count) for value in values), strict=True)
    results = (evaluate_node(node, [np.asarray(each) for each in sample]) for sample in samples)
    return [np.stack(each) for each in zip(*results, strict=True)]
