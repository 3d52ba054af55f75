"""Products of bytes whose zero points are known only at run time, as exact int32 sums.

The layer multiplies the input as it is stored. Its zero point, times each filter's sum of
weights, is taken off afterwards.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor
from micro_engine.importers.onnx import layers
from micro_engine.importers.onnx.context import NodeContext
from micro_engine.ops import composite
from micro_engine.ops.operands import broadcast, expect_dtype
from micro_engine.ops.product import narrowest

_UNIT = Quantization.per_tensor(1)
_EXACT_DEPTH = 256  # products of nine-bit numbers whose sum a float32 always holds exactly


class Bytes(NamedTuple):
    """Plain int8 or uint8, and the value among them that stands for 0."""

    stored: Tensor
    zero_point: Tensor

    @classmethod
    def of(cls, context: NodeContext, index: int, zero_point_index: int) -> "Bytes":
        stored = context.input(index)
        expect_dtype(stored, "int8", "uint8")
        zero_point = context.optional(zero_point_index) or context.emit.constant(0, stored.dtype)
        expect_dtype(zero_point, stored.dtype)
        if zero_point.type.size == 1:
            zero_point = composite.reshape(context.emit, zero_point, ())
        return cls(stored, zero_point)

    def signed(self, context: NodeContext) -> "Bytes":
        """The same numbers as int8."""

        def convert(tensor: Tensor) -> Tensor:
            middle = Quantization.per_tensor(1, 128)
            steps = context.emit(ops.Reshape(tensor.shape), tensor, quantization=middle)
            return context.cast(context.emit(ops.Quantize(), steps, quantization=_UNIT), "int8")

        return self if self.stored.dtype == "int8" else Bytes(*map(convert, self))

    @property
    def is_constant(self) -> bool:
        return all(tensor.data is not None for tensor in self)

    def filters(self, axis: int) -> Array:
        """Constant weights less their zero point, of which each index along `axis` may have one."""
        require(self.is_constant, "its weights and their zero points must be constants")
        values, points = np.moveaxis(self.stored.value, axis, -1), self.zero_point.value.ravel()
        require(
            points.size in (1, values.shape[-1]),
            f"{points.size} zero points do not fit the weights {self.stored.type}",
        )
        is_symmetric = self.stored.dtype == "int8" and not points.any()
        return np.moveaxis(values if is_symmetric else values.astype(np.int16) - points, -1, 0)


def dense(context: NodeContext, x: Bytes, filters: Array) -> Tensor:
    return _layer(context, ops.FullyConnected(keep_dims=True, dtype="int32"), x, filters)


def convolution(context: NodeContext, op: ops.Conv2D, x: Bytes, filters: Array) -> Tensor:
    """Of an NHWC image. A kernel can pad only with a constant, so a zero point that is not one is
    added to an image that has been padded. Both that and the subtraction before it wrap around."""
    (image, zero_point), pads = x.signed(context), np.array(op.padding).tolist()
    if zero_point.data is None and np.any(pads):
        centered = context.binary("sub", image, zero_point)
        padded = context.emit(ops.Pad(((0, 0), *map(tuple, pads), (0, 0))), centered)
        image, pads = context.binary("add", padded, zero_point), [[0, 0]] * 2
    op = ops.Conv2D(op.strides, op.dilations, (tuple(pads[0]), tuple(pads[1])), dtype="int32")
    return _layer(context, op, Bytes(image, zero_point), filters)


def _layer(
    context: NodeContext, op: ops.Conv2D | ops.FullyConnected, x: Bytes, filters: Array
) -> Tensor:
    (stored, zero_point), emit = x.signed(context), context.emit
    require(zero_point.type.size == 1, "its input must have one zero point")
    filters = filters if context.scope.is_updatable else narrowest(filters)
    known = 0 if zero_point.data is None else zero_point.value.item()
    source = emit(ops.Reshape(stored.shape), stored, quantization=Quantization.per_tensor(1, known))
    sums = context.cast(
        emit(op, source, emit.constant(filters, filters.dtype.name, _UNIT)), "int32"
    )
    if zero_point.data is not None:
        return sums
    totals = filters.reshape(len(filters), -1).sum(1, np.int32)
    return context.binary(
        "add", sums, context.binary("mul", context.cast(zero_point, "int32"), -totals)
    )


def matmul(context: NodeContext, left: Bytes, right: Bytes) -> Tensor:
    """As NumPy's. A zero point may be one for each row of `left`, or each column of `right`."""
    require(left.stored.type.rank and right.stored.type.rank, "it cannot multiply a scalar")
    if right.is_constant and right.stored.type.rank == 2 and left.zero_point.type.size == 1:
        return dense(context, left, right.filters(1))
    if left.zero_point.type.rank == 1:
        left = left._replace(zero_point=composite.expand(context.emit, left.zero_point, 1))
    rows, columns = (_centered(context, each) for each in (left, right))
    depth, axis = rows.shape[-1], max(columns.type.rank - 2, 0)
    require(
        depth == columns.shape[axis] > 0, f"{rows.type} and {columns.type} cannot be multiplied"
    )
    require(depth <= _EXACT_DEPTH**2, f"its depth is above the limit of {_EXACT_DEPTH**2}")

    def part(number: int) -> Tensor:
        run = range(depth)[number * _EXACT_DEPTH :][:_EXACT_DEPTH]
        first = composite.take(context.emit, rows, {rows.type.rank - 1: run})
        second = composite.take(context.emit, columns, {axis: run})
        return context.cast(layers.product(context, first, second), "int32")

    parts = map(part, range(math.ceil(depth / _EXACT_DEPTH)))
    return reduce(partial(context.binary, "add"), parts)


def _centered(context: NodeContext, x: Bytes) -> Tensor:
    stored, zero_point = (context.cast(tensor, "float32") for tensor in x)
    require(
        broadcast(stored.shape, zero_point.shape) == stored.shape,
        f"the zero points {x.zero_point.type} do not fit {x.stored.type}",
    )
    return context.binary("sub", stored, zero_point)
