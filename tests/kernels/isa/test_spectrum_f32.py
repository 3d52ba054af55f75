"""The float kernels of an audio front end, at sizes and values that `families` lacks."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import trace
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, force
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    random_inputs,
    variable,
)

M55 = TARGETS["cortex-m55"]  # it has the FPU's microkernels too


def transforms(*sizes):
    sketch = Sketch()
    for length, samples in sizes:
        sketch.add(ops.RealFft(length), variable((2, samples), "float32"))
    return sketch.graph()


def tuned(graph, values):
    found = (each for node in graph.nodes for each in force(node, values, M55))
    return [each for each in found if any(need.assembly for need in each.step.kernel.needs)]


def test_long_transforms_whose_legs_need_several_pointers_give_the_reference():
    sizes = (400, 400), (480, 333), (512, 400), (640, 640), (2048, 2047), (16384, 16384)
    graph = transforms(*sizes, (882, 882), (1000, 1000))
    found = tuned(graph, trace(graph, random_inputs(np.random.default_rng(0), graph)))
    assert len(found) == 2 * len(sizes) + 2  # Helium lacks radix 7, and wants a multiple of 16
    with Bench(M55, found) as bench:
        for forced in found:
            bench.check(forced)


def test_plain_c_takes_every_length_and_its_inverse():
    sketch = Sketch()
    for length in (1, 2, 6, 97, 242, 441, 512):
        sketch.add(ops.RealFft(length), variable((2, length), "float32"))
        sketch.add(ops.RealFft(length, inverse=True), variable((2, length // 2 + 1, 2), "float32"))
    assert_matches_reference(sketch.graph())


def test_a_logarithm_is_within_two_units_in_the_last_place():
    """Over every exponent and closely around 1, with each special value in each lane."""
    rng, specials = (
        np.random.default_rng(0),
        [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, -1, -1e-40],
    )
    edges = [1, 1e-45, 1.1754942e-38, 1.17549435e-38, 3.4028235e38, 0.70710677, 1.4142135]
    ordinary = (
        rng.integers(1, 0x7F800000, 3000, np.int32).view(np.float32),
        rng.uniform(0.5, 2, 3000),
    )
    x = np.concatenate([*ordinary, *([each, 2, 3, 4, 5] * 4 for each in specials + edges), [7]])
    x, sketch = x.astype(np.float32), Sketch()
    sketch.add(ops.Unary("log"), variable(x.shape, "float32"))
    with np.errstate(all="ignore"):
        right = np.log(x.astype(np.float64))
    found = tuned(graph := sketch.graph(), trace(graph, [x]))
    assert len(found) == 2

    def compare(given, *_):
        is_finite = np.isfinite(right)
        np.testing.assert_array_equal(given[~is_finite], right[~is_finite])
        errors = np.abs(given[is_finite] - right[is_finite])
        assert (errors <= 2 * np.spacing(np.abs(right[is_finite]).astype(np.float32))).all()

    with Bench(M55, found) as bench, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tests.support.forcing.assert_same", compare)
        for forced in found:
            bench.check(forced)
