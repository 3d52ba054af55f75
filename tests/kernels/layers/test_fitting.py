from dataclasses import replace

import numpy as np
import pytest

from micro_engine.kernels.layers import fitting
from micro_engine.kernels.layers.requantization import Requantization


def layer(seed, zero_point=-128):
    """Two products a filter, so that every possible sum can be tried."""
    rng = np.random.default_rng(seed)
    mantissa, shift = rng.integers(1 << 30, 1 << 31, 8), rng.integers(-8, -5, 8)
    weights, bias = rng.integers(-127, 128, (8, 2)), rng.integers(-3000, 20000, 8)
    return Requantization(weights, bias, mantissa, shift, zero_point, -128, 127)


@pytest.mark.parametrize("seed", range(4))
def test_a_line_gives_the_reference_for_every_possible_sum(seed):
    requant, near = layer(seed), np.arange(-4, 4) << 20
    line = fitting.fit(requant, 4, near)
    least, greatest = (end[:, None] for end in requant.extremes)
    every = np.clip(np.arange(least.min(), greatest.max() + 1), least, greatest)
    np.testing.assert_array_equal(np.clip(line.at(every) >> 4, -128, 127), requant.result(every))
    assert ((line.start - near) // fitting.START_RANGE == 0).all()


def test_no_line_rounds_negative_halves_away_from_zero():
    assert fitting.fit(replace(layer(0, zero_point=0), bias=np.zeros(8, int)), 4) is None


def test_a_sum_that_can_wrap_is_not_fitted():
    assert fitting.fit(replace(layer(0), bias=np.full(8, 2**31 - 5)), 4) is None


def test_a_line_that_the_search_gets_wrong_is_not_used(monkeypatch):
    search = fitting._split_intercept

    def one_off(*arguments):
        line = search(*arguments)
        return line._replace(start=line.start + (np.arange(8) == 3))

    monkeypatch.setattr(fitting, "_split_intercept", one_off)
    assert fitting.fit(layer(0), 4) is None
