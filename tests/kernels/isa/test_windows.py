"""Pools, and convolutions of int16 or on planes, at the edges of their validity conditions."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.forcing import check_candidates
from tests.support.graphs import Sketch, variable
from tests.support.layers import add_product, source


def only(op, x, *constants, **quantization):
    sketch = Sketch()
    sketch.add(op, x, *constants, **quantization)
    return sketch.graph()


@pytest.mark.parametrize(
    ("target", "dtype", "size", "kernel", "is_offered"),
    [
        ("cortex-m4", "int8", (16, 16), "_dsp", True),
        ("cortex-m55", "int16", (1, 127), "_helium", True),
        ("cortex-m55", "int16", (1, 128), "_helium", False),
    ],
)
def test_averages_of_every_count_of_taps_round_halves_away(target, dtype, size, kernel, is_offered):
    """With so much padding, the windows hold every count of taps. Values at the ends of the range,
    where a reciprocal is least exact, differ by one so that the sums fall around each half."""
    x, rng = variable((1, *size, 8), dtype, 0.1), np.random.default_rng(0)
    graph = only(ops.AveragePool2D(size, (1, 1), tuple((each - 1, 0) for each in size)), x)
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max - 1] * 4
    samples = [(ends + rng.integers(0, 2, x.shape)).astype(dtype) for _ in range(3)]
    assert check_candidates(graph, kernel, samples, target) == is_offered


@pytest.mark.parametrize(
    ("target", "kernel", "taps", "is_offered"),
    [
        *(("cortex-m4", "p_dsp", taps, taps < 128) for taps in (127, 128)),
        *(("cortex-m55", "_helium", taps, taps < 128) for taps in (127, 128)),
        *(("cortex-m3", "_c", taps, True) for taps in (127, 128, 300)),
    ],
)
def test_int16_sums_stay_in_32_bits_only_where_they_fit(target, kernel, taps, is_offered):
    """512 products of -32768 and -128 are 2^31."""
    x = variable((1, taps, 7, 1), "int16", 1.0)
    lowest = np.full((4, taps, 4, 1), -128, np.int8)
    weights = Tensor.constant("weights", lowest, Quantization.per_tensor(2.0**-18))
    graph = only(ops.Conv2D(), x, weights, scale=1.0)
    samples = [np.full(x.shape, end, np.int16) for end in (-32768, 32767)]
    assert check_candidates(graph, kernel, samples, target) == is_offered


@pytest.mark.parametrize(
    ("strides", "dilations", "is_offered"),
    [((2, 1), (1, 2), True), ((1, 2), (1, 2), False), ((2, 1), (2, 1), False)],
)
def test_planes_take_a_stride_or_a_dilation_along_each_axis(strides, dilations, is_offered):
    sketch, rng = Sketch(), np.random.default_rng(0)
    x, window = source(rng, (1, 6, 12, 1)), {"strides": strides, "dilations": dilations}
    add_product(sketch, rng, ops.Conv2D, x, (2, 2, 3, 1), "wild", padding="same", **window)
    samples = [rng.integers(-128, 128, x.shape, np.int8)]
    assert check_candidates(sketch.graph(), "p_dsp", samples) == is_offered
