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
from micro_engine.graph.quantized_type import QuantizedType
from micro_engine.importers.onnx import elementwise, layers, movement, pooling, reductions
from micro_engine.importers.onnx.dtypes import dtype_name
from micro_engine.importers.onnx.site import Rule, Site
from micro_engine.ops.operands import INTEGERS, axis_of, expect_choice, expect_dtype


def _parameters(site: Site, index: int) -> tuple[Array, Array]:
    """The scales at that input, and the zero points at the next."""
    expect_dtype(site.input(index), "float32")
    scales, points = site.value(index), np.zeros((), np.int64)
    if site.optional(index + 1):
        expect_dtype(site.input(index + 1), *INTEGERS)
        points = site.value(index + 1)
    require(scales.size and points.size in (1, scales.size), "its scales and zero points differ")
    return scales, np.resize(points, scales.shape)


def _whole(scales: Array, points: Array) -> Quantization | None:
    is_whole = scales.size == 1 and scales.item() > 0
    return Quantization.per_tensor(scales.item(), points.item()) if is_whole else None


def _spread(values: Array, like: Tensor, axis: int, block: int) -> Array:
    """Values for each index or block along an axis, in a shape that broadcasts with `like`."""
    if values.size == 1:
        return values.reshape(())
    axis, shape = axis_of(axis, like.type.rank), like.shape
    fault = f"scales of shape {list(values.shape)} do not fit axis {axis} of {like.type}"
    if block <= 0:
        require(values.size == shape[axis], fault)
        return values.reshape(-1, *[1] * (len(shape) - 1 - axis))
    require(values.shape == (*shape[:axis], -(-shape[axis] // block), *shape[axis + 1 :]), fault)
    return values.take(np.arange(shape[axis]) // block, axis)


def _real(site: Site, index: int, axis: int = 1, block: int = 0) -> Tensor:
    """That input, dequantised with the two after it."""
    x, (scales, points) = site.input(index), _parameters(site, index + 1)
    expect_dtype(x, *INTEGERS)
    if x.data is None and (whole := _whole(scales, points)):
        stored = site.emit(ops.Reshape(x.shape), x, quantization=whole)
        return site.emit(ops.Dequantize(), stored)
    steps = site.binary("sub", site.cast(x, "float32"), _spread(points, x, axis, block))
    real = site.binary("mul", steps, _spread(scales, x, axis, block))
    if real.data is not None and scales.ndim <= 1:
        found = Quantization(tuple(np.abs(scales).flat), tuple(points.flat), 0)
        site.scope.notes.dequantized[real] = QuantizedType(x.dtype, found)
    return real


def _stored(site: Site, x: Tensor, index: int, dtype: str, axis: int = 1, block: int = 0) -> Tensor:
    """`x`, quantised with that input and the next. Without the latter its type is `dtype`."""
    scales, points = _parameters(site, index)
    if point := site.optional(index + 1):
        dtype = site.scope.notes.stored_types.get(point, point.dtype)
    expect_choice("the quantised type", dtype, ("int8", "uint8", "int16"))
    x = site.cast(x, "float32")
    if whole := _whole(scales, points):
        return site.emit(ops.Quantize(dtype, "even"), x, quantization=whole)
    steps = site.emit(ops.Unary("round"), site.binary("div", x, _spread(scales, x, axis, block)))
    return site.cast(site.binary("add", steps, _spread(points, x, axis, block)), dtype)


def _granularity(site: Site) -> tuple[int, int]:
    return site.attribute("axis", 1), site.attribute("block_size", 0)


def quantize(site: Site) -> Tensor:
    site.ignore("saturate")  # it is for 8-bit floats
    site.ignore("precision")  # every float is computed in float32
    dtype = dtype_name(site.attribute("output_dtype", 0)).replace("undefined", "uint8")
    return _stored(site, site.input(0), 1, dtype, *_granularity(site))


def dequantize(site: Site) -> Tensor:
    site.ignore("output_dtype")  # every float is computed in float32
    return _real(site, 0, *_granularity(site))


def _between(rule: Rule, site: Site, reals: Sequence[Tensor | None], index: int) -> Tensor:
    """The float operator on `reals`, quantised with the inputs from `index` on."""
    result = rule(site.on(*reals))
    assert isinstance(result, Tensor)
    dtype = next(t.dtype for t in site.inputs if t and t.dtype not in ("float32", "bool"))
    return _stored(site, result, index, dtype)


def _bias(site: Site, index: int) -> Tensor | None:
    """It is counted in steps of the input's scale times the weights'."""
    if not (bias := site.optional(index)):
        return None
    return site.binary("mul", site.cast(bias, "float32"), site.scalar(1) * site.value(4).ravel())


def convolution(site: Site) -> Tensor:
    return _between(
        layers.convolution, site, [_real(site, 0), _real(site, 3, 0), _bias(site, 8)], 6
    )


def matmul(site: Site) -> Tensor:
    return _between(layers.matmul, site, [_real(site, 0, -2), _real(site, 3, -1)], 6)


def gemm(site: Site) -> Tensor:
    """Its bias counts in steps that include alpha. Without an output scale it gives floats."""
    bias = _bias(site, 6)
    reals = [
        _real(site, 0),
        _real(site, 3, 0 if site.attribute("transB", 0) else 1),
        bias and site.binary("mul", bias, site.attribute("alpha", 1.0)),
    ]
    return (
        _between(layers.gemm, site, reals, 7) if site.optional(7) else layers.gemm(site.on(*reals))
    )


def of_one(rule: Rule, site: Site) -> Tensor:
    return _between(rule, site, [_real(site, 0)], 3)


def of_two(rule: Rule, site: Site) -> Tensor:
    return _between(rule, site, [_real(site, 0), _real(site, 3)], 6)


def pool(rule: Rule, site: Site) -> Tensor:
    if not site.attribute("channels_last", 0):
        return of_one(rule, site)
    last = site.input(0).type.rank - 1
    image = site.transpose(site.input(0), (0, last, *range(1, last)))
    return site.transpose(
        of_one(rule, site.on(image, *site.inputs[1:])), (0, *range(2, last + 1), 1)
    )


def concatenate(site: Site) -> Tensor:
    reals = [_real(site, index) for index in range(2, max(len(site.inputs), 3), 3)]
    return _between(movement.concatenate, site, reals, 0)


def softmax(site: Site) -> Tensor:
    opset = site.required("opset", int)
    return of_one(partial(reductions.softmax, ops.Softmax(), opset=opset), site)


def where(site: Site) -> Tensor:
    reals = [site.input(0), _real(site, 1), _real(site, 4)]
    return _between(elementwise.RULES["Where"], site, reals, 7)


_OF_ONNX_RUNTIME: dict[str, Rule] = {
    "DequantizeLinear": dequantize,
    "QGemm": gemm,
    "QLinearAdd": partial(of_two, elementwise.RULES["Add"]),
    "QLinearAveragePool": partial(pool, pooling.RULES["AveragePool"]),
    "QLinearConcat": concatenate,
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
