"""Finds a loop's counters, and from them how many turns it runs.

A counter is a carried integer that starts as a constant and changes by a constant in each turn.
Whatever a subgraph computes from counters alone is worked out here for all turns at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from micro_engine.errors import Error
from micro_engine.graph import Array, Draft, Node, Tensor
from micro_engine.ops.indexing import Gather
from micro_engine.ops.traits import data_inputs, traits_of

MAX_COUNT = 1 << 16  # a loop of more turns is taken for one that depends on data
_MAX_NODES = 64  # between the counters and a value that is worked out
_MAX_CANDIDATES = 32  # of a loop's values that are tried as counters; each takes a walk of its body


class Counter(NamedTuple):
    start: int
    stride: int

    def at(self, turn: int) -> int:
        return self.start + turn * self.stride

    def values(self, turns: int, dtype: str) -> Array:
        return (self.start + self.stride * np.arange(turns)).astype(dtype)


def find_counters(
    nodes: Sequence[Node], carried: Iterable[tuple[Tensor, Tensor, Tensor]]
) -> dict[Tensor, Counter]:
    """The counters, by argument. Each of `carried` is a first value, and the argument and the
    result between which `nodes` take it in one turn."""
    candidates = (
        (first.value.item(), argument, result)
        for first, argument, result in carried
        if first.data is not None and _is_scalar(first) and first.dtype in ("int32", "int64")
    )
    return {
        argument: counter
        for start, argument, result in islice(candidates, _MAX_CANDIDATES)
        if (counter := _counter(nodes, start, argument, result))
    }


def _counter(nodes: Sequence[Node], start: int, argument: Tensor, result: Tensor) -> Counter | None:
    second = by_turn(nodes, result, {argument: Counter(start, 0)}, 1)
    if second is None:
        return None
    counter = Counter(start, second.item() - start)
    if not counter.stride or max(abs(start), abs(counter.at(MAX_COUNT + 1))) >= 1 << 31:
        return None
    found = by_turn(nodes, result, {argument: counter})
    expected = counter.values(MAX_COUNT + 2, "int64")[1:]
    return counter if found is not None and np.array_equal(found, expected) else None


def by_turn(
    nodes: Sequence[Node],
    tensor: Tensor,
    counters: Mapping[Tensor, Counter],
    turns: int = MAX_COUNT + 1,
) -> Array | None:
    """A scalar's value in each of the first turns, if `nodes` compute it from `counters` alone."""
    needed = Draft(list(nodes)).needed_for([tensor])
    if len(needed) > _MAX_NODES or not _is_scalar(tensor):
        return None
    read = {tensor, *(each for node in needed for each in node.inputs)}
    known = {each: counters[each].values(turns, each.dtype) for each in read if each in counters}
    for node in needed:
        if (values := _evaluate(node, known, turns)) is None:
            return None
        known[node.output] = values
    return _find(tensor, known, turns)


def _find(tensor: Tensor, known: Mapping[Tensor, Array], turns: int) -> Array | None:
    if tensor.data is not None and _is_scalar(tensor):
        return np.broadcast_to(tensor.value.ravel(), turns)
    return known.get(tensor)


def _evaluate(node: Node, known: Mapping[Tensor, Array], turns: int) -> Array | None:
    """None also if the node would end the run in one of those turns, as a division by 0 does."""
    if len(node.outputs) > 1 or not _is_scalar(node.output):
        return None
    traits, values = traits_of(node), [_find(each, known, turns) for each in node.inputs]
    if isinstance(node.op, Gather):
        table, indices = node.inputs[0].data, values[1]
        if table is None or table.ndim != 1 or indices is None:
            return None
        return table[indices] if 0 <= indices.min() <= indices.max() < len(table) else None
    operands = [value for value in values if value is not None]
    if len(operands) < len(values):
        return None
    if traits.keeps_order:
        return operands[0]
    if traits.elementwise and data_inputs(node) == node.inputs:
        with suppress(Error), np.errstate(all="ignore"):
            return node.op.evaluate(node, *operands)[0]
    return None


def first_false(flags: Array | None) -> int | None:
    """The first turn in which a condition fails, given what `by_turn` found for it."""
    return None if flags is None or flags.all() else int(flags.argmin())


def _is_scalar(tensor: Tensor) -> bool:
    return tensor.type.size == 1 and not tensor.type.quantization
