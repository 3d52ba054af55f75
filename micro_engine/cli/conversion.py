"""Converts between the numbers in a user's file and those that a model stores."""

from collections.abc import Callable, Sequence

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo
from micro_engine.runners.values import real_span

Note = Callable[[str], None]


def not_finite(kind: str, places: Sequence[int]) -> str:
    """A note on the lines or samples that hold NaN or an infinity."""
    more = f", as do {len(places) - 1:,} more" if len(places) > 1 else ""
    return (
        f"{kind} {places[0]} holds NaN or an infinity{more}; results from there cannot be trusted"
    )


def from_text(values: Array, info: TensorInfo, note: Note) -> Array:
    """Numbers read from text, as integers if the input is an integer one and all are whole."""
    is_float = info.dtype.startswith("float")
    if is_float or not (np.isfinite(values) & (values == values.round())).all():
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
        note(f"pixels are spread over all of {info.dtype}, which is {real_span(info)}; {remedy}")
        # No quantised input is int32, so `evaluate` cannot take these for another model's values.
        return pixels.astype(np.int32) + np.iinfo(info.dtype).min
    note(f"pixels are taken as the real values 0 to 255; {remedy}")
    return pixels.astype(np.float32) if info.scale else pixels
