"""Rules for operators that move elements. All of them keep a tensor's quantisation."""

import math

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule, distinct_axes
from micro_engine.ops import composite
from micro_engine.ops.operands import broadcast, expect_choice


def reshape(context: NodeContext) -> Tensor:
    source, shape = context.input(0), context.integers(1)
    if not context.attribute("allowzero", 0):
        require(0 not in shape[source.type.rank :], f"{source.type} cannot become {list(shape)}")
        shape = tuple(size or source.shape[axis] for axis, size in enumerate(shape))
    return context.emit(ops.Reshape(shape), source)


def flatten(context: NodeContext) -> Tensor:
    source, axis = context.input(0), context.attribute("axis", 1)
    require(abs(axis) <= source.type.rank, f"axis {axis} is outside {source.type}")
    shape = math.prod(source.shape[:axis]), math.prod(source.shape[axis:])
    return composite.reshape(context.emit, source, shape)


def squeeze(context: NodeContext) -> Tensor:
    source = context.input(0)
    units = [axis for axis, size in enumerate(source.shape) if size == 1]
    axes = distinct_axes(context.integers(1, "axes"), source.type.rank) or units
    require(set(axes) <= set(units), f"the axes {axes} of {source.type} are not of size 1")
    shape = [size for axis, size in enumerate(source.shape) if axis not in axes]
    return composite.reshape(context.emit, source, shape)


