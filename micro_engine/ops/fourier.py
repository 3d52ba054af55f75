"""Fourier transforms that are made of `RealFft`, for any importer to use.

A complex number is a last axis of 2. Each transform cuts its input to `length`, or pads it.
"""

from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.ops.arithmetic import Add, Binary
from micro_engine.ops.composite import reshape, take
from micro_engine.ops.movement import Concatenate, Pad, Transpose
from micro_engine.ops.spectrum import MAX_FFT_LENGTH, RealFft


def expect_length(length: int) -> None:
    require(
        0 < length <= MAX_FFT_LENGTH, f"an FFT of {length} points is outside 1 to {MAX_FFT_LENGTH}"
    )


def cut(emit: Emitter, tensor: Tensor, axis: int, length: int) -> Tensor:
    """At most the first `length` along `axis`."""
    return take(emit, tensor, {axis % tensor.type.rank: range(min(tensor.shape[axis], length))})


def real_fft(emit: Emitter, signal: Tensor, length: int) -> Tensor:
    """[..., samples] gives [..., length / 2 + 1, 2]."""
    expect_length(length)
    return emit(RealFft(length), cut(emit, signal, -1, length))


def inverse_real_fft(emit: Emitter, bins: Tensor, length: int) -> Tensor:
    """[..., bins, 2] gives [..., length]."""
    expect_length(length)
    bins = cut(emit, bins, -2, length // 2 + 1)
    if missing := length // 2 + 1 - bins.shape[-2]:
        bins = emit(Pad((*[(0, 0)] * (bins.type.rank - 2), (0, missing), (0, 0))), bins)
    return emit(RealFft(length, inverse=True), bins)


def both_sides(emit: Emitter, bins: Tensor, length: int) -> Tensor:
    """All `length` bins of a real signal: the upper ones mirror the lower ones, conjugated."""
    if length <= 2:
        return bins
    axis = bins.type.rank - 2
    mirrored = take(emit, bins, {axis: range((length - 1) // 2, 0, -1)})
    return emit(Concatenate(axis), bins, scale_parts(emit, mirrored, 1, -1))


def complex_fft(emit: Emitter, signal: Tensor, length: int) -> Tensor:
    """[..., samples, 2] gives [..., length, 2]: that of the real parts, plus i times the other."""
    *outer, samples, _ = signal.shape
    parts = emit(Transpose((2, 0, 1)), reshape(emit, signal, (-1, samples, 2)))
    spectra = both_sides(emit, real_fft(emit, parts, length), length)
    swapped = take(emit, spectra, {0: range(1, 2), 3: range(1, -1, -1)})
    total = emit(Add(), take(emit, spectra, {0: range(1)}), scale_parts(emit, swapped, -1, 1))
    return reshape(emit, total, (*outer, length, 2))


def scale_parts(emit: Emitter, pairs: Tensor, real: float, imaginary: float) -> Tensor:
    return emit(Binary("mul"), pairs, emit.constant([real, imaginary], "float32"))
