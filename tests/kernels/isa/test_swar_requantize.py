"""The one-multiplication estimate against TFLite Micro's arithmetic, on both sides of each step."""

import numpy as np
import pytest

from micro_engine.kernels.isa.swar.requantize import constants
from micro_engine.kernels.layers.requantization import Requantization


def filters(mantissas, shifts, zero_point, bias=0, products=60_000):
    """Accumulators reach almost 2^30 either way."""
    weights = np.broadcast_to(np.int64(127), (len(mantissas), products))
    bias = np.full(len(mantissas), bias)
    return Requantization(
        weights, bias, np.array(mantissas), np.array(shifts), zero_point, -128, 127
    )


def estimate(requant, values):
    """What the loops store, and where they do so without the exact subroutine."""
    start, slope, span, _, _, margin = (column[:, None] % 2**32 for column in constants(requant).T)
    raised = (values + start) % 2**32
    beyond = raised > span
    product = np.where(beyond, 0, raised) * slope
    stored = np.where(beyond, np.where(raised >> 31, -128, 127), (product >> 24) - 128)
    return stored, beyond | ((product << 8) % 2**32 >= margin)


@pytest.mark.parametrize("zero_point", [-128, -127, -3, 0, 127])
def test_a_trusted_estimate_is_exact(zero_point):
    rng = np.random.default_rng(0)
    shifts = np.repeat(np.arange(-31, 3), 6)
    mantissas = rng.integers(2**30, 2**31, len(shifts))
    mantissas[0::6], mantissas[1::6] = 2**30, 2**31 - 1
    requant = filters(mantissas, shifts, zero_point)
    halves = np.arange(-131, 131) - zero_point + 0.5
    offsets = np.outer(2.0 ** (shifts - 1), [-1, 0, 1])  # the first rounding moves each step
    steps = (halves[:, None] + offsets[:, None]).reshape(len(shifts), -1)
    near = (steps / np.ldexp(mantissas, shifts - 31)[:, None])[..., None] + np.arange(-2, 3)
    least, greatest = (extreme[:, None] for extreme in requant.extremes)
    values = np.clip(near.reshape(len(shifts), -1), least, greatest).astype(np.int64)
    stored, trusted = estimate(requant, values)
    assert trusted.any()
    np.testing.assert_array_equal(stored[trusted], requant.result(values)[trusted])


@pytest.mark.parametrize("bias", [2**31 - 100, -(2**31) + 16256 + 50])
def test_no_estimate_is_trusted_where_the_reference_wraps(bias):
    requant = filters([2**31 - 1], [0], -100, bias, products=1)
    assert not estimate(requant, np.arange(-16256, 16130)[None])[1].any()


def test_at_usual_scales_few_outputs_need_the_exact_path():
    requant = filters([1_500_000_001] * 4, [-7, -8, -9, -10], -128)
    values = np.random.default_rng(0).random((4, 10_000)) * 255 * 2.0 ** -requant.shift[:, None]
    assert (estimate(requant, values.astype(np.int64))[1].mean(1) > 0.97).all()
