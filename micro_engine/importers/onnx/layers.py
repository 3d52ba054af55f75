"""Rules for convolutions and matrix products."""

from dataclasses import astuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor, TensorType
from micro_engine.graph.verifier import check_constant_bytes
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.images import (
    Sliding,
    as_nhwc,
    auto_pad,
    halves,
    pair,
    slidings,
)
from micro_engine.ops import composite, volumes
from micro_engine.ops.operands import expect_dtype
from micro_engine.ops.window import sliding_axis


def filters(context: NodeContext, source: Tensor, values: Array) -> Tensor:
    """A layer's weights. `values` is `source`, rearranged to have the filters on axis 0.

    They are integers again if `source` was dequantised and that gives the very same numbers:
    int8, or int16 where a zero point has taken them out of that range, or could in an update.
    """
    expect_dtype(source, "float32")
    stored = context.scope.notes.dequantized.get(source)
    own = stored.quantization if stored else None
    scales, points = (own.scales, own.zero_points) if own else ((), ())
    may_widen = context.scope.is_updatable and stored and (stored.dtype != "int8" or any(points))
    if values.size and len(scales) in (1, len(values)):
        step = np.array(scales, np.float32).reshape(-1, *[1] * (values.ndim - 1))
        for dtype in ("int16",) if may_widen else ("int8", "int16"):
            steps = np.rint(values / step).astype(dtype)
            if np.array_equal(steps * step, values):
                quantization = Quantization(scales, (0,) * len(scales), 0)
                return Tensor.constant(source.name, steps, quantization)
    return Tensor.constant(source.name, values)


def _kernel(context: NodeContext) -> tuple[Array, list[Sliding], int]:
    """The weights with two or three spatial axes, the window, and the number of groups."""
    source, weights = context.input(0).type, context.value(1)
    require(
        source.rank in (3, 4, 5), f"its input is {source}; only 1 to 3 spatial axes are supported"
    )
    require(
        weights.ndim == source.rank and weights.size,
        f"weights of shape {list(weights.shape)} do not fit {source}",
    )
    taps, groups = weights.shape[2:], context.attribute("group", 1)
    require(
        context.listed("kernel_shape", int, taps) == taps, "its kernel_shape is not its weights'"
    )
    require(groups > 0 and len(weights) % groups == 0, f"its weights do not make {groups} groups")
    weights = weights[:, :, None] if source.rank == 3 else weights
    return weights, slidings(context, source.shape, taps), groups


def _bias(context: NodeContext) -> list[Tensor]:
    return [context.input(2)] if context.optional(2) else []


def convolution_of(context: NodeContext) -> tuple[ops.Conv2D, Array]:
    """The operator for a node with Conv's attributes and first inputs, and its OHWI weights."""
    (weights, axes, groups), source = _kernel(context), context.input(0)
    require(
        weights.shape[1] * groups == source.shape[1],
        f"{groups} groups of {weights.shape[1]} channels do not fit {source.type}",
    )
    op = ops.Conv2D(
        pair([axis.stride for axis in axes], 1),
        pair([axis.dilation for axis in axes], 1),
        pair([axis.pads for axis in axes], (0, 0)),
    )
    return op, np.moveaxis(weights, 1, -1)


def convolution(context: NodeContext) -> Tensor:
    (op, weights), source = convolution_of(context), context.input(0)
    constants = filters(context, context.input(1), weights), *_bias(context)
    if source.type.rank == 5:
        depth = sliding_axis(*astuple(_kernel(context)[1][0]))
        return context.along(
            1,
            source,
            lambda volume: volumes.convolution(context.emit, op, depth, volume, *constants),
        )
    return as_nhwc(context, source, lambda image: context.emit(op, image, *constants))


