"""TFLite Micro's fixed-point arithmetic. Values are int32 numbers held in int64 arrays."""

import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from micro_engine.errors import require
from micro_engine.graph import Array

INT32_MAX = (1 << 31) - 1


class Multiplier(NamedTuple):
    """The real number `mantissa * 2 ** (shift - 31)`."""

    mantissa: int
    shift: int

    @classmethod
    def of(cls, real: float) -> "Multiplier":
        require(math.isfinite(real), "its scales are too far apart")
        fraction, shift = math.frexp(real)
        mantissa = math.trunc(fraction * (1 << 31) + math.copysign(0.5, fraction))
        if mantissa == 1 << 31:
            mantissa, shift = 1 << 30, shift + 1
        require(shift <= 30, f"its scales differ by a factor of {real:.3g}")
        return cls(mantissa, shift) if shift >= -31 else cls(0, 0)


def single(real: float) -> float:
    """`real` rounded to float32, which is how model files and kernels hold it."""
    with np.errstate(over="ignore"):
        return float(np.float32(real))


def round_half_away(real: npt.ArrayLike) -> Array:
    """C's `round`. Adding a half first would be wrong just below one half."""
    real = np.asarray(real)
    whole = np.trunc(real)
    return np.asarray(whole + np.sign(real) * (np.abs(real - whole) >= 0.5))


def wrap(value: npt.ArrayLike) -> Array:
    """`value` wrapped to 32 bits, as an int32 that overflows would be."""
    return np.asarray(value).astype(np.int32).astype(np.int64)


def multiply_q31(a: npt.ArrayLike, b: npt.ArrayLike) -> Array:
    """a * b / 2^31, with halves rounded up."""
    return np.asarray(np.minimum((np.multiply(a, b, dtype=np.int64) + (1 << 30)) >> 31, INT32_MAX))


def rounding_shift(value: Array, shift: npt.ArrayLike) -> Array:
    """value / 2^shift, with halves rounded away from zero."""
    half = np.left_shift(1, shift, dtype=np.int64) >> 1
    return np.asarray(np.sign(value) * np.right_shift(np.abs(value) + half, shift))


def saturating_shift(value: Array, shift: int) -> Array:
    """value * 2^shift, limited to an int32."""
    return np.asarray(np.clip(value << shift, -INT32_MAX - 1, INT32_MAX))


def rescale(value: npt.ArrayLike, mantissa: npt.ArrayLike, shift: npt.ArrayLike) -> Array:
    """Multiply by a `Multiplier`. This rounds twice; rounding once gives other bits."""
    raised = wrap(wrap(value) << np.maximum(shift, 0))
    return rounding_shift(multiply_q31(raised, mantissa), np.maximum(np.negative(shift), 0))


def rescale_wide(value: Array, mantissa: npt.ArrayLike, shift: npt.ArrayLike) -> Array:
    """`rescale` for accumulators of up to 48 bits. It uses a 16-bit mantissa, and rounds once."""
    down = np.subtract(15, shift, dtype=np.int64)
    return wrap((value * short_mantissa(mantissa) + (1 << (down - 1))) >> down)


def short_mantissa(mantissa: npt.ArrayLike) -> Array:
    """A Q31 mantissa rounded to Q15."""
    return np.asarray(np.minimum(np.add(mantissa, 1 << 15, dtype=np.int64) >> 16, 0x7FFF))


def leading_zeros(value: Array) -> Array:
    """The number of leading zero bits in a 32-bit value that is not negative."""
    return np.asarray(32 - np.frexp(value)[1].astype(np.int64))
