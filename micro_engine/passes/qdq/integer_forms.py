"""The integer operators that take the place of float ones, given the type of the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Draft, Emitter, Node, Origin, Quantization, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import activation_of
from micro_engine.ops.product import biases
from micro_engine.ops.traits import OutputScale, traits_of, with_fields

_MAX_BIAS = 1 << 30  # leaves half of an int32 for the products


def quantize(emit: Emitter, tensor: Tensor, target: ElementType) -> Tensor:
    if (tensor.dtype, tensor.type.quantization) == target:
        return tensor
    op = ops.Quantize(target.dtype, "even" if tensor.dtype == "float32" else "away")
    return emit(op, tensor, quantization=target.quantization)


def arithmetic(
    emit: Emitter, node: Node, integers: Sequence[Tensor], target: ElementType
) -> Tensor | None:
    """The node on the integer forms of its operands. Raises `Error` if an operator refuses them."""
    op, traits, source = node.op, traits_of(node), integers[0]
    if traits.has_filters:
        return _layer(emit, op, source, node.inputs[1], biases(node), target)
    if any(each.dtype != target.dtype for each in integers):
        return None
    if traits.channelwise and traits.output_scale is OutputScale.KEPT:
        return quantize(emit, _blend(emit, node, source, target), target)
    if traits.function in ("div", "prod", "rsqrt"):
        return None  # their integer forms are coarse, or stop at a zero
    match op:
        case ops.Softmax():  # int8 has one fixed scale; any other is requantised from int16
            is_own = target.quantization == Quantization.per_tensor(2**-8, -128)
            return quantize(
                emit, emit(replace(op, dtype=None if is_own else "int16"), source), target
            )
        case ops.Unary() if target.dtype == "int16":
            return None  # its table would be several steps off
        case ops.Add() | ops.Binary() | ops.Unary() | ops.Reduce() | ops.MatMul():
            return emit(op, *integers, quantization=target.quantization)
    return None


def _layer(
    emit: Emitter, op: Any, source: Tensor, filters: Tensor, bias: Array, target: ElementType
) -> Tensor | None:
    if not (own := filters.type.quantization) or not all(own.scales):
        return None
    steps = np.rint(bias / (source.type.scale * np.array(own.scales)))
    require((np.abs(steps) < 1 << 31).all(), "its bias does not fit 32 bits")
    term = emit.constant(steps, "int32" if source.dtype == "int8" else "int64")
    op = replace(op, dtype=None if target.dtype == source.dtype else target.dtype)
    return emit(op, source, filters, term, quantization=target.quantization)


def exact_layer(emit: Emitter, node: Node, source: Tensor) -> Tensor:
    """A float layer's result, from the int32 sums of its quantised filters on `source`."""
    filters, activation = node.inputs[1], activation_of(node)
    if not (own := filters.type.quantization):  # FINN leaves whole numbers as floats
        steps = np.nan_to_num(filters.value).clip(-128, 127).astype(np.int8)
        require(np.array_equal(steps, filters.value), "its filters are not quantised")
        filters = Tensor.constant(filters.name, steps, own := Quantization.per_tensor(1))
    op = with_fields(node, activation="none", finite=False, dtype="int32").op
    real = emit(ops.Cast("float32"), emit(op, source, filters))
    scales = np.multiply(own.scales, source.type.scale)
    real = emit(ops.Binary("mul"), real, emit.constant(scales, "float32"))
    if biases(node).any() or activation != "none":
        real = emit(ops.Add(activation), real, emit.constant(biases(node), "float32"))
    return real


def _blend(emit: Emitter, node: Node, source: Tensor, target: ElementType) -> Tensor:
    """Pooling and resizing keep their input's scale, which may be too coarse for the result."""
    op, own = node.op, source.type
    if own.scale <= target.type().scale or own.dtype != "int8":
        return emit(op, source, *node.inputs[1:])
    if isinstance(op, ops.AveragePool2D) and not np.any(op.padding):
        ones = np.ones((own.shape[3], *op.size, 1), np.int8)
        filters = emit.constant(ones, "int8", Quantization.per_tensor(1 / math.prod(op.size)))
        depthwise = ops.Conv2D(op.strides or op.size)
        return emit(depthwise, source, filters, quantization=target.quantization)
    fine = quantize(emit, source, ElementType("int16", Quantization.per_tensor(own.scale / 128)))
    return emit(op, fine, *node.inputs[1:])


