import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.graphs import Sketch, assert_matches_reference, variable


def unrolled(turns, *, same_scales=False):
    """One 64 x 64 matrix, applied again and again."""
    values = np.random.default_rng(0).integers(-127, 128, (64, 64), np.int8)
    weights = Tensor.constant("weights", values, Quantization.per_tensor(0.0017))
    sketch, x = Sketch(), variable((1, 64), scale=0.1)
    for turn in range(turns):
        x = sketch.add(
            ops.FullyConnected(), x, weights, scale=0.1 if same_scales else 0.1 + turn**2 / 9999
        )
    return sketch.graph()


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_weights_that_many_layers_share_are_stored_once(target):
    assert len(assert_matches_reference(unrolled(24), target=target).image) < 24 * 4096 / 3


@pytest.mark.parametrize("graph", [unrolled(3), unrolled(24, same_scales=True)])
def test_they_keep_tuned_kernels_where_that_costs_little_flash(graph):
    model = assert_matches_reference(graph, target="cortex-m4")
    assert all(any(need.assembly for need in kernel.needs) for kernel in model._program.kernels)
    assert len(model.image) < 4 * 4096
