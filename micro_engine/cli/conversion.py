"""Converts between the numbers in a user's file and those that a model stores."""

from collections.abc import Callable, Sequence

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo

Note = Callable[[str], None]


def not_finite(kind: str, places: Sequence[int]) -> str:
    """A note on the lines or samples that hold NaN or an infinity."""
    more = f", as do {len(places) - 1:,} more" if len(places) > 1 else ""
    return (
        f"{kind} {places[0]} holds NaN or an infinity{more}; results from there cannot be trusted"
    )


def quantize(real: Array, info: TensorInfo, note: Note) -> Array:
    """Quantise as `me_quantize` does: in float32, rounding halves away from zero, saturating."""
    require(not np.isnan(real).any(), "the data holds NaN, which cannot be quantised")
    with np.errstate(over="ignore"):
        steps = (real.astype(np.float32) / np.float32(info.scale)).astype(np.float64)
    unbounded = np.trunc(steps + np.copysign(0.5, steps)) + info.zero_point
    limits = np.iinfo(info.dtype)
    stored: Array = np.clip(unbounded, limits.min, limits.max)
    note(f"real values are quantised with scale {info.scale:.6g} and zero point {info.zero_point}")
    if saturated := np.count_nonzero(stored != unbounded):
        note(f"{saturated:,} of {real.size:,} values are outside {_span(info)}, and saturate")
    return stored.astype(info.dtype)


def dequantize(stored: Array, info: TensorInfo) -> Array:
    """Dequantise as `me_dequantize` does. A tensor that is not quantised is returned as it is."""
    if not info.scale:
        return stored
    steps = (stored.astype(np.int64) - info.zero_point).astype(np.float32)
    return np.asarray(steps * np.float32(info.scale))


def from_text(values: Array, info: TensorInfo, note: Note) -> Array:
    """Numbers read from text, as integers if the input is an integer one and all are whole."""
    if info.dtype == "float32" or not (np.isfinite(values) & (values == values.round())).all():
        return values
    require(np.abs(values).max() < 2**53, "the data holds numbers too large to be read exactly")
    if info.scale:
        note(f"all numbers are whole, so they are taken as stored {info.dtype}; else give --real")
    return values.astype(np.int64)


def from_pixels(
    pixels: Array, info: TensorInfo, real_range: tuple[float, float] | None, note: Note
) -> Array:
    if real_range:
        black, white = real_range
        return pixels / 255 * (white - black) + black
    remedy = "--pixel-range gives the values that training used"
    if info.dtype in ("int8", "uint8"):
        note(f"pixels are spread over all of {info.dtype}, which is {_span(info)}; {remedy}")
        return pixels.astype(np.int16) + np.iinfo(info.dtype).min
    note(f"pixels are taken as the real values 0 to 255; {remedy}")
    return pixels.astype(np.float32) if info.scale else pixels


def _span(info: TensorInfo) -> str:
    limits = np.iinfo(info.dtype)
    low, high = dequantize(np.array([limits.min, limits.max]), info)
    return f"{low:.4g} to {high:.4g}"
