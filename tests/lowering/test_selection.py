import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable
from tests.support.layers import add_product, source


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


def pointwise_layers(*pixels):
    """Layers of 8 KiB of light weights, which the 3x4 GEMM can multiply once they are widened."""
    rng, sketch = np.random.default_rng(0), Sketch()
    for count in pixels:
        values = rng.integers(-40, 41, (128, 1, 1, 64), np.int8)
        weights = Tensor.constant("weights", values, Quantization.per_tensor(0.002))
        sketch.add(ops.Conv2D(), source(rng, (1, 1, count, 64)), weights, scale=0.05)
    return sketch.graph()


def test_weights_are_widened_in_scratch_and_not_in_flash():
    model = me.compile(pointwise_layers(600, 300), target="cortex-m4")
    assert all("3x4" in name for name in kernel_names(model))
    assert len(model.image) < 2 * 8192 * 1.5


@pytest.mark.parametrize(("target", "is_staged"), [("cortex-m4", True), ("cortex-m7", False)])
def test_weights_are_copied_to_scratch_only_where_flash_has_wait_states(target, is_staged):
    sketch, rng = Sketch(), np.random.default_rng(0)
    add_product(sketch, rng, ops.Conv2D, source(rng, (1, 20, 5, 64)), (64, 3, 3, 1), "rectified")
    (step,) = me.compile(sketch.graph(), target=target)._program.steps
    assert any(need.name.startswith("stage_") for need in step.kernel.needs) == is_staged


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55"])
def test_steps_with_their_own_scales_share_packed_weights_beyond_a_limit(target):
    graph = unrolled(24)
    model = assert_matches_reference(graph, target=target)
    assert all("shared" in name for name in kernel_names(model))
    assert len(model.image) < 8 * graph.nodes[0].inputs[1].type.bytes


@pytest.mark.parametrize(("turns", "tuned"), [(8, True), (10, False)])
def test_shared_weights_are_otherwise_repeated_up_to_that_limit(turns, tuned):
    names = kernel_names(me.compile(unrolled(turns), target="portable"))
    assert [name.endswith("_c") for name in names] == [tuned] * turns


def test_an_updatable_choice_does_not_depend_on_whether_equal_biases_are_one_tensor():
    def kernels(merged):
        sketch, x = Sketch(), variable((1, 4), "float32")
        shared = Tensor.constant("bias", np.zeros(4096, np.float32))
        for _ in range(4):
            weights = Tensor.constant("weights", np.ones((4096, 4), np.float32))
            bias = shared if merged else Tensor.constant("bias", shared.value.copy())
            sketch.add(ops.FullyConnected(), x, weights, bias)
        return kernel_names(me.compile(sketch.graph(), target="cortex-m4", updatable=True))

    assert kernels(merged=True) == kernels(merged=False)
    assert all("_vfp" in name for name in kernels(merged=True))
