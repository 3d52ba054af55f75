import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Emitter, Quantization, Tensor
from micro_engine.ops.composite import transposed_convolution
from micro_engine.passes.idle_taps import crop_idle_taps
from tests.passes.test_dead_channels import assert_equivalent, convolve
from tests.support.graphs import Sketch, assert_matches_reference, variable
from tests.support.layers import pick


def windows(graph):
    return [n.inputs[1].shape[1:3] for n in graph.nodes if isinstance(n.op, ops.Conv2D)]


def transposed(size, depth, filters):
    sketch, rng = Sketch(), np.random.default_rng(0)
    scales = Quantization(tuple(rng.uniform(0.001, 0.002, filters)), (0,) * filters, 0)
    weights = rng.integers(-127, 128, (filters, size, size, depth), np.int8)
    transposed_convolution(
        Emitter(sketch.draft, "up"),
        variable((1, 3, 4, depth), scale=0.1, zero_point=-7),
        Tensor.constant("weights", weights, scales),
        Tensor.constant("bias", rng.integers(-999, 999, filters, np.int32)),
        strides=(2, 2),
        before=(0, 0),
        size=(6, 8),
        quantization=Quantization.per_tensor(0.1, 3),
    )
    return sketch.graph()


def test_each_phase_of_a_transposed_convolution_keeps_only_its_own_taps():
    graph = transposed(3, 32, 16)
    assert windows(crop_idle_taps(graph)) == [(2, 2), (2, 1), (1, 2), (1, 1)]
    assert_equivalent(graph, crop_idle_taps(graph))
    assert_matches_reference(graph, target="cortex-m4")


@pytest.mark.parametrize(("size", "depth", "filters"), [(4, 32, 16), (2, 32, 16), (3, 2, 2)])
def test_a_layer_that_would_gain_little_stays(size, depth, filters):
    graph = transposed(size, depth, filters)
    assert crop_idle_taps(graph) is graph


def test_taps_that_see_only_padding_go():
    sketch, weights = Sketch(), np.ones((8, 3, 3, 16))
    convolve(sketch, variable((1, 1, 9, 16), scale=0.1), weights, np.zeros(8), padding="same")
    assert windows(crop_idle_taps(sketch.graph())) == [(1, 3)]


def test_any_zeros_with_any_geometry_give_the_same_integers():
    rng, changed = np.random.default_rng(0), 0
    for _ in range(150):
        size, parts = rng.integers(1, 5, 2), pick(rng, 1, 2, 3)
        weights = rng.integers(-9, 9, (parts, 16, *size, 16))
        for part in weights:
            part[:, rng.random(size[0]) < 0.5] = part[:, :, rng.random(size[1]) < 0.5] = 0
        strides, dilations = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(2))
        spans = (size - 1) * dilations + 1
        padding = tuple(tuple(rng.integers(0, span + 2, 2).tolist()) for span in spans)
        shape = np.maximum(spans - np.sum(padding, 1), 1) + rng.integers(0, 4, 2)
        sketch, x = Sketch(), variable((1, *shape.tolist(), 16), scale=0.5, zero_point=9)
        window = {"strides": strides, "dilations": dilations, "padding": padding}
        convolve(sketch, x, np.concatenate(weights), rng.integers(0, 999, 16 * parts), **window)
        graph = sketch.graph()
        assert_equivalent(graph, cropped := crop_idle_taps(graph))
        changed += cropped is not graph
    assert changed > 75
