"""`--optimize flash`: layers share loops, and only where that saves flash."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Port, Quantization, Tensor
from micro_engine.limits import flash_bytes, ram_bytes
from micro_engine.program import title_of, with_needs
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable
from tests.support.layers import add_product, source
from tests.support.networks import mixed_network, network


def separable():
    """No two layers have the same shape."""
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 6, 5, 8))
    for filters in (12, 20, 16, 24):
        depthwise, pointwise = (x.shape[3], 3, 3, 1), (filters, 1, 1, x.shape[3])
        x = add_product(sketch, rng, ops.Conv2D, x, depthwise, "signed", padding="same")
        x = add_product(sketch, rng, ops.Conv2D, x, pointwise, "rectified")
    return sketch.graph()


def loops(model):
    pieces = with_needs(model._program.kernels)
    return sorted(title_of(each.name) for each in pieces if each.name.startswith(("gem", "dwconv")))


def test_layers_of_all_shapes_share_one_gemm_and_one_depthwise_loop():
    model = assert_matches_reference(separable(), target="cortex-m4", optimize="flash")
    assert loops(model) == ["dwconv_s8_4c_compact_dsp", "gemm_s8_4x2_compact_dsp"]
    weights = [node.inputs[1].type for node in separable().nodes]
    least = sum(each.bytes + 9 * each.shape[0] for each in weights)
    assert sum(step.constant_bytes for step in model._program.steps) <= least + 20 * len(weights)


def test_a_layer_that_takes_most_of_the_time_keeps_a_loop_of_its_own():
    rng, sketch = np.random.default_rng(0), Sketch()
    for side, depth in ((40, 16), (2, 400), (2, 500), (2, 600)):
        x = source(rng, (1, side, side, depth))
        add_product(sketch, rng, ops.Conv2D, x, (64, 1, 1, depth), "rectified")
    heavy, *light = me.compile(sketch.graph(), target="cortex-m4", optimize="flash")._program.steps
    assert "_k16_" in heavy.kernel.name
    assert all("compact" in step.kernel.name for step in light)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4"])
def test_it_takes_less_flash_than_the_other_two(target):
    models = [me.compile(separable(), target=target, optimize=o) for o in ("flash", "speed", "ram")]
    least, *others = (flash_bytes(each._program, each.image) for each in models)
    assert least < 0.8 * min(others)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "host"},
        {"target": "cortex-m7", "aligned_access": True},
        {"target": "cortex-m4", "debug": True},
    ],
    ids=str,
)
def test_it_keeps_the_bits(options):
    assert_matches_reference(mixed_network(2), optimize="flash", **options)


def test_any_limit_on_ram_that_can_be_met_is_met_with_it():
    options = {"target": "cortex-m4", "optimize": "flash"}
    free = ram_bytes(me.compile(network(3), **options)._program)
    least = ram_bytes(me.compile(network(3), target="cortex-m4", optimize="ram")._program)
    model = assert_matches_reference(network(3), ram_limit=least, **options)
    assert ram_bytes(model._program) <= least < free


def test_a_model_with_nothing_to_save_is_as_fast_as_it_can_be():
    rng, sketch = np.random.default_rng(0), Sketch()
    add_product(sketch, rng, ops.FullyConnected, source(rng, (1, 256)), (256, 256), "signed")
    fast, small = (
        me.compile(sketch.graph(), target="cortex-m0plus", optimize=each).image
        for each in ("speed", "flash")
    )
    assert fast == small


@pytest.mark.parametrize(("filters", "is_packed"), [(16, False), (512, True)])
def test_four_bit_weights_are_packed_only_where_that_saves_more_than_its_code(filters, is_packed):
    rng, sketch = np.random.default_rng(0), Sketch()
    x = add_product(sketch, rng, ops.Conv2D, source(rng, (1, 2, 2, 8)), (48, 1, 1, 8), "signed")
    values = rng.integers(-8, 8, (filters, 1, 1, 48), np.int8)
    weights = Tensor.constant("weights", values, Quantization.per_tensor(0.02))
    sketch.add(ops.Conv2D(), x, weights, scale=0.1)
    model = me.compile(sketch.graph(), target="cortex-m4", optimize="flash")
    assert ("compact" not in kernel_names(model)[-1]) == is_packed


@pytest.mark.parametrize(("turns", "is_compact"), [(2, True), (4000, False)])
def test_a_layer_in_a_loop_counts_once_for_each_turn(turns, is_compact):
    """A convolution outside the loop has about 50 times the work of one turn."""

    def graph(sketch, inputs, outputs):
        ports = ([Port(str(n), t) for n, t in enumerate(each)] for each in (inputs, outputs))
        inputs, outputs = map(tuple, ports)
        return replace(sketch.graph(), inputs=inputs, outputs=outputs)

    def carried():
        return [variable((), "int32"), variable((1, 64), scale=0.05, zero_point=-128)]

    rng, (one, last) = np.random.default_rng(0), (np.int32(value) for value in (1, turns))
    sketch, state = Sketch(), carried()
    goes_on = sketch.add(ops.Binary("less"), state[0], Tensor.constant("last", last))
    condition = graph(sketch, state, [goes_on])
    sketch, state = Sketch(), carried()
    count = sketch.add(ops.Add(), state[0], Tensor.constant("one", one))
    x = add_product(sketch, rng, ops.FullyConnected, state[1], (64, 64), "rectified")
    body, sketch = graph(sketch, state, [count, x]), Sketch()
    sketch.add(ops.While(condition, body), *carried())
    add_product(sketch, rng, ops.Conv2D, source(rng, (1, 4, 4, 256)), (48, 1, 1, 256), "signed")
    add_product(sketch, rng, ops.FullyConnected, source(rng, (1, 600)), (4, 600), "signed")
    names = kernel_names(me.compile(sketch.graph(), target="cortex-m4", optimize="flash"))
    assert (not any("_k64_" in name for name in names)) == is_compact
