"""The float kernels of the FPU and of Helium against the NumPy reference."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, trace
from micro_engine.kernels import candidates
from micro_engine.targets import TARGETS
from tests.support import layers
from tests.support.forcing import Bench, force
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    kernel_names,
    random_inputs,
    variable,
)
from tests.support.networks import network
from tests.support.vectors import as_float, float_layers

UNITS = {"cortex-m4": "_vfp", "cortex-m55": "_helium_float"}


def weights(*shape, dtype=np.float32):
    return Tensor.constant("weights", np.random.default_rng(0).normal(size=shape).astype(dtype))


def one_of_each(channels, activation, finite=False):
    sketch, x = Sketch(), variable((1, 5, 7, channels), "float32")
    same = {"padding": "same", "activation": activation, "finite": finite}
    for shape in ((channels, 3, 3, channels), (channels, 1, 1, channels), (channels, 3, 3, 1)):
        sketch.add(ops.Conv2D(**same), x, weights(*shape))
    sketch.add(ops.FullyConnected(activation, finite=finite), x, weights(channels, x.type.size))
    sketch.add(ops.Add(activation, finite), x, x)
    sketch.add(ops.Add(activation, finite), weights(7, channels), x)
    for kind in (ops.MaxPool2D, ops.AveragePool2D):
        sketch.add(kind((3, 3), (1, 1), **same), x)
    return sketch.graph()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", UNITS)
def test_random_layers_give_the_reference(target, seed):
    assert_matches_reference(float_layers(layers.KINDS * 3, seed), target=target)


@pytest.mark.parametrize("target", UNITS)
def test_a_network_gives_the_reference_through_ring_buffers(target):
    graph = as_float(network(4), np.random.default_rng(0))
    model = assert_matches_reference(graph, target=target, optimize="ram")
    assert any(place.buffer.is_ring for place in model._program.places.values())


@pytest.mark.parametrize("target", UNITS)
def test_every_kind_of_layer_is_tuned_and_treats_what_is_no_number_as_the_reference_does(target):
    graph = one_of_each(11, "relu6")
    (x,) = random_inputs(np.random.default_rng(0), graph)
    odd = x.copy()
    odd[0, 0, 0, :3], odd[0, 4, 6, -1] = (np.nan, np.inf, -np.nan), -np.inf
    with np.errstate(invalid="ignore"):
        model = assert_matches_reference(graph, [[x], [odd]], target=target)
    assert [UNITS[target] in name for name in kernel_names(model)] == [True] * 8


@pytest.mark.parametrize("target", UNITS)
def test_every_candidate_clamps_to_the_finite_floats(target):
    found = []
    for activation in ("none", "relu"):
        graph = one_of_each(11, activation, finite=True)
        (x,) = random_inputs(np.random.default_rng(0), graph)
        x[0, 0, 0, 0], x[0, 4, 6, -1], x[0, 4, 0, 5] = np.inf, -np.inf, -np.nan
        alone = x.copy()  # a dense layer reads all three at once, and gives nothing but NaN
        alone[0, 4] = 1
        for values in (trace(graph, [x]), trace(graph, [alone])):
            found += [each for node in graph.nodes for each in force(node, values, TARGETS[target])]
    with Bench(TARGETS[target], found) as bench:
        for forced in found:
            bench.check(forced)


def test_the_fpu_takes_layers_too_narrow_for_a_vector():
    model = assert_matches_reference(one_of_each(3, "none"), target="cortex-m55")
    assert sum("_vfp" in name for name in kernel_names(model)) == 6


@pytest.mark.parametrize("target", UNITS)
def test_quantized_int16_weights_are_declined(target):
    sketch, x = Sketch(), variable((1, 8), "float32")
    whole = Tensor.constant("weights", np.ones((8, 8), np.int16), Quantization.per_tensor(0.5))
    sketch.add(ops.FullyConnected(), x, whole)  # these are no bfloat16
    kernels = [each.kernel for each in candidates(sketch.draft.nodes[0], TARGETS[target])]
    assert not any(need.assembly for kernel in kernels for need in kernel.needs)


@pytest.mark.parametrize(("extreme", "is_tuned"), [(65504, True), (np.inf, False)])
def test_plain_c_takes_float16_weights_only_if_they_are_finite(extreme, is_tuned):
    weights = np.diag(np.float16([-extreme, extreme, 6e-8, -6e-5, *range(-6, 6)]))
    sketch, x = Sketch(), variable((1, 16), "float32")
    sketch.add(ops.FullyConnected(), x, Tensor.constant("weights", weights))
    model = me.compile(sketch.graph(), target="host")
    with me.Engine(model) as engine:
        engine.fill_input_buffer(0, np.ones((1, 16), np.float32))
        engine.run()
        np.testing.assert_array_equal(engine.get_output_data(0)[0], weights.diagonal())
    assert ("1x16" in kernel_names(model)[0]) == is_tuned
