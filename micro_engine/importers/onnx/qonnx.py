"""Rules for QONNX, which Brevitas, QKeras, hls4ml and FINN write.

Its operators round floats to steps of any width, and give floats. Steps that fit a byte pass
through an int8 tensor here, so that `fuse_qdq` can run the layers that read them on integers.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.importers.onnx import layers, normalization, pooling
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.elementwise import clamp
from micro_engine.importers.onnx.images import channels_last
from micro_engine.ops.lookup import EVERY_INT8
from micro_engine.ops.operands import broadcast, expect_choice, expect_dtype

_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_MAX_BITS = 64
Bounds = tuple[float, float]


def _of_magnitude(function: str, offset: float, context: NodeContext, x: Tensor) -> Tensor:
    size = context.emit(ops.Unary("abs"), x)
    size = context.binary("add", size, offset) if offset else size
    sign = context.emit(ops.Unary("sign"), x)
    return context.binary("mul", context.emit(ops.Unary(function), size), sign)


def _plainly(function: str, context: NodeContext, x: Tensor) -> Tensor:
    return context.emit(ops.Unary(function), x)


_ROUNDINGS: dict[str, Callable[[NodeContext, Tensor], Tensor]] = {
    "ROUND": partial(_plainly, "round"),
    "HALF_EVEN": partial(_plainly, "round"),
    "CEIL": partial(_plainly, "ceil"),
    "FLOOR": partial(_plainly, "floor"),
    "UP": partial(_of_magnitude, "ceil", 0),
    "DOWN": partial(_of_magnitude, "floor", 0),
    "HALF_UP": partial(_of_magnitude, "floor", 0.5),
    "HALF_DOWN": partial(_of_magnitude, "ceil", -0.5),
}


def _rounding(context: NodeContext, default: str) -> str:
    mode = context.attribute("rounding_mode", default).upper()
    expect_choice("rounding_mode", mode, _ROUNDINGS)
    return mode


def _bits(context: NodeContext, index: int) -> int:
    bits = context.scalar(index)
    require(1 <= bits <= _MAX_BITS and bits % 1 == 0, f"a bit width of {bits} is not supported")
    return int(bits)


def _bounds(context: NodeContext, bits: int, narrow_by_default: int) -> Bounds:
    narrow = bool(context.attribute("narrow", narrow_by_default))
    if context.attribute("signed", 1):
        return -(2.0 ** (bits - 1)) + narrow, 2.0 ** (bits - 1) - 1
    return 0.0, 2.0**bits - 1 - narrow


def _parameter(context: NodeContext, index: int) -> Tensor:
    """A scale or a zero point."""
    tensor, x = context.cast(context.input(index), "float32"), context.input(0)
    expect_dtype(x, "float32")
    if tensor.type.size == 1:
        return context.emit(ops.Reshape(()), tensor)
    require(broadcast(x.shape, tensor.shape) == x.shape, f"{tensor.type} does not fit {x.type}")
    return tensor


def _is(tensor: Tensor, value: float) -> bool:
    return tensor.data is not None and bool((tensor.value == value).all())


def _steps(context: NodeContext, scale: Tensor, zero_point: Tensor) -> Tensor:
    steps = context.input(0) if _is(scale, 1) else context.binary("div", context.input(0), scale)
    return steps if _is(zero_point, 0) else context.binary("add", steps, zero_point)


def _as_int8(scale: Tensor, zero_point: Tensor, bounds: Bounds) -> tuple[Quantization, int] | None:
    """How an int8 holds steps within `bounds`, if one can, and by how much it is less than they."""
    if any(each.data is None or each.type.size != 1 for each in (scale, zero_point)):
        return None
    step, point, shift = scale.value.item(), zero_point.value.item(), 128 * (bounds[1] > 127)
    fits = all(-128 <= value - shift <= 127 for value in (*bounds, point)) and point % 1 == 0
    if not (fits and 0 < step < np.inf):
        return None
    return Quantization.per_tensor(step, int(point) - shift), shift


def _dequantized(context: NodeContext, stored: Tensor) -> Tensor:
    real = context.emit(ops.Dequantize(), stored)
    context.scope.notes.exact.add(real)
    return real


def _real(
    context: NodeContext, steps: Tensor, scale: Tensor, zero_point: Tensor, bounds: Bounds
) -> Tensor:
    """The real values of whole `steps` within `bounds`."""
    if steps.data is None and (found := _as_int8(scale, zero_point, bounds)):
        quantization, shift = found
        steps = context.binary("sub", steps, shift) if shift else steps
        return _dequantized(
            context, context.emit(ops.Cast("int8"), steps, quantization=quantization)
        )
    steps = steps if _is(zero_point, 0) else context.binary("sub", steps, zero_point)
    real = context.binary("mul", steps, scale)
    if real.data is not None and np.isfinite(scale.value).all():
        scales = tuple(np.abs(scale.value).flat)
        fits = _is(zero_point, 0) and -128 <= bounds[0] <= bounds[1] <= 127
        own = Quantization(scales, (0,) * len(scales), 0)
        context.scope.notes.dequantized[real] = ElementType("int8" if fits else "int16", own)
    return real


def _signs(context: NodeContext, x: Tensor) -> Tensor:
    plus, minus = (context.emit.constant(value, "float32") for value in (1, -1))
    return context.emit(ops.Select(), context.binary("greater_equal", x, 0), plus, minus)


def _quantized(
    context: NodeContext, bounds: Bounds, quantization: Quantization, shift: int
) -> Tensor:
    """The usual form of Quant, as a Quantize. A clamp of its bytes then runs as a table."""
    emit = context.emit
    stored = emit(ops.Quantize("int8", "even"), context.input(0), quantization=quantization)
    low, high = (int(end) - shift for end in bounds)
    if (low, high) == stored.type.limits:
        return stored
    table = emit.constant(np.clip(EVERY_INT8, low, high), "int8")
    return emit(ops.Lookup(), stored, table, quantization=quantization)


def quant(context: NodeContext) -> Tensor:
    x, scale, zero_point = context.input(0), _parameter(context, 1), _parameter(context, 2)
    bits, mode = _bits(context, 3), _rounding(context, "ROUND")
    low, high = bounds = _bounds(context, bits, narrow_by_default=1)
    if bits == 1 and context.attribute("signed", 1):
        signs = _signs(context, _steps(context, scale, zero_point))
        return _real(context, signs, scale, zero_point, (-1, 1))
    found = _as_int8(scale, zero_point, bounds)
    if found and x.data is None and mode in ("ROUND", "HALF_EVEN") and _is(zero_point, 0):
        return _dequantized(context, _quantized(context, bounds, *found))
    steps = _ROUNDINGS[mode](context, clamp(context, _steps(context, scale, zero_point), low, high))
    return _real(context, steps, scale, zero_point, bounds)


def bipolar(context: NodeContext) -> Tensor:
    scale, zero = _parameter(context, 1), context.emit.constant(0, "float32")
    return _real(context, _signs(context, context.input(0)), scale, zero, (-1, 1))


def trunc(context: NodeContext) -> Tensor:
    """With five inputs it drops bits and keeps the scale. With six it has an output scale, and
    saturates."""
    scale, zero_point = _parameter(context, 1), _parameter(context, 2)
    steps = context.emit(ops.Unary("round"), _steps(context, scale, zero_point))
    rounded = _ROUNDINGS[_rounding(context, "FLOOR")]
    if not context.optional(5):
        divisor = 2.0 ** (_bits(context, 3) - _bits(context, 4))
        steps = rounded(context, context.binary("div", steps, divisor))
        return _real(context, steps, scale, zero_point, (-np.inf, np.inf))
    output_scale, bounds = _parameter(context, 4), _bounds(context, _bits(context, 5), 0)
    ratio = context.binary("div", output_scale, scale)
    require(ratio.data is not None, "its scales must be constants")
    power: Array = 2 ** np.rint(np.log2(ratio.value))
    steps = rounded(context, clamp(context, context.binary("div", steps, power), *bounds))
    return _real(context, steps, output_scale, context.binary("div", zero_point, power), bounds)


def multi_threshold(context: NodeContext) -> Tensor:
    context.ignore("out_dtype")  # it describes the results
    x, thresholds, emit = context.input(0), context.value(1), context.emit
    expect_dtype(x, "float32")
    require(x.type.rank >= 2 and thresholds.ndim == 2, "its operands must have two axes or more")
    layout = context.attribute("data_layout", "") or ("NWC" if x.type.rank == 3 else "NC")
    axis = min(layout.index("C"), x.type.rank - 1) if "C" in layout else 1
    table = emit.constant(np.sort(thresholds), "float32")
    reached = context.along(axis, x, lambda rows: emit(ops.Bucketize(), rows, table))
    scale, bias = context.attribute("out_scale", 1.0), context.attribute("out_bias", 0.0)
    levels = np.float32(scale) * np.arange(256, dtype=np.float32).clip(0, table.shape[1]) + bias
    one, zero = (emit.constant(value, "float32") for value in (1, 0))
    if not (levels % 1).any() and (found := _as_int8(one, zero, (levels.min(), levels.max()))):
        stored = emit.constant(levels - found[1], "int8")
        return _dequantized(context, emit(ops.Lookup(), reached, stored, quantization=found[0]))
    counts = context.binary("add", context.cast(reached, "float32"), 128)
    return context.binary("add", context.binary("mul", counts, scale), bias)


_KINDS: dict[str, Rule] = {
    "BipolarQuant": bipolar,
    "IntQuant": quant,
    "MaxPoolNHWC": partial(channels_last, pooling.max_pool),
    "MultiThreshold": multi_threshold,
    "Quant": quant,
    "Trunc": trunc,
}
# What QONNX's conversion to channels last writes, as hls4ml asks for.
_CHANNELS_LAST: dict[str, Rule] = {
    "BatchNormalization": partial(channels_last, normalization.RULES["BatchNormalization"]),
    "Conv": partial(channels_last, layers.convolution, count=2),
    "MaxPool": partial(channels_last, pooling.max_pool),
}
RULES = {f"{domain}.{kind}": rule for domain in _DOMAINS for kind, rule in _KINDS.items()}
RULES |= {f"qonnx.custom_op.channels_last.{kind}": rule for kind, rule in _CHANNELS_LAST.items()}
