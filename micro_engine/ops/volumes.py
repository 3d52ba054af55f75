"""Convolution and pooling with three spatial axes, in 2-D. A volume is NDHWC, and filters ODHWI.

The planes that each output plane reads are put side by side, as channels. One 2-D convolution
then sums a whole window in one accumulator, so an integer layer rounds only once.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.ops.activation import Activation
from micro_engine.ops.composite import reshape, shuffle, take, tile, transposed_convolution
from micro_engine.ops.movement import Concatenate, Pad
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.pooling import AveragePool2D, MaxPool2D
from micro_engine.ops.product import Conv2D, check_filter_count
from micro_engine.ops.window import Axis, Pair

MAX_PLANES = 256  # that a window spans, since each takes a node

_Pool = AveragePool2D | MaxPool2D


def convolution(
    emit: Emitter, op: Conv2D, depth: Axis, volume: Tensor, filters: Tensor, *bias: Tensor
) -> Tensor:
    """`op` has the window's height and width, and `depth` its first axis."""
    _check(volume, filters)
    (batch, _, height, width, channels), (count, *size, each) = volume.shape, filters.shape
    require(channels % each == 0, f"its filters of {each} channels do not fit {volume.type}")
    plane = op.window([Tensor("", replace(volume.type, shape=volume.shape[1:])), _flat(filters)])
    if plane.y.is_identity and plane.x.is_identity:  # along time alone, as in (2+1)-D networks
        op = replace(
            op,
            strides=(depth.stride, 1),
            dilations=(depth.dilation, 1),
            padding=((depth.before, depth.after), (0, 0)),
        )
        image = reshape(emit, volume, (batch, depth.inputs, height * width, channels))
        column = _like(filters, filters.value.reshape(count, size[0], 1, each))
        convolved = emit(op, image, column, *bias)
    else:
        image = _side_by_side(emit, volume, depth, channels // each)
        convolved = emit(op, image, _flat(filters), *bias)
    shape = batch, depth.outputs, plane.y.outputs, plane.x.outputs, count
    return reshape(emit, convolved, shape)


def transposed_convolution_3d(
    emit: Emitter,
    volume: Tensor,
    filters: Tensor,
    *bias: Tensor,
    strides: Sequence[int],
    before: Sequence[int],
    size: Sequence[int],
    activation: Activation = "none",
    finite: bool = False,
) -> Tensor:
    """As `transposed_convolution`, with a set of filters for each phase of the first stride too."""
    _check(volume, filters)
    require(min(*strides, *size) > 0 and min(before) >= 0, "its strides and sizes must be positive")
    (count, planes, *rest), stride = filters.shape, strides[0]
    taps = -(-planes // stride)
    check_filter_count(stride * count)
    emit.reserve(filters.dtype, count, taps * stride, *rest)
    whole = np.pad(filters.value, [(0, 0), (0, taps * stride - planes), (0, 0), (0, 0), (0, 0)])
    by_phase = np.moveaxis(whole.reshape(count, taps, stride, *rest)[:, ::-1], 2, 0)
    own = filters.type.quantization
    if own and own.axis is not None:
        own = replace(own, scales=own.scales * stride, zero_points=own.zero_points * stride)
    phased = Tensor.constant(filters.name, by_phase.reshape(stride * count, taps, *rest), own)

    first = min(before[0] // stride, taps - 1)
    steps = (before[0] + size[0] - 1) // stride + 1 - first
    depth = Axis(volume.shape[1], steps, taps, before=taps - 1 - first)
    images = transposed_convolution(
        emit,
        _side_by_side(emit, volume, depth, 1),
        _flat(phased),
        *(tile(emit, each, [stride]) for each in bias),
        strides=_pair(strides),
        before=_pair(before),
        size=_pair(size),
        activation=activation,
        finite=finite,
    )
    split = images.shape[0], size[1] * size[2], stride, count
    shape = volume.shape[0], steps * stride, *size[1:], count
    start = before[0] - first * stride
    spread = shuffle(emit, images, split, (0, 2, 1, 3), shape)
    return take(emit, spread, {1: range(start, start + size[0])})


def pool(emit: Emitter, plane: _Pool, depth: _Pool, volume: Tensor) -> Tensor:
    """A maximum or a mean is separable. `depth` has the window's first axis as its height."""
    batch, planes, *rest = volume.shape
    images = emit(plane, reshape(emit, volume, (batch * planes, *rest)))
    _, height, width, channels = images.shape
    pooled = reshape(emit, images, (batch, planes, height * width, channels))
    pooled = pooled if depth.window([pooled]).y.is_identity else emit(depth, pooled)
    return reshape(emit, pooled, (*pooled.shape[:2], height, width, channels))


def _check(volume: Tensor, filters: Tensor) -> None:
    expect_dtype(volume, "float32")
    expect_constant(filters)
    require(
        volume.type.rank == filters.type.rank == 5 and filters.type.size,
        f"its input is {volume.type} and its filters {filters.type}, and both must have rank 5",
    )


def _pair(values: Sequence[int]) -> Pair:
    return values[1], values[2]


def _like(filters: Tensor, values: Array) -> Tensor:
    return Tensor.constant(filters.name, values, filters.type.quantization)


def _flat(filters: Tensor) -> Tensor:
    """OHWI filters for what `_side_by_side` gives."""
    count, _, height, width, _ = filters.shape
    return _like(filters, np.moveaxis(filters.value, 1, 3).reshape(count, height, width, -1))


def _side_by_side(emit: Emitter, volume: Tensor, depth: Axis, groups: int) -> Tensor:
    """An NHWC image for each output plane, whose channels go by group, tap and input channel."""
    require(depth.taps <= MAX_PLANES, f"its window has more than the limit of {MAX_PLANES} planes")
    batch, planes, height, width, channels = volume.shape
    rows = reshape(emit, volume, (batch, planes, height * width * groups, channels // groups))
    if depth.before or depth.after:
        rows = emit(Pad(((0, 0), (depth.before, depth.after), (0, 0), (0, 0))), rows)
    seen = [take(emit, rows, {1: range(rows.shape[1])[depth.tap(i)]}) for i in range(depth.taps)]
    joined = emit(Concatenate(3), *seen) if seen[1:] else seen[0]
    return reshape(emit, joined, (batch * depth.outputs, height, width, depth.taps * channels))
