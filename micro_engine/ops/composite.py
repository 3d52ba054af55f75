"""Operations that are made of other operators, for any importer to use."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Quantization, Tensor, TensorType
from micro_engine.ops.activation import Activation
from micro_engine.ops.arithmetic import Add, Binary, Select
from micro_engine.ops.conversion import Dequantize, Quantize
from micro_engine.ops.indexing import Gather
from micro_engine.ops.movement import BroadcastTo, Concatenate, Reshape, Slice, Transpose
from micro_engine.ops.operands import agree, axis_of, expect_constant
from micro_engine.ops.product import Conv2D, FullyConnected, InFloat32, MatMul, check_filter_count
from micro_engine.ops.window import Pair


def requantize(emit: Emitter, tensor: Tensor, quantization: Quantization | None) -> Tensor:
    """`tensor` requantised to `quantization`, or unchanged if either has none or they agree."""
    own = tensor.type.quantization
    if not (own and quantization) or agree(own, quantization):
        return tensor
    return emit(Quantize(tensor.dtype), tensor, quantization=quantization)


def reshape(emit: Emitter, tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if tensor.shape == tuple(shape) else emit(Reshape(tuple(shape)), tensor)


def expand(emit: Emitter, tensor: Tensor, axis: int) -> Tensor:
    """`tensor` with a new axis of size 1 at `axis`."""
    axis = axis_of(axis, tensor.type.rank + 1)
    return reshape(emit, tensor, (*tensor.shape[:axis], 1, *tensor.shape[axis:]))


def zeros(emit: Emitter, type_: TensorType) -> Tensor:
    """A tensor of real zeros."""
    zero = emit.constant(type_.zero_point, type_.dtype, type_.quantization)
    return emit(BroadcastTo(type_.shape), zero)


def checked(emit: Emitter, indices: Tensor, size: int, *, from_end: bool = False) -> Tensor:
    """The indices as integers in `range(size)`. One that is outside ends the run with a status."""
    emit.reserve("int32", size)
    return emit(Gather(from_end=from_end), emit.constant(np.arange(size)), indices)


def take(emit: Emitter, tensor: Tensor, ranges: dict[int, range]) -> Tensor:
    """A slice of `tensor`: `ranges` gives the indices along some axes, and the rest stay whole."""
    chosen = [ranges.get(axis, range(size)) for axis, size in enumerate(tensor.shape)]
    if chosen == [range(size) for size in tensor.shape]:
        return tensor
    return emit(Slice(tuple((r.start, r.stop, r.step) for r in chosen)), tensor)


def concatenate(
    emit: Emitter, tensors: Sequence[Tensor], axis: int, quantization: Quantization | None = None
) -> Tensor:
    require(tensors, "it has no inputs")
    quantization = quantization or tensors[0].type.quantization
    parts = [requantize(emit, tensor, quantization) for tensor in tensors]
    return emit(Concatenate(axis), *parts, quantization=quantization)


def stack(
    emit: Emitter, tensors: Sequence[Tensor], axis: int, quantization: Quantization | None = None
) -> Tensor:
    return concatenate(emit, [expand(emit, tensor, axis) for tensor in tensors], axis, quantization)


def tile(emit: Emitter, tensor: Tensor, multiples: Sequence[int]) -> Tensor:
    require(
        len(multiples) == tensor.type.rank and min(multiples, default=0) >= 0,
        f"{tensor.type} cannot be repeated {list(multiples)} times",
    )
    for axis, multiple in reversed(list(enumerate(multiples))):
        if multiple != 1:
            shape = tensor.shape
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            copies = emit(
                BroadcastTo((outer, multiple, inner)), reshape(emit, tensor, (outer, 1, inner))
            )
            tensor = reshape(
                emit, copies, (*shape[:axis], multiple * shape[axis], *shape[axis + 1 :])
            )
    return tensor


def reverse_sequences(
    emit: Emitter, tensor: Tensor, lengths: Tensor, batch: int, time: int
) -> Tensor:
    """For each index along `batch`, reverses as many steps along `time` as `lengths` says."""
    batch, time = (axis_of(axis, tensor.type.rank) for axis in (batch, time))
    require(batch != time, "its batch and its time are one axis")
    require(
        lengths.shape == (tensor.shape[batch],), f"{lengths.type} is no lengths of {tensor.type}"
    )
    size = tensor.shape[time]
    lengths = reshape(emit, checked(emit, lengths, size + 1), (-1, 1))
    if lengths.data is not None and (lengths.value == size).all():
        return take(emit, tensor, {time: range(size)[::-1]})
    steps = emit.constant(np.arange(size))
    mirrored = emit(Add(), lengths, emit.constant(-1 - steps.value))
    indices = emit(Select(), emit(Binary("less"), steps, lengths), mirrored, steps)
    if not batch:
        return emit(Gather(time, batch_dims=1), tensor, indices)
    order = (batch, *(axis for axis in range(tensor.type.rank) if axis != batch))
    picked = emit(Gather(order.index(time), batch_dims=1), emit(Transpose(order), tensor), indices)
    return emit(Transpose(tuple(np.argsort(order).tolist())), picked)


def pad_from_inside(emit: Emitter, tensor: Tensor, amounts: Sequence[Pair], mode: str) -> Tensor:
    """Pad with the tensor's own elements, as NumPy's "reflect", "symmetric", "edge" or "wrap"."""
    require(
        len(amounts) == tensor.type.rank and all(min(pair) >= 0 for pair in amounts),
        f"{tensor.type} cannot be padded by {[list(pair) for pair in amounts]}",
    )
    require(tensor.type.size, f"{tensor.type} has nothing to pad with")
    for axis, pair in enumerate(amounts):
        if any(pair):
            emit.reserve("int32", tensor.shape[axis] + sum(pair))
            indices = np.pad(np.arange(tensor.shape[axis]), pair, mode)  # type: ignore[call-overload]
            tensor = emit(Gather(axis), tensor, emit.constant(indices))
    return tensor


def shuffle(
    emit: Emitter, tensor: Tensor, split: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Reshape to `split`, transpose to `order`, and reshape to `shape`."""
    require(math.prod(split) == tensor.type.size, f"{tensor.type} does not divide into its blocks")
    kept = [axis for axis, size in enumerate(split) if size != 1]
    order = [kept.index(axis) for axis in order if axis in kept]
    if order != sorted(order):
        tensor = emit(
            Transpose(tuple(order)), reshape(emit, tensor, [split[axis] for axis in kept])
        )
    return reshape(emit, tensor, shape)


