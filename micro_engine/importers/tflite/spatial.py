"""Rules for resizing, and for moves between space, depth and batch."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Node, Tensor
from micro_engine.importers.tflite.context import Batched, NodeContext, Outputs, Rule
from micro_engine.ops import composite
from micro_engine.ops.fixed_point import round_half_away
from micro_engine.ops.resize import FRACTION_BITS, check_resized
from micro_engine.ops.window import Pair


def resize(context: NodeContext) -> Outputs:
    image, size = context.input(0), context.integers(1)
    require(
        image.type.rank == 4 and len(size) == 2 and min(size) > 0,
        f"{image.type} cannot take the size {list(size)}",
    )
    check_resized(image.dtype, (image.shape[0], *size, image.shape[3]))
    context.emit.reserve("float32", sum(size))
    options, nearest = context.options("ResizeBilinearOptions"), "NEAREST" in context.operator.kind
    corners, centers = options["AlignCorners"], options["HalfPixelCenters"]

    def places(inputs: int, outputs: int) -> Array:
        """Each output's input coordinate, rounded as TFLite Micro does to pick the same pixels."""
        span, steps = (inputs - 1, outputs - 1) if corners and outputs > 1 else (inputs, outputs)
        if not nearest and image.dtype not in ("float32", "uint8"):
            one = 1 << FRACTION_BITS
            step = (one * span + steps // 2) // steps
            return np.asarray((np.arange(outputs) * step + centers * (step // 2 - one // 2)) / one)
        half = np.float32(0.5 * centers)
        scaled = (np.arange(outputs, dtype=np.float32) + half) * (
            np.float32(span) / np.float32(steps)
        )
        return (round_half_away(scaled) if corners else scaled) if nearest else scaled - half

    axes = [context.emit.constant(places(image.shape[i + 1], size[i]), "float32") for i in (0, 1)]
    op = ops.Resize("nearest" if nearest else "bilinear")
    # LiteRT blends uint8 in float32. With weights of few bits that is exact, as fixed point is.
    if (
        image.dtype == "uint8"
        and not nearest
        and any((each.value * 128 % 1).any() for each in axes)
    ):
        op = ops.Resize("bilinear_in_float32")
    return context.result(context.emit(op, image, *axes))


def depth_to_space(context: NodeContext) -> Outputs:
    block = context.options("DepthToSpaceOptions")["BlockSize"]
    return context.result(composite.depth_to_space(context.emit, context.input(0), (block, block)))


def space_to_depth(context: NodeContext) -> Outputs:
    block = context.options("SpaceToDepthOptions")["BlockSize"]
    return context.result(composite.space_to_depth(context.emit, context.input(0), (block, block)))


def _blocks(context: NodeContext) -> tuple[Tensor, tuple[int, ...], tuple[Pair, ...]]:
    source, block, margins = context.input(0), context.integers(1), context.pairs(2)
    require(
        0 < len(block) == len(margins) < source.type.rank
        and min(block) > 0
        and np.min(margins) >= 0,
        f"blocks of {list(block)} and their margins do not fit {source.type}",
    )
    return source, block, margins


def _weave(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def space_to_batch(context: NodeContext) -> Outputs:
    source, block, paddings = _blocks(context)
    count, padded = len(block), source
    if np.any(paddings):
        amounts = ((0, 0), *paddings, *[(0, 0)] * (source.type.rank - 1 - count))
        padded = context.emit(ops.Pad(amounts), source)
    batch, rest = padded.shape[0], padded.shape[count + 1 :]
    space = [size // side for size, side in zip(padded.shape[1:], block, strict=False)]
    split = (batch, *_weave(space, block), math.prod(rest))
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    shape = (batch * math.prod(block), *space, *rest)
    (result,) = context.result(composite.shuffle(context.emit, padded, split, order, shape))
    context.scope.notes.batched[result] = Batched(source, block, paddings)
    return (result,)


def batch_to_space(context: NodeContext) -> Outputs:
    source, block, crops = _blocks(context)
    count = len(block)
    batch, space, rest = (
        source.shape[0] // math.prod(block),
        source.shape[1 : count + 1],
        source.shape[count + 1 :],
    )
    shape = (batch, *(size * side for size, side in zip(space, block, strict=True)), *rest)
    require(
        all(sum(crop) <= size for crop, size in zip(crops, shape[1:], strict=False)),
        "it crops more than it has",
    )
    if dilated := _dilated(context, source, block, crops):
        return dilated
    split = (*block, batch, *space, math.prod(rest))
    order = (count, *_weave(range(count + 1, 2 * count + 1), range(count)), 2 * count + 1)
    joined = composite.shuffle(context.emit, source, split, order, shape)
    kept = {axis: range(low, shape[axis] - high) for axis, (low, high) in enumerate(crops, 1)}
    return context.result(composite.take(context.emit, joined, kept))


def _before_reshapes(context: NodeContext, tensor: Tensor) -> tuple[Tensor, Node | None]:
    """Follows `tensor` back through reshapes. Gives the tensor before them, and its producer."""
    while (node := context.draft.producer(tensor)) and tensor not in context.scope.notes.batched:
        if (
            not isinstance(node.op, ops.Reshape)
            or node.inputs[0].type.quantization != tensor.type.quantization
        ):
            break
        tensor = node.inputs[0]
    return tensor, node


def _dilated(
    context: NodeContext, tensor: Tensor, block: tuple[int, ...], crops: tuple[Pair, ...]
) -> Outputs:
    """SPACE_TO_BATCH_ND, a convolution and this node as one dilated convolution, or else ().

    That is how TensorFlow writes a dilation. It is read here and not in a pass, because the
    graph has no SPACE_TO_BATCH_ND, only the pad, reshapes and transpose that it becomes.
    """
    convolved, node = _before_reshapes(context, tensor)
    if not (node and isinstance(op := node.op, ops.Conv2D) and convolved in node.outputs):
        return ()
    spread, _ = _before_reshapes(context, node.inputs[0])
    batched = context.scope.notes.batched.get(spread)
    plain = (op.strides, op.dilations, op.padding) == ((1, 1), (1, 1), "valid")
    if not (
        batched and plain and batched.block == block and len(block) == tensor.type.rank - 2 <= 2
    ):
        return ()
    # A one-dimensional convolution has a unit axis before or after its own.
    for axes in [(1, 2)] if len(block) == 2 else [(2,), (1,)]:
        layouts = (spread, node.inputs[0]), (tensor, convolved)
        if all(_as_image(flat.shape, axes) == image.shape for flat, image in layouts):
            break
    else:
        return ()
    margins = [
        (low - left, high - right)
        for (low, high), (left, right) in zip(batched.paddings, crops, strict=True)
    ]
    own = batched.source.type.quantization
    if np.min(margins) < 0 or own != node.inputs[0].type.quantization:
        return ()
    dilations, padding = dict(zip(axes, block, strict=True)), dict(zip(axes, margins, strict=True))
    op = replace(
        op,
        dilations=(dilations.get(1, 1), dilations.get(2, 1)),
        padding=(padding.get(1, (0, 0)), padding.get(2, (0, 0))),
    )
    image = composite.reshape(context.emit, batched.source, _as_image(batched.source.shape, axes))
    emit = replace(
        context.emit, name=node.name, origins=tuple(dict.fromkeys((*node.origins, context.origin)))
    )
    result = emit(op, image, *node.inputs[1:], quantization=convolved.type.quantization)
    shape = tuple(result.shape[axis] for axis in (0, *axes, 3))
    return context.result(context.emit(ops.Reshape(shape), result))


def _as_image(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """NHWC, with the spatial sizes of `shape` on those axes."""
    sizes = dict(zip(axes, shape[1:], strict=False))
    return shape[0], sizes.get(1, 1), sizes.get(2, 1), shape[-1]


RULES: dict[str, Rule] = {
    "BATCH_TO_SPACE_ND": batch_to_space,
    "DEPTH_TO_SPACE": depth_to_space,
    "RESIZE_BILINEAR": resize,
    "RESIZE_NEAREST_NEIGHBOR": resize,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": space_to_depth,
}