def _with_origins(emit: Emitter, origins: Sequence[Origin]) -> Emitter:
    return replace(emit, origins=tuple(dict.fromkeys(origins)))


@dataclass(frozen=True)
class Affine:
    """`source * factor + term`, such as a batch norm. Becomes a depthwise 1x1 convolution."""

    source: Tensor
    factor: Array = field(default_factory=lambda: np.ones(()))
    term: Array = field(default_factory=lambda: np.zeros(()))
    origins: tuple[Origin, ...] = ()

    def then(self, node: Node, factor: Array, term: Array) -> "Affine":
        origins = (*self.origins, *node.origins)
        return Affine(self.source, self.factor * factor, self.term * factor + term, origins)

    def quantize(self, emit: Emitter, target: ElementType) -> Tensor | None:
        emit, source = _with_origins(emit, self.origins), self.source
        factor, term = np.broadcast_arrays(self.factor, self.term)
        varying = [axis for axis in range(-factor.ndim, 0) if factor.shape[axis] > 1]
        if len(varying) != 1:
            return None
        factor, term, axis = factor.ravel(), term.ravel(), varying[0] + source.type.rank
        scales = np.maximum(np.abs(factor) / 127, np.abs(term) / source.type.scale / _MAX_BIAS)
        scales = np.maximum(scales, np.finfo(np.float32).tiny)
        weights = np.rint(factor / scales).reshape(-1, 1, 1, 1)
        filters = emit.constant(weights, "int8", Quantization(tuple(scales), (0,) * len(scales), 0))
        order = (*(other for other in range(source.type.rank) if other != axis), axis)
        rows = emit(ops.Transpose(order), source)
        image = emit(ops.Reshape((1, -1, *(1, 1, *rows.shape)[-2:])), rows)
        result = _layer(emit, ops.Conv2D(), image, filters, term, target)
        assert result is not None
        back = ops.Transpose(tuple(np.argsort(order).tolist()))
        return emit(back, emit(ops.Reshape(rows.shape), result))


@dataclass(frozen=True)
class Table:
    """A function of one int8 tensor, as its 256 values, or a constant. Becomes a table lookup."""

    source: Tensor | None  # None for a constant
    values: Tensor  # a constant: for the stored values 0 to 127, and then -128 to -1
    origins: tuple[Origin, ...] = ()

    @classmethod
    def of(cls, tensor: Tensor) -> "Table | None":
        """The real values of an int8 tensor, or of a constant with one element."""
        emit, own = Emitter(Draft(), tensor.name), tensor.type.quantization
        if tensor.data is not None and tensor.type.size == 1:
            value = emit(ops.Reshape(()), tensor)
            return cls(None, emit(ops.Dequantize(), value) if own else value)
        if tensor.data is None and tensor.dtype == "int8" and own:
            stored = emit.constant(np.arange(256).astype(np.int8), "int8", own)
            return cls(tensor, emit(ops.Dequantize(), stored))
        return None

    @classmethod
    def through(cls, node: Node, operands: Sequence["Table | None"]) -> "Table | None":
        """The result of an elementwise node, if its operands are tables over one tensor."""
        tables = [table for table in operands if table]
        sources = {table.source for table in tables if table.source}
        traits = traits_of(node)
        is_elementwise = traits.elementwise or traits.keeps_order
        if not is_elementwise or len(tables) < len(operands) or len(sources) != 1:
            return None
        source, values = sources.pop(), tables[0].values
        if source.shape != node.output.shape:
            return None
        if not traits.keeps_order:
            values = Emitter(Draft(), node.name)(node.op, *(table.values for table in tables))
        origins = (*(origin for table in tables for origin in table.origins), *node.origins)
        return cls(source, values, tuple(dict.fromkeys(origins)))

    def quantize(self, emit: Emitter, target: ElementType) -> Tensor:
        assert self.source is not None
        emit = _with_origins(emit, self.origins)
        table, indices = quantize(emit, self.values, target), emit(ops.Cast("int16"), self.source)
        return emit(ops.Gather(from_end=True), table, indices)
