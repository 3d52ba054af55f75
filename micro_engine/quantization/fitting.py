"""Int8 ranges with the least squared error, for where a few outliers would set the scale.

A narrower range saturates some values, and rounds all the others more finely.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from micro_engine.graph import Array, Tensor
from micro_engine.quantization.calibration import Calibration, Seen
from micro_engine.quantization.element_types import Range
from micro_engine.quantization.ranges import sample_peaks, tail_length

# A value's bin is its sign, its exponent and the first four bits of its mantissa. So the bins are
# 3 to 6% wide, however far an outlier lies from the rest.
_DROPPED_BITS = 19
_BINS = 1 << 32 - _DROPPED_BITS
_CENTRES = (np.arange(_BINS, dtype=np.uint32) * 2 + 1 << _DROPPED_BITS - 1).view(np.float32)

_SHARES = 2 ** np.linspace(-6, 1, 7 * 16 + 1)  # of the extreme seen: the limits that are tried


def fitted_ranges(calibration: Calibration, needed: Mapping[Tensor, Range]) -> dict[Tensor, Range]:
    """`needed` has the ranges from the least to the greatest value that matters."""
    seen = {t: each for t, each in calibration.statistics.items() if 0 < each.range.peak < 1e18}
    histograms: dict[Tensor, Array] = defaultdict(lambda: np.zeros(_BINS, np.int64))
    for tensor, values in calibration.values("Fitting ranges"):
        if tensor in seen:
            bins = values.ravel().view(np.uint32) >> _DROPPED_BITS
            histograms[tensor] += np.bincount(bins, minlength=_BINS)
    return {t: _fit(histogram, seen[t], needed[t]) for t, histogram in histograms.items()}


def _fit(histogram: Array, seen: Seen, needed: Range) -> Range:
    values = np.clip(_CENTRES[histogram > 0].astype(np.float64), needed.low, needed.high)
    counts, (troughs, peaks) = histogram[histogram > 0], sample_peaks(seen, needed)
    below, saturating_below = _side(-values, counts, troughs)
    above, saturating_above = _side(values, counts, peaks)
    # Zero is stored exactly, so the values that a ReLU has cut off have no error.
    rounding = counts[np.abs(values) > 1e-37].sum() * ((below[:, None] + above) / 255) ** 2 / 12
    errors = rounding + saturating_below[:, None] + saturating_above
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(-float(below[low]), float(above[high]))


def _side(values: Array, counts: Array, peaks: Array) -> tuple[Array, Array]:
    """Upper limits to try, and the squared error of saturating at each. `peaks` has each sample's
    greatest value."""
    peak = max(float(peaks.max()), 0)
    limits = peak * _SHARES
    errors = np.maximum(values - limits[:, None], 0) ** 2 @ counts
    if tail := tail_length(peaks):  # as many samples again would have one value beyond the peak
        short = peak - limits
        beyond = 2 * tail**2 * np.exp(np.minimum(short, 0) / tail)
        errors += np.where(short > 0, (short + tail) ** 2 + tail**2, beyond)
    return limits, errors
