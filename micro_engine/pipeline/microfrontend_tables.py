"""The tables of TFLite Micro's microfrontend, which works them out in float32 when it starts.

Each operation here is rounded to float32 as it is there. Nothing depends on this machine's float32
functions: cosines and powers are worked out in float64 and then rounded.
"""

import math

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array
from micro_engine.ops.microfrontend import GAIN_TABLE_SIZE

WEIGHT_BITS = 12  # the fractional bits of the window and of the filters

_single = np.float32
_LN_2_PARTS = 0.69313812256, 9.0580006145e-06
_LOG_SERIES = (
    *(0.66666668653, 0.40000000596, 0.28571429849, 0.22222198546),
    *(0.18183572590, 0.15313838422, 0.14798198640),
)


def hann_window(length: int) -> Array:
    """It is sampled midway between the points at which a periodic one is."""
    phases = _single(2 * math.pi) / _single(length) * (np.arange(length, dtype=_single) + 0.5)
    cosines = np.array([math.cos(phase) for phase in phases.tolist()], _single)
    return _fixed(0.5 - 0.5 * cosines)


def mel_filters(channels: int, lower: float, upper: float, sample_rate: int, bins: int) -> Array:
    """[channels, bins]: triangles that are evenly spaced in mels, from `lower` to `upper` Hz."""
    low, high = _mels(np.array([lower, upper], _single))
    corners = low + (high - low) / _single(channels + 1) * np.arange(channels + 2, dtype=_single)
    bin_hz = _single(sample_rate) / _single(2 * (bins - 1))
    mels = _mels(np.arange(bins, dtype=_single) * bin_hz)
    first = int(_single(1.5) + _single(lower) / bin_hz)
    require(
        mels[-1] > corners[-1] and first < bins,
        f"upper_band_limit is {upper:g}, and must be clearly below half of sample_rate",
    )
    # A bin lies between two corners: on the fall of one triangle, and on the rise of the next.
    used = np.arange(first, max(first, np.searchsorted(mels, corners[-1], "right")))
    require(len(used) and low < corners[1], f"no bin of the FFT is from {lower:g} to {upper:g} Hz")
    above = np.searchsorted(corners[1:], mels[used]) + 1
    fall = (corners[above] - mels[used]) / (corners[above] - corners[above - 1])
    filters = np.zeros((channels + 2, bins), np.int16)
    filters[above - 1, used], filters[above, used] = _fixed(fall), _fixed(1 - fall)
    return filters[1:-1]


def pcan_gains(strength: float, offset: float, gain_bits: int, noise_bits: int) -> Array:
    """The table of `ops.Pcan` for (noise + offset) ^ -strength, with so many fractional bits."""

    def gain(noise: int) -> int:
        base = float(_single(noise) / _single(2**noise_bits) + _single(offset))
        with np.errstate(divide="ignore", over="ignore"):
            power = _single(np.float64(base) ** -float(_single(strength)))
            return int(min(_single(2**gain_bits) * power, _single(32767)) + _single(0.5))

    table = np.zeros(GAIN_TABLE_SIZE, np.int64)
    table[:2] = gain(0), gain(1)
    for octave in range(1, 32):
        start = 1 << octave
        first, middle, last = map(gain, (start, 3 * start // 2, min(2 * start, 0xFFFFFFFF)))
        slope = 4 * (middle - first) - (last - first)
        table[4 * octave - 2 : 4 * octave + 1] = first, slope, last - first - slope
    return table.astype(np.int16)


def _mels(hertz: Array) -> Array:
    return np.asarray(_single(1127) * _log1p(hertz / _single(700)))


def _log1p(x: Array) -> Array:
    """log(1 + x) for x from 0 up, with the roundings of the log1pf that derives from fdlibm.

    That is glibc's, with which models have been trained. Its last bit is not always the nearest,
    and the nearest would change four weights of the usual filter bank.

    1 + x is 2^k (1 + f) with 1 + f near 1, and log(1 + f) is a series in s = f / (2 + f).
    """
    total, is_small = 1 + x, x < _single(0.41421387)
    mantissa, exponent = np.frexp(total)
    k = np.where(is_small, 0, exponent - (mantissa < _single(0.707107)))
    f = np.where(is_small, x, np.ldexp(total, -k) - 1)
    lost = np.where(k == 0, 0, np.where(total < 2, x - (total - 1), 1 - (total - x)) / total)
    s, half_square, series = f / (2 + f), 0.5 * f * f, np.zeros_like(x)
    for coefficient in reversed(_LOG_SERIES):
        series = s * s * (coefficient + series)
    high, low = (k.astype(_single) * part for part in _LN_2_PARTS)
    return np.asarray(high - (half_square - (s * (half_square + series) + (low + lost)) - f))


def _fixed(weights: Array) -> Array:
    return np.asarray(np.floor(weights * (1 << WEIGHT_BITS) + 0.5).astype(np.int16))
