"""The all-uint8 scheme, which TOCO wrote. It runs on the int8 kernels.

A quantised uint8 is an int8 whose zero point is 128 less, and its top bit inverted. An operator's
usual rule is given that view of its operands, and its results are turned back. The next operator
looks through that conversion, so those that stay are at the model's inputs and outputs.

Where LiteRT's uint8 kernel rounds in another way than the int8 one, its rule is here, or the usual
rule asks `NodeContext.is_uint8`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor
from micro_engine.importers.tflite import layers, movement
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.file import FileTensor
from micro_engine.ops.activation import stored_bounds
from micro_engine.ops.fixed_point import round_half_away
from micro_engine.ops.lookup import EVERY_INT8
from micro_engine.ops.product import narrowest

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_ARITHMETIC = (
    *(*_LAYERS, "ADD", "SUB", "MUL", "DIV", "PRELU", "SQUARED_DIFFERENCE"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"),
    *("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOGISTIC", "TANH", "HARD_SWISH", "GELU"),
    *("LEAKY_RELU", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"),
)
# These take uint8 as it is, and take the int8 view only if that is at hand. Any other gets uint8.
_EITHER = (
    *("ARG_MAX", "ARG_MIN", "MAXIMUM", "MINIMUM", "QUANTIZE", "DEQUANTIZE", "SELECT", "SELECT_V2"),
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "PAD", "PADV2", "MIRROR_PAD", "TILE"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "PACK", "UNPACK", "GATHER", "REVERSE_V2"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "TOPK_V2"),
    *("CONCATENATION", "RESIZE_NEAREST_NEIGHBOR", "TFLite_Detection_PostProcess"),
)
# With a float result, these read uint8 weights as int8. TOCO's first dynamic-range files have such.
_HYBRID = (
    *("CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", "SVDF", "RNN", "LSTM"),
    *(f"{ways}DIRECTIONAL_SEQUENCE_{cell}" for ways in ("UNI", "BI") for cell in ("RNN", "LSTM")),
)
_EVERY_UINT8 = np.arange(256)  # in the order of a `Lookup`'s table


def rule_on_uint8(context: NodeContext, rule: Rule) -> Rule:
    """`rule`, or if the operator is to run on the int8 view of uint8 tensors, one that does so."""
    kind = context.operator.custom_name or context.operator.kind
    operands = [tensor for tensor in context.present() if _is_quantized(tensor)]
    if not operands or any(map(_lacks_scale, context.declared)):
        return rule
    if kind in _HYBRID and context.is_float:
        return partial(_hybrid, rule)
    if kind == "CONCATENATION":
        computes = any(each.type.quantization != context.quantization for each in operands)
    else:
        computes = kind in _ARITHMETIC and not context.is_float
    if computes or (kind in _EITHER and any(_behind(context, each) for each in operands)):
        return partial(_on_int8, _RULES.get(kind, rule))
    return rule


def _is_quantized(tensor: Tensor) -> bool:
    found = tensor.type.quantization
    return tensor.dtype == "uint8" and bool(found and found.axis is None and found.scales[0])


def _lacks_scale(tensor: FileTensor) -> bool:
    return tensor.dtype == "uint8" and not (len(tensor.scales) == 1 and tensor.scales[0])


def _hybrid(rule: Rule, context: NodeContext) -> Outputs:
    def as_int8(tensor: Tensor) -> Tensor:
        if tensor.data is None or not _is_quantized(tensor) or tensor.type.zero_point:
            return tensor
        return Tensor.constant(tensor.name, tensor.value.view(np.int8), tensor.type.quantization)

    return rule(replace(context, inputs=tuple(each and as_int8(each) for each in context.inputs)))


def _on_int8(rule: Rule, context: NodeContext) -> Outputs:
    inputs = [each and _signed(context, each) for each in context.inputs]
    if context.operator.kind in _LAYERS and (filters := context.input(1)).data is not None:
        inputs[1] = _centered(context, filters)
    declared = tuple(map(_declared_signed, context.declared))
    outputs = rule(replace(context, inputs=tuple(inputs), declared=declared, is_uint8=True))
    require(len(outputs) == len(declared), f"it has {len(outputs)} outputs, not {len(declared)}")
    return tuple(
        _converted(context, tensor, "uint8", stated.name) if stated.dtype == "uint8" else tensor
        for tensor, stated in zip(outputs, context.declared, strict=True)
    )


def _declared_signed(tensor: FileTensor) -> FileTensor:
    if tensor.dtype != "uint8":
        return tensor
    points = tuple(point - 128 for point in tensor.zero_points or (0,))
    return replace(tensor, dtype="int8", zero_points=points)


def _behind(context: NodeContext, tensor: Tensor) -> Tensor | None:
    """The int8 result from which `_on_int8` made `tensor`. It has the same name."""
    node = context.draft.producer(tensor)
    is_view = node and isinstance(node.op, ops.Quantize) and node.inputs[0].name == tensor.name
    return node.inputs[0] if node and is_view and _keeps_steps(node.inputs[0], tensor) else None


def _keeps_steps(signed: Tensor, unsigned: Tensor) -> bool:
    return signed.dtype == "int8" and signed.type.quantization == _shifted(unsigned, -128)


def _shifted(tensor: Tensor, shift: int) -> Quantization:
    return Quantization.per_tensor(tensor.type.scale, tensor.type.zero_point + shift)


def _signed(context: NodeContext, tensor: Tensor) -> Tensor:
    if not _is_quantized(tensor):
        return tensor
    return _behind(context, tensor) or _converted(context, tensor, "int8", tensor.name)


def _converted(context: NodeContext, tensor: Tensor, dtype: str, name: str) -> Tensor:
    shift = 128 if dtype == "uint8" else -128
    if tensor.data is not None:
        return Tensor.constant(
            name, tensor.value.view(dtype) ^ np.array(shift, dtype), _shifted(tensor, shift)
        )
    (converted,) = context.draft.add(
        ops.Quantize(dtype),
        [tensor],
        name=f"{context.name}/{dtype}",
        origins=(context.origin,),
        quantization=_shifted(tensor, shift),
        labels=[(name, None)],
    )
    return converted


def _centered(context: NodeContext, filters: Tensor) -> Tensor:
    """Weights less their zero point. As a rule that takes nine bits, as an update's weights may."""
    if not _is_quantized(filters):
        return filters
    steps = filters.value.astype(np.int16) - filters.type.zero_point
    steps = steps if context.scope.options.updatable else narrowest(steps)
    return Tensor.constant(filters.name, steps, Quantization.per_tensor(filters.type.scale))


