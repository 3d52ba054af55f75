"""Functions in fixed point, rounded at each step as TFLite Micro rounds them.

Qm.n is a signed number with m integer bits and n fraction bits; Q31 is Q0.31.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from micro_engine.graph import Array
from micro_engine.ops.fixed_point import (
    INT32_MAX,
    leading_zeros,
    multiply_q31,
    round_half_away,
    rounding_shift,
    saturating_shift,
)

# Where TFLite Micro's table of the logistic function is one above the nearest integer.
_LOGISTIC_RAISED = (
    *(4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39),
    *(40, 41, 43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255),
)


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(real * (1 << fraction_bits))


def to_fixed_point(steps: Array, scale: float, integer_bits: int) -> tuple[Array, int]:
    """`steps * scale` with that many integer bits, and the most steps for which that is valid."""
    mantissa, shift, radius = fixed_point_scale(scale, integer_bits)
    return multiply_q31(np.clip(steps, -radius, radius) << shift, mantissa), radius


def fixed_point_scale(scale: float, integer_bits: int) -> tuple[int, int, int]:
    """The mantissa and the left shift by which `to_fixed_point` multiplies, and its most steps."""
    fraction_bits = 31 - integer_bits
    fraction, shift = math.frexp(min(scale * (1 << fraction_bits), INT32_MAX))
    mantissa = int(round_half_away(fraction * (1 << 31)))
    if mantissa == 1 << 31:
        mantissa, shift = 1 << 30, shift + 1
    radius = (((1 << integer_bits) - 1) << fraction_bits) >> shift
    return mantissa, shift, radius


def exp_of_negative(x: Array, integer_bits: int = 5) -> Array:
    """exp(x) in Q31, for x <= 0: a series on [-1/4, 0), times exp of each higher bit."""
    quarter = 1 << (29 - integer_bits)
    part = (x & (quarter - 1)) - quarter
    t = saturating_shift(part, integer_bits) + _fixed(1 / 8)
    t2 = multiply_q31(t, t)
    cubic = rounding_shift(multiply_q31(t2, t2), 2) + multiply_q31(t2, t)
    series = t + rounding_shift(multiply_q31(cubic, _fixed(1 / 3)) + t2, 1)
    result = _fixed(math.exp(-1 / 8)) + multiply_q31(_fixed(math.exp(-1 / 8)), series)
    for exponent in range(-2, integer_bits):
        factor, bit = _fixed(math.exp(-(2.0**exponent))), 31 - integer_bits + exponent
        result = np.where((part - x) >> bit & 1, multiply_q31(result, factor), result)
    return np.where(x == 0, INT32_MAX, result)


def _two_over_one_plus(x: Array) -> Array:
    """2 / (1 + x) in Q2.29, for x in [0, 1) in Q31: three steps of Newton's method."""
    half = (x + INT32_MAX + 1) >> 1
    estimate = _fixed(48 / 17, 29) + multiply_q31(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        error = (1 << 29) - multiply_q31(half, estimate)
        estimate = estimate + saturating_shift(multiply_q31(estimate, error), 2)
    return np.asarray(estimate)


def inverse_of_one_plus(x: Array) -> Array:
    """1 / (1 + x) in Q31, for x in [0, 1)."""
    return saturating_shift(_two_over_one_plus(x), 1)


def reciprocal(x: Array) -> tuple[Array, Array]:
    """For a positive int32, m in Q31 and e such that 1 / x = m / 2^e."""
    zeros = leading_zeros(x)
    return inverse_of_one_plus((x << zeros) - (1 << 31)), 31 - zeros


def logistic(x: Array) -> Array:
    """The logistic function, from Q4.27 to Q31."""
    upper = inverse_of_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.select([x > 0, x < 0], [upper, INT32_MAX - upper], 1 << 30)


def tanh(x: Array) -> Array:
    """tanh(x), from Q4.27 to Q31. It needs exp(-2|x|), and reading x as Q5.26 doubles it."""
    size = saturating_shift(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - (1 << 29), 2)
    return np.asarray(np.sign(x) * size)


def inverse_root(x: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) as a mantissa and a shift, with 0 taken as 1: five steps of Newton's method."""
    pairs = (leading_zeros(np.maximum(x, 2)) - 3) >> 1
    normal = np.maximum(x, 2) << 2 * (pairs + 1) >> 2
    half, estimate = rounding_shift(normal >> 1, 1), np.full_like(x, 1 << 28)
    for _ in range(5):
        cube = saturating_shift(multiply_q31(multiply_q31(estimate, estimate), estimate), 6)
        estimate = saturating_shift(multiply_q31(3 << 27, estimate) - multiply_q31(half, cube), 3)
    mantissa = multiply_q31(estimate, _fixed(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return np.where(x <= 1, INT32_MAX, mantissa), np.minimum(pairs - 11, 0)


def logarithm(x: Array) -> Array:
    """ln(x) for x >= 1, from Q12.19 to Q5.26: a power of sqrt(2), then a rational function."""
    root_half, root4 = _fixed(math.sqrt(0.5)), 2**0.25
    even, odd = leading_zeros(x), leading_zeros(multiply_q31(x, root_half)) - 1
    r = np.minimum(saturating_shift(multiply_q31(x << (even - 1), root_half), 1), x << odd)
    quarters = np.maximum(4 * (12 - even) + 1, 4 * (12 - odd) - 1)
    p, q = (r + _fixed(1 / root4) + 1) >> 1, 2 * (r - _fixed(1 / root4))
    q2 = multiply_q31(q, q)
    above = multiply_q31(q, r) + multiply_q31(multiply_q31(q, q2), _fixed(11 / 240 * root4))
    below = _fixed(2 / root4 - root4) + q + multiply_q31(_fixed(root4 / 20), q2)
    below = multiply_q31(p, below) + multiply_q31(_fixed(root4 / 4), q)
    rest = multiply_q31(rounding_shift(above, 6), inverse_of_one_plus(below))
    return np.asarray(2 * (multiply_q31(quarters << 23, _fixed(math.log(2))) + rest))


@cache
def logistic_table() -> Array:
    """The logistic function of i / 24 in Q0.16, for i up to 255."""
    table = np.round(65536 / (1 + np.exp(-np.arange(256) / 24)))
    table[list(_LOGISTIC_RAISED)] += 1
    return np.asarray(table, np.int64)


def table_steps(scale: float) -> tuple[int, int]:
    """The factor and right shift that scale the input of `logistic_int16` and `tanh_int16`."""
    factor, shift = scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return min(int(factor), 65535), shift


def _on_logistic_table(size: Array, bits: int, beyond: int) -> Array:
    table, index = logistic_table(), np.minimum(size >> bits, 254)
    rise = (size & ((1 << bits) - 1)) * (table[index + 1] - table[index])
    return np.where(size >> bits >= 255, beyond, (table[index] << bits) + rise)


def _to_table_steps(x: Array, scale: float) -> Array:
    factor, shift = table_steps(scale)
    return np.asarray((x * factor + (1 << shift >> 1)) >> shift)


def logistic_int16(x: Array, scale: float) -> Array:
    """The logistic function of an int16 with that scale, in Q15."""
    x = _to_table_steps(x, scale)
    upper = _on_logistic_table(np.abs(x), 9, 0x7FFF << 10)
    return np.asarray((np.where(x >= 0, upper, (1 << 25) - upper - 1) + (1 << 9)) >> 10)


def tanh_int16(x: Array, scale: float) -> Array:
    """tanh of an int16 with that scale, in Q15, computed as 2 logistic(2x) - 1."""
    x = _to_table_steps(x, scale)
    size = _on_logistic_table(np.abs(x), 8, 0xFFFF << 8) - (1 << 23)
    return np.asarray((np.where(x >= 0, size, -size - 1) + (1 << 7)) >> 8)


def sample(
    function: Callable[[Array], Array], scale: float, zero_point: int, output_scale: float
) -> Array:
    """A table of `function` at 513 points across an int16's range, for `interpolate`.

    Each point is moved by half of the interpolation error at the midpoint after it.
    """
    real, ends = np.float32, np.array([-32768, 32767], np.float32)
    (low, high), (least, greatest) = real(scale) * (ends - zero_point), real(output_scale) * ends
    step, gain = (high - low) / 512, 65536 / (greatest - least)
    places = low + np.arange(513, dtype=real) * step
    values, middles, last = (
        np.nan_to_num(function(x).astype(real) * gain, nan=-1e9, posinf=1e9, neginf=-1e9)
        for x in (places, places[:-1] + step / 2, np.array([high]))
    )
    points = round_half_away(values[:-1])
    error = round_half_away((values[1:] + points) / 2) - round_half_away(middles)
    table = np.append(points - round_half_away(error / 2), round_half_away(last))
    return np.asarray(np.clip(table, -32768, 32767).astype(np.int16))


def interpolate(table: Array, x: Array) -> Array:
    """Linear interpolation, at the int16 values `x`, in a table that `sample` made."""
    base, following = (table.astype(np.int64)[(x >> 7) + start] for start in (256, 257))
    return np.asarray(base + (((following - base) * (x & 127) + 64) >> 7))
