"""Rules for operators that pick or replace single elements by their indices."""

import math

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.ops import composite
from micro_engine.ops.operands import axis_of, expect_choice, expect_dtype


def _axis_of_elements(context: NodeContext) -> int:
    """The attribute `axis`. Along the other axes, the indices may cover only a part."""
    source, indices, axis = context.input(0), context.input(1), context.axis(0)
    sizes = enumerate(zip(source.shape, indices.shape, strict=False))
    require(
        source.type.rank == indices.type.rank
        and all(each == axis or part <= whole for each, (whole, part) in sizes),
        f"the indices {indices.type} do not fit {source.type}",
    )
    return axis


def gather_elements(context: NodeContext) -> Tensor:
    indices, axis = context.input(1), _axis_of_elements(context)
    covered = {other: range(size) for other, size in enumerate(indices.shape) if other != axis}
    source = composite.take(context.emit, context.input(0), covered)
    op = ops.Gather(len(covered), len(covered), from_end=True)
    rows = context.transpose(source, [*covered, axis])
    return context.along(axis, indices, lambda picks: context.emit(op, rows, picks))


def one_hot(context: NodeContext) -> Tensor:
    """An index that is out of range gives only off values."""
    indices, depth, values = (
        context.cast(context.input(0), "int64"),
        context.scalar(1),
        context.value(2),
    )
    require(1 <= depth < 1 << 24, f"its depth is {depth}")
    require(values.shape == (2,), "it needs two values")
    axis = axis_of(context.attribute("axis", -1), indices.type.rank + 1)
    context.emit.reserve("int64", 2, int(depth))
    places = np.arange(int(depth)).reshape(-1, *[1] * (indices.type.rank - axis))
    indices = composite.expand(context.emit, indices, axis)
    marked = context.binary("equal", indices, places)
    marked = context.binary("or", marked, context.binary("equal", indices, places - len(places)))
    off, on = (context.emit.constant(value, context.input(2).dtype) for value in values)
    return context.emit(ops.Select(), marked, on, off)


def _written(context: NodeContext) -> Array:
    expect_choice("reduction", context.attribute("reduction", "none"), ("none",))
    expect_dtype(context.input(1), "int32", "int64")
    return context.value(1)


def _scatter_row(context: NodeContext) -> Tensor:
    """One row at an index that only a run knows, as `out[t] = row` in a loop writes."""
    (source, index, row), emit = map(context.input, range(3)), context.emit
    expect_choice("reduction", context.attribute("reduction", "none"), ("none",))
    require(
        source.type.rank and index.type.rank and row.shape == index.shape[:-1] + source.shape[1:],
        f"the indices {index.type} do not fit {source.type} and {row.type}",
    )
    place = composite.checked(
        emit, composite.reshape(emit, index, ()), source.shape[0], from_end=True
    )
    return emit(ops.UpdateSlice(0), source, emit(ops.Reshape((1, *source.shape[1:])), row), place)


def scatter_tuples(context: NodeContext) -> Tensor:
    if context.input(1).data is None and context.input(1).type.size == 1:
        return _scatter_row(context)
    source, indices = context.input(0), _written(context)
    require(
        indices.ndim
        and 0 < indices.shape[-1] <= source.type.rank
        and context.input(2).shape == (*indices.shape[:-1], *source.shape[indices.shape[-1] :]),
        f"the indices {context.input(1).type} do not fit {source.type} and {context.input(2).type}",
    )
    return _scatter(context, indices.reshape(-1, indices.shape[-1]))


def scatter_elements(context: NodeContext) -> Tensor:
    indices, axis = _written(context), _axis_of_elements(context)
    require(context.input(2).shape == indices.shape, "its indices and updates differ in shape")
    tuples = np.indices(indices.shape)
    tuples[axis] = indices
    return _scatter(context, tuples.reshape(indices.ndim, -1).T)


def _scatter(context: NodeContext, tuples: Array) -> Tensor:
    """Writes the updates, one after another, at those indices into the leading axes.

    An assignment to a slice becomes a concatenation. Any other becomes a Gather from the
    source and the updates, joined.
    """
    source, updates, emit = context.input(0), context.input(2), context.emit
    indexed, rest = source.shape[: tuples.shape[1]], source.shape[tuples.shape[1] :]
    limits = np.array(indexed)
    is_inside = (tuples >= -limits) & (tuples < limits)
    require(is_inside.all(), f"an index is out of range for {list(indexed)}")
    if not updates.type.size:
        return source
    tuples = tuples % limits
    first, sizes = tuples.min(0).tolist(), (np.ptp(tuples, axis=0) + 1).tolist()
    if math.prod(sizes) == len(tuples) and (tuples - first == np.argwhere(np.ones(sizes))).all():
        return _with_box(context, composite.reshape(emit, updates, (*sizes, *rest)), first)
    emit.reserve("int32", *indexed)
    picks = np.arange(math.prod(indexed)).reshape(indexed)
    picks[tuple(tuples.T)] = picks.size + np.arange(len(tuples))
    rows = [emit(ops.Reshape((-1, *rest)), each) for each in (source, updates)]
    return emit(ops.Gather(), emit(ops.Concatenate(0), *rows), emit.constant(picks))


def _with_box(context: NodeContext, box: Tensor, first: list[int]) -> Tensor:
    """The first input, with `box` in place of the part that begins at those indices."""
    source = context.input(0)
    ranges = {axis: range(start, start + box.shape[axis]) for axis, start in enumerate(first)}
    while ranges:
        axis, taken = ranges.popitem()
        before, after = (
            [composite.take(context.emit, source, ranges | {axis: side})] if side else []
            for side in (range(taken.start), range(taken.stop, source.shape[axis]))
        )
        box = context.emit(ops.Concatenate(axis), *before, box, *after) if before or after else box
    return box


RULES: dict[str, Rule] = {
    "GatherElements": gather_elements,
    "OneHot": one_hot,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_tuples,
}