def transposed_convolution(context: NodeContext) -> Tensor:
    """Groups and dilations become zeros in the filters."""
    (weights, axes, groups), source, mode = _kernel(context), context.input(0), auto_pad(context)
    require(len(weights) == source.shape[1], f"its weights do not fit {source.type}")
    extra = context.listed("output_padding", int, [0] * len(axes))
    asked = context.listed("output_shape", int, ())[-len(axes) :]
    require(len(asked) in (0, len(axes)), "its output_shape is too short")
    before, sizes = [], []
    for index, axis in enumerate(axes):
        full = (axis.size - 1) * axis.stride + axis.span + extra[index]
        if asked or mode.startswith("SAME"):
            sizes.append(asked[index] if asked else axis.size * axis.stride)
            require(asked or sizes[-1] <= full, "SAME padding needs a window as wide as its stride")
            before.append(halves(full - sizes[-1], mode)[0])
        else:
            sizes.append(full - sum(axis.pads))
            before.append(axis.pads[0])

    depth, count = len(weights) // groups, weights.shape[1]
    shape = groups * count, *[1] * (len(axes) == 1), *(axis.span for axis in axes), len(weights)
    check_constant_bytes(TensorType("float32", shape).bytes)
    spread = np.zeros(shape, np.float32)
    taps = [slice(None, None, step) for step in [1] * (len(axes) == 1) + [a.dilation for a in axes]]
    for group in range(groups):
        outputs, inputs = (slice(group * size, (group + 1) * size) for size in (count, depth))
        spread[outputs, *taps, inputs] = np.moveaxis(weights[inputs], 0, -1)
    constants = filters(context, context.input(1), spread), *_bias(context)
    strides = [axis.stride for axis in axes]
    if source.type.rank == 5:
        return context.along(
            1,
            source,
            lambda volume: volumes.transposed_convolution_3d(
                context.emit, volume, *constants, strides=strides, before=before, size=sizes
            ),
        )
    return as_nhwc(
        context,
        source,
        lambda image: composite.transposed_convolution(
            context.emit,
            image,
            *constants,
            strides=pair(strides, 1),
            before=pair(before, 0),
            size=pair(sizes, 1),
        ),
    )


def product(
    context: NodeContext, left: Tensor, right: Tensor, *, transposed: bool = False
) -> Tensor:
    """As NumPy's matmul, with the last two axes of `right` exchanged if `transposed`."""
    expect_dtype(left, "float32")
    expect_dtype(right, "float32")
    ranks, emit = (left.type.rank, right.type.rank), context.emit
    require(min(ranks), "it cannot multiply a scalar")
    if right.data is not None and ranks[1] == 2:
        matrix = filters(context, right, right.value if transposed else right.value.T)
        return emit(ops.FullyConnected(keep_dims=True), left, matrix)
    rows = left if ranks[0] > 1 else composite.expand(emit, left, 0)
    columns = right if ranks[1] > 1 else composite.expand(emit, right, 0)
    result = composite.matmul(emit, rows, columns, transposed=transposed or ranks[1] == 1)
    kept = [size for size, rank in zip(result.shape[-2:], ranks, strict=True) if rank > 1]
    return composite.reshape(emit, result, (*result.shape[:-2], *kept))


def matmul(context: NodeContext) -> Tensor:
    return product(context, context.input(0), context.input(1))


def gemm(context: NodeContext) -> Tensor:
    """Alpha and the bias become a Mul and an Add, which `fold_into_layers` then folds."""
    left, alpha, beta = (
        context.input(0),
        context.attribute("alpha", 1.0),
        context.attribute("beta", 1.0),
    )
    if context.attribute("transA", 0) and (last := left.type.rank - 1) > 0:
        left = context.transpose(left, (*range(last - 1), last, last - 1))
    require(context.input(1).type.rank == 2, f"{context.input(1).type} is not a matrix")
    result = product(
        context, left, context.input(1), transposed=bool(context.attribute("transB", 0))
    )
    result = result if alpha == 1 else context.binary("mul", result, alpha)
    if (term := context.optional(2)) and beta:
        return context.binary(
            "add", result, term if beta == 1 else context.binary("mul", term, beta)
        )
    return result


RULES: dict[str, Rule] = {
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "Gemm": gemm,
    "MatMul": matmul,
}
