"""Windows, mel filters and cosine transforms, in float64."""

from collections.abc import Sequence

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array

# A window is a sum of cosines with these weights, of 0, 1 and 2 periods.
_COSINE_SUMS = {
    "boxcar": (1.0,),
    "hann": (0.5, -0.5),
    "hamming": (0.54, -0.46),
    "blackman": (0.42, -0.5, 0.08),
}
_LARGEST_WEIGHT = 1e6  # of a window that is given as numbers
# Slaney's mel scale is linear up to the knee, and then takes 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def window(key: str, kind: str | Sequence[float] | None, length: int, is_periodic: bool) -> Array:
    """`kind` is a name, with or without "_window", or else the weights. None is a boxcar.

    A periodic window is a symmetric one of one more sample, without its last.
    """
    if kind is not None and not isinstance(kind, str):
        require(len(kind) == length, f"{key} has {len(kind)} weights, for a window of {length}")
        require(
            all(abs(each) <= _LARGEST_WEIGHT for each in kind) and any(kind),
            f"{key} must have weights within {_LARGEST_WEIGHT:g} of 0, and not only zeros",
        )
        return np.array(kind, np.float64)
    if length == 1 or kind in (None, "none"):
        return np.ones(length)
    name, places = str(kind).removesuffix("_window"), np.arange(length) / (length - 1 + is_periodic)
    if name == "bartlett":
        return np.asarray(1 - np.abs(2 * places - 1))
    weights = _COSINE_SUMS[name]
    return np.asarray(np.cos(2 * np.pi * np.outer(places, range(len(weights)))) @ weights)


def to_mels(hertz: Array, is_htk: bool) -> Array:
    """On HTK's scale they lack a constant factor, which no filter depends on."""
    if is_htk:
        return np.asarray(np.log1p(hertz / 700))
    above = _KNEE_MELS + np.log(np.maximum(hertz, _KNEE_HERTZ) / _KNEE_HERTZ) / _LOG_STEP
    return np.asarray(np.where(hertz < _KNEE_HERTZ, hertz * _KNEE_MELS / _KNEE_HERTZ, above))


def _to_hertz(mels: Array, is_htk: bool) -> Array:
    if is_htk:
        return np.asarray(700 * np.expm1(mels))
    above = _KNEE_HERTZ * np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    return np.asarray(np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above))


def mel_edges(limits: tuple[float, float], bands: int, is_htk: bool) -> Array:
    """In mels. Band b rises from edge b to edge b + 1, and falls to edge b + 2."""
    low, high = to_mels(np.array(limits, np.float64), is_htk)
    return np.linspace(low, high, bands + 2)


def triangles(places: Array, edges: Array) -> Array:
    """[bands, places]: the height at each place of the bands between these edges."""
    bands = range(len(edges) - 2)
    return np.stack([np.interp(places, edges[band : band + 3], [0, 1, 0]) for band in bands])


def mel_filters(
    hertz: Array, limits: tuple[float, float], bands: int, is_htk: bool, has_unit_area: bool
) -> Array:
    """Triangles whose sides are straight in hertz, for bins of these frequencies."""
    edges = _to_hertz(mel_edges(limits, bands, is_htk), is_htk)
    heights = 2 / (edges[2:] - edges[:-2]) if has_unit_area else np.ones(bands)
    return np.asarray(triangles(hertz, edges) * heights[:, None])


def cosine_transform(kind: int, outputs: int, inputs: int, is_orthonormal: bool) -> Array:
    """[outputs, inputs]: the first rows of the DCT of type 1, 2 or 3, scaled as SciPy's is."""
    k, n = np.ogrid[:outputs, :inputs]
    half_period = inputs - (kind == 1)
    matrix = 2 * np.cos(np.pi / half_period * (k + (kind == 3) / 2) * (n + (kind == 2) / 2))
    # The ends about which a type mirrors its input or its output count only once in a period.
    input_ends = (n == 0) & (kind != 2) | (n == inputs - 1) & (kind == 1)
    output_ends = (k == 0) & (kind != 3) | (k == inputs - 1) & (kind == 1)
    if is_orthonormal:
        return np.asarray(matrix / np.sqrt(2 * half_period * (1 + input_ends) * (1 + output_ends)))
    return np.asarray(matrix / (1 + input_ends))
