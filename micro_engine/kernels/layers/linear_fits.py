"""Finds linear formulas that give exactly the bits of an int8 ADD, SUB or PReLU.

These operators have so few inputs that all can be tried. The slopes are sought near their real
values, and each input then bounds the intercept from both sides. A formula is returned only if
some intercept is within every bound, so finding it is also the proof that it is exact.
"""

from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.elementwise import Binary, ChannelPrelu
from micro_engine.ops.lookup import EVERY_INT8

PRELU_SHIFT = 20  # leaves room for outputs up to 16 times beyond int8, before they saturate

_INPUTS = EVERY_INT8.astype(np.int64)
_FAR = 1 << 60
_PLANE_NUDGES = np.arange(-32, 33)
_LINE_NUDGES = 0, 1, -1, 2, -2


class Plane(NamedTuple):
    """An ADD or a SUB, before it is clamped:

        ((a * a_slope >> extra_bits) + (b * b_slope >> extra_bits) + intercept) >> shift

    The sum fits an int32, and so does each slope.
    """

    a_slope: int
    b_slope: int
    intercept: int
    shift: int


class PreluLines(NamedTuple):
    """A PReLU, before it is clamped: (x * slope + intercept) >> PRELU_SHIFT, on the line of its
    channel where x is below `zero_point`, and elsewhere on one line for all channels."""

    zero_point: int
    slope: int
    intercept: int
    channel_slopes: Array
    channel_intercepts: Array


def fit_plane(layer: Binary, most_shift: int, extra_bits: int = 0) -> Plane | None:
    """The plane with the largest shift, up to `most_shift`, at which nothing overflows."""
    types, output = [tensor.type for tensor in layer.operands], layer.output
    ratios = np.array([each.scale for each in types]) * layer.signs / output.scale
    ends = ratios[:, None] * [[-128 - each.zero_point, 127 - each.zero_point] for each in types]
    corners = np.add.outer(*ends) + output.zero_point
    largest = max(np.abs(corners).max() + 2, np.abs(ratios).max() * 1.001 * (1 << extra_bits))
    shift = min(31 - int(np.frexp(largest)[1]), most_shift)
    if shift < 1:
        return None
    floors, ceilings = _bounds(layer.every_result, layer.bounds, shift)

    # Every pair of nudged slopes is a candidate, the nearest first. The two inputs that refute one
    # candidate refute most others too, so few have to be tried on all 65,536.
    nudges = np.stack(np.meshgrid(_PLANE_NUDGES, _PLANE_NUDGES), -1).reshape(-1, 2)
    nudges = nudges[np.abs(nudges).sum(1).argsort(kind="stable")] << extra_bits // 2
    slopes = np.rint(np.ldexp(ratios, shift + extra_bits)).astype(np.int64) + nudges
    lowest, highest = np.full(len(slopes), -_FAR), np.full(len(slopes), _FAR)
    while (remaining := np.flatnonzero(lowest <= highest)).size:
        a_slope, b_slope = slopes[remaining[0]].tolist()
        sums = np.add.outer(_INPUTS * a_slope >> extra_bits, _INPUTS * b_slope >> extra_bits)
        below, above = floors - sums, ceilings - sums
        if (intercept := int(below.max())) <= above.min():
            is_small = max(abs(a_slope), abs(b_slope), abs(intercept) + (1 << shift)) < 1 << 31
            return Plane(a_slope, b_slope, intercept, shift) if is_small else None
        for worst in (below.argmax(), above.argmin()):
            pair = np.unravel_index(worst, sums.shape)
            at_pair = (slopes * _INPUTS[list(pair)] >> extra_bits).sum(1)
            lowest = np.maximum(lowest, floors[pair] - at_pair)
            highest = np.minimum(highest, ceilings[pair] - at_pair)
    return None


def fit_prelu(layer: ChannelPrelu) -> PreluLines | None:
    """On each side of the zero point, the reference's two roundings amount to one floor of a
    line. So this fails only where a result is too far beyond int8 for `PRELU_SHIFT`."""
    source, alpha, results = layer.input, layer.node.inputs[1], layer.every_result
    ratio, is_negative = source.scale / layer.output.scale, source.zero_point > _INPUTS
    alphas = (alpha.value.ravel().astype(int) - alpha.type.zero_point) * alpha.type.scale
    positive = _fit_lines(np.array([ratio]), results[:1], ~is_negative, layer.bounds)
    negative = _fit_lines(ratio * alphas, results, is_negative, layer.bounds)
    if positive is None or negative is None:
        return None
    return PreluLines(source.zero_point, *positive.ravel().tolist(), *negative)


def _fit_lines(ratios: Array, results: Array, side: Array, clamp: tuple[int, int]) -> Array | None:
    """[2, lines]: the slope and the intercept for each row of `results`, on the inputs of `side`.
    Both may be wrapped to 32 bits, since the value of a line fits."""
    lines, is_found = np.zeros((2, len(ratios)), np.int64), np.zeros(len(ratios), bool)
    if not side.any():
        return lines
    floors, ceilings = _bounds(results[:, side], clamp, PRELU_SHIFT)
    nearest = np.rint(np.ldexp(ratios, PRELU_SHIFT).clip(-(1 << 31), 1 << 31)).astype(np.int64)
    for nudge in _LINE_NUDGES:
        products = (nearest + nudge)[:, None] * _INPUTS[side]
        intercepts = (floors - products).max(1)
        is_new = (intercepts <= (ceilings - products).min(1)) & ~is_found
        lines[:, is_new] = nearest[is_new] + nudge, intercepts[is_new]
        if (is_found := is_found | is_new).all():
            return lines
    return None


def _bounds(results: Array, clamp: tuple[int, int], shift: int) -> tuple[Array, Array]:
    """The least and the greatest int32 that gives each result, once it is shifted and clamped."""
    (low, high), steps = clamp, results.astype(np.int64)
    least = (1 << shift) - (1 << 31)  # leaves room to take a half off, for a shift that rounds
    floors = np.where(steps == low, least, steps << shift)
    ceilings = np.where(steps == high, 1 << 31, steps + 1 << shift) - 1
    return floors.clip(least), ceilings.clip(max=(1 << 31) - 1)
