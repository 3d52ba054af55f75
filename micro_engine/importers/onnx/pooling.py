"""Rules for pooling."""

import math
from collections.abc import Callable

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Quantization, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.images import Sliding, as_nhwc, auto_pad, pair, slidings
from micro_engine.ops import volumes
from micro_engine.ops.operands import expect_dtype


def max_pool(context: NodeContext) -> Tensor:
    """Integers are pooled as the floats that they stand for, until `fuse_qdq` undoes that."""
    source = context.input(0)
    context.ignore("storage_order")
    if source.dtype == "float32":
        return _pool(context, source, "max", counts_pads=False)
    own = source.type.quantization or Quantization.per_tensor(1)
    real = context.emit(
        ops.Dequantize(), context.emit(ops.Reshape(source.shape), source, quantization=own)
    )
    pooled = _pool(context, real, "max", counts_pads=False)
    result = context.emit(ops.Quantize(source.dtype), pooled, quantization=own)
    return result if source.type.quantization else context.cast(result, result.dtype)


def average_pool(context: NodeContext) -> Tensor:
    counts_pads = bool(context.attribute("count_include_pad", 0))
    return _pool(context, context.input(0), "mean", counts_pads=counts_pads)


def lp_pool(context: NodeContext) -> Tensor:
    """The root of a sum of powers, which is their mean times the window's size."""
    source, order = context.input(0), context.attribute("p", 2)
    expect_dtype(source, "float32")
    require(order > 0, f"p is {order}, and must be positive")
    powers = context.emit(ops.Unary("square" if order == 2 else "abs"), source)
    powers = powers if order <= 2 else context.binary("pow", powers, order)
    if context.node.kind == "GlobalLpPool":
        sums = global_pool("sum")(context.on(powers))
    else:
        require(not context.attribute("ceil_mode", 0), "ceil_mode is not supported")
        size = math.prod(context.listed("kernel_shape", int, ()))
        sums = context.binary("mul", _pool(context, powers, "mean", counts_pads=True), size)
    if order == 2:
        return context.emit(ops.Unary("sqrt"), sums)
    return sums if order == 1 else context.binary("pow", sums, 1 / order)


def _pool(context: NodeContext, source: Tensor, function: str, *, counts_pads: bool) -> Tensor:
    expect_dtype(source, "float32")
    axes = slidings(context, source.shape, context.listed("kernel_shape", int, ()))
    ceil = bool(context.attribute("ceil_mode", 0)) and not auto_pad(context).startswith("SAME")
    is_dilated = any(axis.span > axis.taps for axis in axes)
    require(
        not any(_overhang(axis, ceil) for axis in axes)
        or not (auto_pad(context) == "VALID" or (is_dilated and counts_pads)),
        "the standard and ONNX Runtime disagree on ceil_mode with VALID, and with dilations and "
        "count_include_pad",
    )
    require(
        not any(_overhang(axis, ceil) for axis in axes)
        or not (counts_pads and context.node.kind == "com.microsoft.QLinearAveragePool"),
        "with ceil_mode and count_include_pad, ONNX Runtime gives another mean than the float "
        "model at the edge; quantise the model in the QDQ format",
    )
    padding = [(axis.pads[0], axis.pads[1] + _overhang(axis, ceil)) for axis in axes]
    if all(axis.taps == axis.span == axis.size and not any(axis.pads) for axis in axes):
        return context.emit(ops.Reduce(function, tuple(range(2, source.type.rank)), True), source)
    if counts_pads and any(any(axis.pads) for axis in axes):
        source = context.emit(ops.Pad(((0, 0), (0, 0), *(axis.pads for axis in axes))), source)
        padding = [(0, _overhang(axis, ceil)) for axis in axes]
    if len(axes) > 3 or is_dilated:
        for index, (axis, pads) in enumerate(zip(axes, padding, strict=True), 2):
            source = _pool_along(context, source, function, index, axis, pads)
        return source
    kind = ops.MaxPool2D if function == "max" else ops.AveragePool2D
    op = kind(
        pair([axis.taps for axis in axes], 1),
        pair([axis.stride for axis in axes], 1),
        pair(padding, (0, 0)),
    )
    if len(axes) == 3:
        depth = kind((axes[0].taps, 1), (axes[0].stride, 1), (padding[0], (0, 0)))
        return context.along(
            1, source, lambda volume: volumes.pool(context.emit, op, depth, volume)
        )
    return as_nhwc(context, source, lambda image: context.emit(op, image))


def _overhang(axis: Sliding, ceil: bool) -> int:
    """How far the extra window of `ceil_mode` reaches past the padding; 0 if there is none."""
    room = axis.size + sum(axis.pads) - axis.span
    last = -(-room // axis.stride) * axis.stride
    return last - room if ceil and last < axis.pads[0] + axis.size else 0


def _pool_along(
    context: NodeContext,
    source: Tensor,
    function: str,
    index: int,
    axis: Sliding,
    pads: tuple[int, int],
) -> Tensor:
    """Pools along one axis, by gathering each window. Max and mean pooling are separable."""
    size = source.shape[index]
    starts = range(-pads[0], size + pads[1] - axis.span + 1, axis.stride)
    require(starts, f"a window of {axis.span} does not fit a size of {size}")
    context.emit.reserve("int32", len(starts), axis.taps)
    places = np.add.outer(starts, np.arange(axis.taps) * axis.dilation)
    counts = ((places >= 0) & (places < size)).sum(1)
    require(counts.all(), "a window would hold nothing but padding")
    if any(pads):
        amounts = tuple(pads if each == index else (0, 0) for each in range(source.type.rank))
        source = context.emit(ops.Pad(amounts, -np.inf if function == "max" else None), source)
    windows = context.emit(ops.Gather(index), source, context.emit.constant(places + pads[0]))
    pooled = context.emit(ops.Reduce(function, (index + 1,)), windows)
    if function == "max" or not any(pads):
        return pooled
    factors = (axis.taps / counts).reshape(-1, *[1] * (source.type.rank - 1 - index))
    return context.binary("mul", pooled, factors)


def global_pool(function: str) -> Callable[[NodeContext], Tensor]:
    def rule(context: NodeContext) -> Tensor:
        source = context.input(0)
        return context.emit(ops.Reduce(function, tuple(range(2, source.type.rank)), True), source)

    return rule


RULES: dict[str, Rule] = {
    "AveragePool": average_pool,
    "GlobalAveragePool": global_pool("mean"),
    "GlobalLpPool": lp_pool,
    "GlobalMaxPool": global_pool("max"),
    "LpPool": lp_pool,
    "MaxPool": max_pool,
}