def depth_to_space(emit: Emitter, image: Tensor, block: Pair) -> Tensor:
    """Each pixel of an NHWC image becomes a block; its channels are [line, column, channel]."""
    require(image.type.rank == 4 and min(block) > 0, f"{image.type} has no blocks of {list(block)}")
    (batch, height, width, depth), (tall, wide) = image.shape, block
    channels = depth // (tall * wide)
    split = (batch * height, width, tall, wide * channels)
    return shuffle(emit, image, split, (0, 2, 1, 3), (batch, height * tall, width * wide, channels))


def space_to_depth(emit: Emitter, image: Tensor, block: Pair) -> Tensor:
    require(image.type.rank == 4 and min(block) > 0, f"{image.type} has no blocks of {list(block)}")
    (batch, height, width, channels), (tall, wide) = image.shape, block
    height, width = height // tall, width // wide
    split = (batch * height, tall, width, wide * channels)
    return shuffle(emit, image, split, (0, 2, 1, 3), (batch, height, width, tall * wide * channels))


def matmul(
    emit: Emitter,
    left: Tensor,
    right: Tensor,
    *,
    transposed: bool = False,
    scales_in_float32: InFloat32 = "none",
    quantization: Quantization | None = None,
) -> Tensor:
    """As `MatMul`, but a dense layer where `right` is one constant matrix."""
    own, rank = right.type.quantization, right.type.rank
    if (
        right.data is not None
        and min(rank, left.type.rank) >= 2
        and math.prod(right.shape[:-2]) == 1
        and (not own or (not any(own.zero_points) and own.axis in (None, rank - 1 - transposed)))
    ):
        matrix = right.value.reshape(right.shape[-2:])
        filters = Tensor.constant(
            right.name, matrix if transposed else matrix.T, own and replace(own, axis=0)
        )
        rows = reshape(emit, left, (1,) * (rank - left.type.rank) + left.shape)
        dense = FullyConnected(keep_dims=True, scales_in_float32=scales_in_float32)
        return emit(dense, rows, filters, quantization=quantization)
    if left.dtype == "float32" and right.dtype != "float32":
        right = emit(Dequantize(), right)
    return emit(MatMul(transposed, scales_in_float32), left, right, quantization=quantization)


def transposed_convolution(
    emit: Emitter,
    image: Tensor,
    filters: Tensor,
    *bias: Tensor,
    strides: Pair,
    before: Pair,
    size: Pair,
    activation: Activation = "none",
    finite: bool = False,
    quantization: Quantization | None = None,
) -> Tensor:
    """Input i adds tap k of the OHWI filters to output `i * stride + k - before`, of `size`.

    The outputs of one phase of the stride all see the same taps. So this is one convolution with
    a set of filters for each phase, whose channels are then spread out in space.
    """
    for tensor in (filters, *bias):
        expect_constant(tensor)
    require(image.type.rank == filters.type.rank == 4, "its input and filters must have rank 4")
    require(min(*strides, *size) > 0 and min(before) >= 0, "its strides and sizes must be positive")
    count, height, width, depth = filters.shape
    taps = -(-height // strides[0]), -(-width // strides[1])
    phases = math.prod(strides)
    check_filter_count(phases * count)
    shape = phases * count, *taps, depth
    emit.reserve(filters.dtype, *shape)
    weights = np.zeros((count, taps[0] * strides[0], taps[1] * strides[1], depth), filters.dtype)
    weights[:, :height, :width] = filters.value
    split = weights.reshape(count, taps[0], strides[0], taps[1], strides[1], depth)
    packed: Array = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(shape)
    own = filters.type.quantization
    if own and own.axis is not None:
        own = Quantization(own.scales * phases, own.zero_points * phases, own.axis)

    padding, crop = [], {}
    for axis, reach, stride, skipped, length in zip(
        (1, 2), taps, strides, before, size, strict=True
    ):
        first, last = min(skipped // stride, reach - 1), (skipped + length - 1) // stride
        padding.append((reach - 1 - first, max(last + 1 - image.shape[axis], 0)))
        crop[axis] = range(skipped - first * stride, skipped - first * stride + length)
    convolved = emit(
        Conv2D(padding=(padding[0], padding[1]), activation=activation, finite=finite),
        image,
        Tensor.constant(filters.name, packed, own),
        *(tile(emit, emit.constant(tensor.value, tensor.dtype), [phases]) for tensor in bias),
        quantization=quantization,
    )
    return take(emit, depth_to_space(emit, convolved, strides), crop)
