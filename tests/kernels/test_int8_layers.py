"""The chosen kernels of every target against the NumPy reference. One graph holds many layers."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.targets import TARGETS
from tests.support import layers
from tests.support.graphs import Sketch, assert_matches_reference, random_inputs

# Targets with the same kernels are tested once.
FAMILIES = list({t.instruction_sets: t.name for t in reversed(TARGETS.values())}.values())


def check(target, kind, seed, **options):
    rng, sketch = np.random.default_rng([seed, layers.KINDS.index(kind)]), Sketch()
    for temper in layers.TEMPERS * (1 if kind is layers.add else 2):
        kind(sketch, rng, temper)
    graph = sketch.graph()
    ends = [
        [np.full(port.tensor.shape, end, np.int8) for port in graph.inputs] for end in (-128, 127)
    ]
    return assert_matches_reference(
        graph, [random_inputs(rng, graph), *ends], target=target, **options
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", layers.KINDS)
@pytest.mark.parametrize("target", FAMILIES)
def test_the_best_kernels_give_the_reference(target, kind, seed):
    check(target, kind, seed)


@pytest.mark.parametrize("kind", layers.KINDS[:5])
@pytest.mark.parametrize("target", [name for name in FAMILIES if TARGETS[name].core])
def test_the_kernels_for_any_weights_give_the_reference(target, kind):
    check(target, kind, 100, updatable=True)


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc"])
def test_windows_may_reach_far_beyond_the_image(target):
    rng, sketch = np.random.default_rng(0), Sketch()
    for shape, filters, window in [
        ((1, 4, 6, 128), (128, 3, 3, 1), {"padding": ((1, 1), (1, 40))}),
        ((1, 1, 2, 4096), (2, 1, 1, 4096), {"strides": (1, 1 << 20)}),
        ((1, 1, 2, 4096), (4096, 1, 1, 1), {"strides": (1, 1 << 20)}),
    ]:
        x = layers.source(rng, shape)
        layers.add_product(sketch, rng, ops.Conv2D, x, filters, "rectified", **window)
    assert_matches_reference(sketch.graph(), target=target)
