"""Compositions around the operators of `ranking.py`, for importers and pipelines to share."""

import numpy as np

from micro_engine.graph import Emitter, Tensor, TensorType
from micro_engine.ops.arithmetic import Add, Binary, Select
from micro_engine.ops.composite import reshape, take
from micro_engine.ops.conversion import Cast, Dequantize
from micro_engine.ops.fixed_point import single
from micro_engine.ops.indexing import Gather
from micro_engine.ops.movement import Concatenate
from micro_engine.ops.reduction import Reduce
from micro_engine.ops.unary import Unary


def real(emit: Emitter, tensor: Tensor) -> Tensor:
    """The float32 numbers that a tensor stands for."""
    if tensor.dtype == "float32":
        return tensor
    return emit(Dequantize() if tensor.type.quantization else Cast("float32"), tensor)


def binary(emit: Emitter, function: str, x: Tensor, y: object) -> Tensor:
    """An elementwise operator. Numbers as `y` take the type of `x`."""
    operand = y if isinstance(y, Tensor) else emit.constant(y, x.dtype)
    return emit(Add() if function == "add" else Binary(function), x, operand)


def columns(emit: Emitter, table: Tensor, start: int, stop: int) -> Tensor:
    return take(emit, table, {table.type.rank - 1: range(start, stop)})


def just_below(number: float) -> float:
    """The float32 before `number`. To be above that is to be at least `number`."""
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.float32(number), np.float32(-np.inf)))


def stored_threshold(scores: TensorType, threshold: float) -> float | None:
    """The threshold that stored scores pass if their real values are above `threshold`."""
    if scores.dtype == "float32":
        return single(threshold)
    every = np.arange(scores.limits[0], scores.limits[1] + 1)
    values = (every - scores.zero_point) * (scores.scale if scores.quantization else 1)
    failing = every[values.astype(np.float32) <= single(threshold)]
    return int(failing[-1]) if failing.size else None


def corners(emit: Emitter, centers: Tensor, sizes: Tensor) -> Tensor:
    """Boxes [..., 4] from pairs of coordinates. A negative size counts as 0."""
    halves = emit(Binary("mul", "relu"), sizes, emit.constant(0.5, "float32"))
    sides = binary(emit, "sub", centers, halves), binary(emit, "add", centers, halves)
    return emit(Concatenate(), *sides)


def decode_offsets(
    emit: Emitter, offsets: Tensor, anchors: Tensor, scales: object, exponential: bool = True
) -> Tensor:
    """SSD's boxes. Offsets, anchors and the scales that divide the offsets are each a centre's two
    coordinates and then the two sizes, and the corners keep that order of axes."""
    offsets, units = binary(emit, "div", offsets, scales), columns(emit, anchors, 2, 4)
    shifts, factors = columns(emit, offsets, 0, 2), columns(emit, offsets, 2, 4)
    centers = binary(emit, "add", binary(emit, "mul", shifts, units), columns(emit, anchors, 0, 2))
    factors = emit(Unary("exp"), factors) if exponential else factors
    return corners(emit, centers, binary(emit, "mul", factors, units))


def pick(emit: Emitter, table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Those rows of a table. An unused index takes the last row, which `masked` then replaces."""
    return emit(Gather(axis, from_end=True), table, indices)


def is_used(emit: Emitter, indices: Tensor) -> Tensor:
    return binary(emit, "greater_equal", indices, 0)


def masked(emit: Emitter, rows: Tensor, used: Tensor, fill: float = 0, axis: int = 0) -> Tensor:
    """`rows`, with `fill` where they are not used. The axes of `used` are those from `axis` on."""
    ones = (1,) * (rows.type.rank - axis - used.type.rank)
    used = reshape(emit, used, (*used.shape, *ones))
    return emit(Select(), used, rows, emit.constant(fill, rows.dtype))


def count_used(emit: Emitter, used: Tensor) -> Tensor:
    """As int32 [1]."""
    return emit(Reduce("sum", (0,), keep_dims=True), emit(Cast("int32"), used))