def fully_connected(context: NodeContext) -> Outputs:
    """LiteRT multiplies each accumulator by the scales in double, and rounds once.

    So the layer gives its accumulators, which are compared with the least for each output.
    Older TFLite Micro requantises them as it does for int8.
    """
    options, source = context.options("FullyConnectedOptions"), context.input(0)
    filters, output = context.input(1), context.quantization
    is_int8 = context.declared[0].dtype == "int8" and filters.data is not None
    if not (output and is_int8) or context.scope.options.rounds_dense_scales:
        return layers.fully_connected(context)
    layers.check_dense(options, filters)
    op = ops.FullyConnected(keep_dims=options["KeepNumDims"], dtype="int32")
    sums = context.emit(op, source, filters, *layers.bias(context, 2, options, filters.shape[0]))
    result = replace(source.type, quantization=output)
    multiplier = source.type.scale * filters.type.scale / result.scale
    low, high = stored_bounds(layers.activation(options), result)
    levels = np.arange(-127, max(high, -127) + 1)
    steps = levels - result.zero_point
    # The least accumulator for each step is this one, or one of the next two.
    near = np.clip(np.floor((steps - 0.5) / multiplier), -(1 << 30), 1 << 30)[:, None] + (-1, 0, 1)
    least = near[:, 0] + (round_half_away(near * multiplier) < steps[:, None]).sum(1)
    thresholds = np.select([levels <= low, levels > high], [-(1 << 31), (1 << 31) - 1], least)
    return context.finish(ops.Bucketize(), sums, context.emit.constant(thresholds[None]))


def _table(context: NodeContext, steps: Array) -> Tensor:
    """The table of an operator whose outputs, for each input, are `steps` from the zero point."""
    assert context.quantization
    stored = np.clip(steps + context.quantization.zero_points[0], -128, 127)
    return context.emit.constant(stored, "int8")


def _scales(context: NodeContext, source: Tensor) -> tuple[np.float32, np.float32]:
    require(context.quantization, "its output needs a quantisation")
    output = replace(source.type, dtype="int8", quantization=context.quantization)
    return np.float32(source.type.scale), np.float32(output.scale)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x.astype(np.float64)).astype(np.float32)))


def _tanh(x: Array) -> Array:
    return np.asarray(np.tanh(x.astype(np.float64)), np.float32)


def tabulated(function: Callable[[Array], Array], context: NodeContext) -> Outputs:
    """LiteRT makes a table in float32, where TFLite Micro's int8 kernel works in fixed point."""
    source = context.input(0)
    scale, output_scale = _scales(context, source)
    with np.errstate(all="ignore"):
        real = function(scale * (EVERY_INT8.astype(np.float32) - source.type.zero_point))
        steps = round_half_away(np.nan_to_num(real * (1 / output_scale)))
    return context.finish(ops.Lookup(), source, _table(context, steps))


def concatenation(context: NodeContext) -> Outputs:
    """LiteRT takes a part with another quantisation to the output's through float32."""

    def requantized(part: Tensor) -> Tensor:
        if part.dtype != "int8" or part.type.quantization in (None, context.quantization):
            return part
        scale, output_scale = _scales(context, part)
        with np.errstate(all="ignore"):
            ratio = scale * (1 / output_scale)
            offset = np.float32(-128 - part.type.zero_point) * ratio
            steps = round_half_away(np.nan_to_num(_EVERY_UINT8.astype(np.float32) * ratio + offset))
        table = _table(context, steps)
        return context.emit(ops.Lookup(), part, table, quantization=context.quantization)

    parts = tuple(map(requantized, context.present()))
    return movement.concatenation(replace(context, inputs=parts))


_RULES: dict[str, Rule] = {
    "CONCATENATION": concatenation,
    "FULLY_CONNECTED": fully_connected,
    "LOGISTIC": partial(tabulated, _logistic),
    "TANH": partial(tabulated, _tanh),
}