def unsqueeze(context: NodeContext) -> Tensor:
    shape, axes = list(context.input(0).shape), context.integers(1, "axes")
    for axis in sorted(distinct_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return composite.reshape(context.emit, context.input(0), shape)


def transpose(context: NodeContext) -> Tensor:
    source = context.input(0)
    return context.transpose(source, context.listed("perm", int, range(source.type.rank)[::-1]))


def concatenate(context: NodeContext) -> Tensor:
    parts = [part for part in context.all_inputs() if part.type.size] or context.all_inputs()
    if len({part.type.quantization for part in parts}) > 1:
        parts = [context.cast(part, part.dtype) for part in parts]
    op = ops.Concatenate(context.required("axis", int))
    return context.emit(op, *parts) if parts[1:] else parts[0]


def split(context: NodeContext) -> Outputs:
    source, axis, count = context.input(0), context.axis(0), len(context.node.outputs)
    require(
        context.attribute("num_outputs", count) == count, "num_outputs is not its outputs' count"
    )
    length = source.shape[axis]
    share = -(-length // count)
    sizes = context.integers(1, "split") or (*[share] * (count - 1), length - share * (count - 1))
    require(
        len(sizes) == count and min(sizes) >= 0 and sum(sizes) == length,
        f"a size of {length} does not split into {count} parts of {list(sizes)}",
    )
    ends = np.cumsum(sizes).tolist()
    return [
        composite.take(context.emit, source, {axis: range(end - size, end)})
        for size, end in zip(sizes, ends, strict=True)
    ]


def slice_(context: NodeContext) -> Tensor:
    source, starts, ends = (
        context.input(0),
        context.integers(1, "starts"),
        context.integers(2, "ends"),
    )
    axes = distinct_axes(context.integers(3, "axes") or range(len(starts)), source.type.rank)
    steps = context.integers(4) or (1,) * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    require(all(steps), "a step is 0")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = source.shape[axis]
        # Where Python would take nothing, ONNX starts a backward slice at the first element.
        taken = range(size)[max(start, -size) : end : step]
        ranges[axis] = taken if len(taken) != 1 else range(taken[0], taken[0] + 1)
    return composite.take(context.emit, source, ranges)


def gather(context: NodeContext) -> Tensor:
    source, indices, axis = context.input(0), context.input(1), context.axis(0)
    op, size = ops.Gather(axis, from_end=True), source.shape[axis]
    (result,) = op.infer([source, indices], None)
    if indices.data is None:
        return context.emit(op, source, indices)
    if indices.type.size == 1:
        index = indices.value.item() % size
        part = composite.take(context.emit, source, {axis: range(index, index + 1)})
        return composite.reshape(context.emit, part, result.shape)
    return context.emit(
        ops.Gather(axis), source, context.emit.constant(indices.value % max(size, 1))
    )


def gather_tuples(context: NodeContext) -> Tensor:
    batch = context.attribute("batch_dims", 0)
    return context.emit(ops.Gather(batch, batch, tuples=True, from_end=True), *context.all_inputs())


def expand(context: NodeContext) -> Tensor:
    source = context.input(0)
    shape = broadcast(source.shape, context.integers(1))
    if math.prod(shape) == source.type.size:
        return composite.reshape(context.emit, source, shape)
    return context.emit(ops.BroadcastTo(shape), source)


def pad(context: NodeContext) -> Tensor:
    """Negative amounts crop, and do so first."""
    source, pads, mode = (
        context.input(0),
        context.integers(1, "pads"),
        context.attribute("mode", "constant"),
    )
    rank = source.type.rank
    axes = distinct_axes(context.integers(3) or range(rank), rank)
    expect_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    require(len(pads) == 2 * len(axes), f"{len(pads)} amounts do not fit {len(axes)} axes")
    amounts, kept = [(0, 0)] * rank, {}
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        amounts[axis] = max(before, 0), max(after, 0)
        kept[axis] = range(max(-before, 0), source.shape[axis] + min(after, 0))
        require(kept[axis].start <= kept[axis].stop, "it crops more than it has")
    source, value = composite.take(context.emit, source, kept), context.attribute("value", 0.0)
    if not any(map(any, amounts)):
        return source
    if mode != "constant":
        return composite.pad_from_inside(context.emit, source, amounts, mode)
    if (given := context.optional(2)) and given.type.size:
        value = context.scalar(2)
    is_zero = value == source.type.zero_point
    return context.emit(ops.Pad(tuple(amounts), None if is_zero else value), source)


def _blocks(context: NodeContext) -> tuple[Tensor, int, bool]:
    """The image, the side of a block, and whether the mode is CRD (channel before block)."""
    source, block = context.input(0), context.required("blocksize", int)
    mode = context.attribute("mode", "DCR")
    expect_choice("mode", mode, ("DCR", "CRD"))
    require(source.type.rank == 4 and block > 0, f"{source.type} has no blocks of {block}")
    return source, block, mode == "CRD"


def depth_to_space(context: NodeContext) -> Tensor:
    source, block, together = _blocks(context)
    batch, depth, height, width = source.shape
    channels = depth // block**2
    inner = (channels, block, block) if together else (block, block, channels)
    order = (0, 1, 4, 2, 5, 3) if together else (0, 3, 4, 1, 5, 2)
    shape = batch, channels, height * block, width * block
    return composite.shuffle(context.emit, source, (batch, *inner, height, width), order, shape)


def space_to_depth(context: NodeContext) -> Tensor:
    source, block, together = _blocks(context)
    batch, channels, height, width = source.shape
    height, width = height // block, width // block
    order = (0, 1, 3, 5, 2, 4) if together else (0, 3, 5, 1, 2, 4)
    parts, shape = (height, block, width, block), (batch, channels * block**2, height, width)
    return composite.shuffle(context.emit, source, (batch, channels, *parts), order, shape)


def dropout(context: NodeContext) -> Outputs:
    context.ignore("ratio", "seed")
    require(
        not (context.optional(2) and context.scalar(2)),
        "it is in training mode; export in eval mode",
    )
    source = context.input(0)
    if not any(context.node.outputs[1:]):
        return [source]
    kept = context.emit.constant(1, "bool" if context.opset >= 10 else source.dtype)
    return source, context.emit(ops.BroadcastTo(source.shape), kept)


RULES: dict[str, Rule] = {
    "Concat": concatenate,
    "DepthToSpace": depth_to_space,
    "Dropout": dropout,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "GatherND": gather_tuples,
    "Identity": lambda context: context.input(0),
    "Pad": pad,
    "Reshape": reshape,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": lambda context: composite.tile(context.emit, context.input(0), context.integers(1)),
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
