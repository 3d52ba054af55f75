"""Rules for quantised operators.

Each QOperator becomes its float operator between Dequantize and Quantize, which is how a QDQ
model has it. The pass `fuse_qdq` then treats both alike.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.importers.onnx import elementwise, layers, movement, pooling, reductions
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.dtypes import dtype_name
from micro_engine.importers.onnx.images import channels_last
from micro_engine.ops.operands import INTEGERS, axis_of, expect_choice, expect_dtype


def _parameters(context: NodeContext, index: int) -> tuple[Array, Array]:
    """The scales at input `index`, and the zero points at the next input."""
    expect_dtype(context.input(index), "float32")
    scales, points = context.value(index), np.zeros((), np.int64)
    if context.optional(index + 1):
        expect_dtype(context.input(index + 1), *INTEGERS)
        points = context.value(index + 1)
    require(scales.size and points.size in (1, scales.size), "its scales and zero points differ")
    return scales, np.resize(points, scales.shape)


def _per_tensor(scales: Array, points: Array) -> Quantization | None:
    is_per_tensor = scales.size == 1 and scales.item() > 0
    return Quantization.per_tensor(scales.item(), points.item()) if is_per_tensor else None


def _spread(context: NodeContext, values: Array, like: Tensor, axis: int, block: int) -> Array:
    """Values for each index or block along an axis, in a shape that broadcasts with `like`."""
    if values.size == 1:
        return values.reshape(())
    axis, shape = axis_of(axis, like.type.rank), like.shape
    fault = f"scales of shape {list(values.shape)} do not fit axis {axis} of {like.type}"
    if block <= 0:
        require(values.size == shape[axis], fault)
        return values.reshape(-1, *[1] * (len(shape) - 1 - axis))
    require(values.shape == (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]), fault)
    if like.data is None:  # beside a constant they are folded away
        context.emit.reserve("float32", *shape)
    return values.take(np.arange(shape[axis]) // block, axis)


def _real(context: NodeContext, index: int, axis: int = 1, block: int = 0) -> Tensor:
    """Input `index`, dequantised with the scales and zero points of the next two inputs."""
    x, (scales, points) = context.input(index), _parameters(context, index + 1)
    expect_dtype(x, *INTEGERS)
    if x.data is None and (quantization := _per_tensor(scales, points)):
        stored = context.emit(ops.Reshape(x.shape), x, quantization=quantization)
        return context.emit(ops.Dequantize(), stored)
    steps = context.binary(
        "sub", context.cast(x, "float32"), _spread(context, points, x, axis, block)
    )
    real = context.binary("mul", steps, _spread(context, scales, x, axis, block))
    if real.data is not None and scales.ndim <= 1:
        found = Quantization(tuple(np.abs(scales).flat), tuple(points.flat), 0)
        context.scope.notes.dequantized[real] = ElementType(x.dtype, found)
    return real


def _stored(
    context: NodeContext, x: Tensor, index: int, dtype: str, axis: int = 1, block: int = 0
) -> Tensor:
    """`x`, quantised with inputs `index` and `index + 1`. Without a zero point, to `dtype`."""
    scales, points = _parameters(context, index)
    if point := context.optional(index + 1):
        dtype = context.scope.notes.stored_types.get(point, point.dtype)
    expect_choice("the quantised type", dtype, ("int8", "uint8", "int16"))
    x = context.cast(x, "float32")
    if quantization := _per_tensor(scales, points):
        return context.emit(ops.Quantize(dtype, "even"), x, quantization=quantization)
    steps = context.emit(
        ops.Unary("round"), context.binary("div", x, _spread(context, scales, x, axis, block))
    )
    return context.cast(
        context.binary("add", steps, _spread(context, points, x, axis, block)), dtype
    )


def _granularity(context: NodeContext) -> tuple[int, int]:
    return context.attribute("axis", 1), context.attribute("block_size", 0)


def quantize(context: NodeContext) -> Tensor:
    context.ignore("saturate")  # it is for 8-bit floats
    context.ignore("precision")  # every float is computed in float32
    dtype = dtype_name(context.attribute("output_dtype", 0)).replace("undefined", "uint8")
    return _stored(context, context.input(0), 1, dtype, *_granularity(context))


def dequantize(context: NodeContext) -> Tensor:
    context.ignore("output_dtype")  # every float is computed in float32
    return _real(context, 0, *_granularity(context))


def _between(
    rule: Rule, context: NodeContext, reals: Sequence[Tensor | None], index: int
) -> Tensor:
    """The float operator on `reals`, quantised with the inputs from `index` on."""
    result = rule(context.on(*reals))
    assert isinstance(result, Tensor)
    dtype = next(t.dtype for t in context.inputs if t and t.dtype not in ("float32", "bool"))
    return _stored(context, result, index, dtype)


def _bias(context: NodeContext, index: int) -> Tensor | None:
    """The bias as floats. The file stores it with the input's scale times the weights' scale."""
    if not (bias := context.optional(index)):
        return None
    return context.binary(
        "mul", context.cast(bias, "float32"), context.scalar(1) * context.value(4).ravel()
    )


def convolution(context: NodeContext) -> Tensor:
    return _between(
        layers.convolution, context, [_real(context, 0), _real(context, 3, 0), _bias(context, 8)], 6
    )


def matmul(context: NodeContext) -> Tensor:
    return _between(layers.matmul, context, [_real(context, 0, -2), _real(context, 3, -1)], 6)


def gemm(context: NodeContext) -> Tensor:
    """QGemm. The scale of its bias includes alpha. Without an output scale it gives floats."""
    bias = _bias(context, 6)
    reals = [
        _real(context, 0),
        _real(context, 3, 0 if context.attribute("transB", 0) else 1),
        bias and context.binary("mul", bias, context.attribute("alpha", 1.0)),
    ]
    return (
        _between(layers.gemm, context, reals, 7)
        if context.optional(7)
        else layers.gemm(context.on(*reals))
    )


def of_one(rule: Rule, context: NodeContext) -> Tensor:
    return _between(rule, context, [_real(context, 0)], 3)


def of_two(rule: Rule, context: NodeContext) -> Tensor:
    return _between(rule, context, [_real(context, 0), _real(context, 3)], 6)


def in_either_layout(rule: Rule, context: NodeContext) -> Tensor | Outputs:
    return channels_last(rule, context) if context.attribute("channels_last", 0) else rule(context)


def pool(rule: Rule, context: NodeContext) -> Tensor | Outputs:
    return in_either_layout(partial(of_one, rule), context)


def concatenate(context: NodeContext) -> Tensor:
    reals = [_real(context, index) for index in range(2, max(len(context.inputs), 3), 3)]
    return _between(movement.concatenate, context, reals, 0)


def softmax(context: NodeContext) -> Tensor:
    opset = context.required("opset", int)
    return of_one(partial(reductions.softmax, ops.Softmax(), opset=opset), context)


def where(context: NodeContext) -> Tensor:
    reals = [context.input(0), _real(context, 1), _real(context, 4)]
    return _between(elementwise.RULES["Where"], context, reals, 7)


_OF_ONNX_RUNTIME: dict[str, Rule] = {
    "DequantizeLinear": dequantize,
    "NhwcMaxPool": partial(channels_last, pooling.RULES["MaxPool"]),
    "QGemm": gemm,
    "QLinearAdd": partial(of_two, elementwise.RULES["Add"]),
    "QLinearAveragePool": partial(pool, pooling.RULES["AveragePool"]),
    "QLinearConcat": concatenate,
    "QLinearConv": partial(in_either_layout, convolution),
    "QLinearGlobalAveragePool": partial(pool, pooling.RULES["GlobalAveragePool"]),
    "QLinearLeakyRelu": partial(of_one, elementwise.RULES["LeakyRelu"]),
    "QLinearMul": partial(of_two, elementwise.RULES["Mul"]),
    "QLinearReduceMean": partial(of_one, reductions.RULES["ReduceMean"]),
    "QLinearSigmoid": partial(of_one, elementwise.RULES["Sigmoid"]),
    "QLinearSoftmax": softmax,
    "QLinearWhere": where,
    "QuantizeLinear": quantize,
}
RULES: dict[str, Rule] = {
    "DequantizeLinear": dequantize,
    "QLinearConv": convolution,
    "QLinearMatMul": matmul,
    "QuantizeLinear": quantize,
    **{f"com.microsoft.{kind}": rule for kind, rule in _OF_ONNX_RUNTIME.items()},
}
