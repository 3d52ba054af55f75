"""Rules for Fourier transforms, and for the windows and the mel filters that go with them."""

from collections.abc import Sequence

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.dtypes import computed_as
from micro_engine.ops import composite, fourier
from micro_engine.ops.operands import axis_of, expect_dtype


def _integer(context: NodeContext, index: int) -> int:
    values = context.integers(index)
    require(len(values) == 1, f"{context.input(index).name!r} must hold one integer")
    return values[0]


def discrete_fourier(context: NodeContext) -> Tensor:
    """The transform works on the last axis but one, to which `axis` is moved."""
    signal, rank = context.input(0), context.input(0).type.rank
    expect_dtype(signal, "float32")
    require(
        rank >= 2 and signal.shape[-1] in (1, 2) and signal.type.size,
        f"{signal.type} does not hold real or complex signals",
    )
    if context.opset < 20:
        axis = context.axis(1)
    else:
        axis = axis_of(_integer(context, 2) if context.optional(2) else -2, rank)
    require(axis < rank - 1, "its axis is that of the real and imaginary parts")
    is_inverse, is_one_sided = (bool(context.attribute(key, 0)) for key in ("inverse", "onesided"))
    require(
        not is_one_sided or signal.shape[-1] == 1 + is_inverse,
        "one side takes a real signal, and its inverse a complex one",
    )
    length = 2 * (signal.shape[axis] - 1) if is_inverse and is_one_sided else signal.shape[axis]
    length = _integer(context, 1) if context.optional(1) else length
    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    result = _transform(context, context.transpose(signal, order), length, is_inverse, is_one_sided)
    return context.transpose(result, np.argsort(order).tolist())


def _transform(
    context: NodeContext, signal: Tensor, length: int, is_inverse: bool, is_one_sided: bool
) -> Tensor:
    """An inverse is the conjugate of the conjugate's transform, divided by the length."""
    emit = context.emit
    if is_inverse and is_one_sided:
        return composite.expand(emit, fourier.inverse_real_fft(emit, signal, length), -1)
    if signal.shape[-1] == 1:
        bins = fourier.real_fft(emit, composite.reshape(emit, signal, signal.shape[:-1]), length)
        bins = bins if is_one_sided else fourier.both_sides(emit, bins, length)
    else:
        signal = fourier.scale_parts(emit, signal, 1, -1) if is_inverse else signal
        bins = fourier.complex_fft(emit, signal, length)
    return fourier.scale_parts(emit, bins, 1 / length, -1 / length) if is_inverse else bins


def short_time_fourier(context: NodeContext) -> Tensor:
    emit, signal, window = context.emit, context.input(0), context.optional(2)
    is_real = signal.type.rank >= 2 and signal.shape[2:] in ((), (1,))
    require(is_real, f"{signal.type} is not a batch of real signals")
    expect_dtype(signal, "float32")
    length = window.type.size if window else signal.shape[1]
    length = _integer(context, 3) if context.optional(3) else length
    fourier.expect_length(length)
    require(not window or window.shape == (length,), "its window is not as long as a frame")
    weights = emit.constant(context.value(2) if window else np.ones(length), "float32")
    signals = composite.reshape(emit, signal, signal.shape[:2])
    frames = emit(ops.WindowFrames(_integer(context, 1)), signals, weights)
    bins = fourier.real_fft(emit, frames, length)
    return bins if context.attribute("onesided", 1) else fourier.both_sides(emit, bins, length)


def _floats(context: NodeContext, values: Array) -> Tensor:
    dtype = computed_as(context.attribute("output_datatype", 1))
    require(dtype == "float32", f"a result of type {dtype} is not supported")
    return context.emit.constant(values, dtype)


def _cosine_sum(context: NodeContext, weights: Sequence[float]) -> Tensor:
    """A window. `weights` are those of the cosines of 0, 1 and more periods."""
    size = _integer(context, 0)
    period = size if context.attribute("periodic", 1) else size - 1
    require(period > 0, f"a window of {size} has no period")
    context.emit.reserve("float64", size, len(weights))
    angles = 2 * np.pi / period * np.outer(np.arange(size), np.arange(len(weights)))
    return _floats(context, np.cos(angles) @ weights)


def hamming_window(context: NodeContext) -> Tensor:
    if context.opset < 29:
        return _cosine_sum(context, (25 / 46, -21 / 46))
    return _cosine_sum(
        context, (context.attribute("alpha", 0.54), -context.attribute("beta", 0.46))
    )


def mel_weight_matrix(context: NodeContext) -> Tensor:
    """The standard rounds each band's edges down to bins, and stops a step short of the top."""
    bands, length, rate = (_integer(context, index) for index in range(3))
    limits, bins = np.array([context.scalar(3), context.scalar(4)], np.float64), length // 2 + 1
    require(min(bands, length, rate) > 0, "its bands, length and sample rate must be positive")
    require(
        0 <= limits[0] <= limits[1] and (length + 1) * limits[1] / rate <= bins,
        f"its bands from {limits[0]:g} to {limits[1]:g} Hz are not within half of {rate} Hz",
    )
    context.emit.reserve("float64", 2, bins, bands)
    low, high = 2595 * np.log10(1 + limits / 700)
    mels = low + np.arange(bands + 2) * ((high - low) / (bands + 2))
    edges = np.floor((length + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    distances, widths = np.arange(bins)[:, None] - edges[1:-1], np.maximum(np.diff(edges), 1)
    falls = np.maximum(-distances / widths[:-1], distances / widths[1:])
    return _floats(context, np.maximum(1 - falls, 0))


RULES: dict[str, Rule] = {
    "BlackmanWindow": lambda context: _cosine_sum(context, (0.42, -0.5, 0.08)),
    "DFT": discrete_fourier,
    "HammingWindow": hamming_window,
    "HannWindow": lambda context: _cosine_sum(context, (0.5, -0.5)),
    "MelWeightMatrix": mel_weight_matrix,
    "STFT": short_time_fourier,
}
