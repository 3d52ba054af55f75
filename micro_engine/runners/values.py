"""A user's arrays as a model stores them. Nothing is silently wrapped, rounded or reshaped."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo


def conform(data: npt.ArrayLike, info: TensorInfo) -> Array:
    """`data` in the input's own type."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise Error("the data is not an array: its rows differ in length") from error
    require(
        array.shape == info.shape,
        f"its shape is {list(info.shape)}, and the data's is {list(array.shape)}",
    )
    kinds = {"f": "fiub", "i": "iub", "u": "iub", "b": "b"}[np.dtype(info.dtype).kind]
    hint = f"; quantise it with scale {info.scale:.9g} and zero point {info.zero_point}"
    require(
        array.dtype.kind in kinds,
        f"its type is {info.dtype}, and the data's is {array.dtype}{hint if info.scale else ''}",
    )
    with np.errstate(over="ignore"):
        stored = array.astype(info.dtype)
    fits = np.isinf(stored) == np.isinf(array) if stored.dtype.kind == "f" else stored == array
    require(np.all(fits), f"the data holds values outside the range of {info.dtype}")
    return stored


def needs_quantizing(values: Array, info: TensorInfo, real: bool) -> bool:
    """Whole numbers are stored values, unless the user has said that they are `real`."""
    return bool(info.scale) and values.dtype.kind in ("fiu" if real else "f")


def store(values: Array, info: TensorInfo, real: bool, note: Callable[[str], None]) -> Array:
    """Any number of samples in the input's own type."""
    if needs_quantizing(values, info, real):
        return quantize(values, info, note)
    if info.dtype == "bool" and values.dtype.kind in "iu" and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    return conform(values, replace(info, shape=values.shape))


def quantize(real: Array, info: TensorInfo, note: Callable[[str], None]) -> Array:
    """Quantise as `me_quantize` does: in float32, rounding halves away from zero, saturating."""
    require(not np.isnan(real).any(), "the data holds NaN, which cannot be quantised")
    with np.errstate(over="ignore"):
        steps = (real.astype(np.float32) / np.float32(info.scale)).astype(np.float64)
    unbounded = np.trunc(steps + np.copysign(0.5, steps)) + info.zero_point
    limits = np.iinfo(info.dtype)
    stored: Array = np.clip(unbounded, limits.min, limits.max)
    if saturated := np.count_nonzero(stored != unbounded):
        note(f"{saturated:,} of {real.size:,} values are outside {real_span(info)}, and saturate")
    return stored.astype(info.dtype)


def dequantize(stored: Array, info: TensorInfo) -> Array:
    """Dequantise as `me_dequantize` does. A tensor that is not quantised is returned as it is."""
    if not info.scale:
        return stored
    steps = (stored.astype(np.int64) - info.zero_point).astype(np.float32)
    return np.asarray(steps * np.float32(info.scale))


def real_span(info: TensorInfo) -> str:
    limits = np.iinfo(info.dtype)
    low, high = dequantize(np.array([limits.min, limits.max]), info)
    return f"{low:.4g} to {high:.4g}"
