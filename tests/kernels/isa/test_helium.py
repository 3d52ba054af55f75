"""The int8 Helium kernels at the edges of their tiles and of their validity conditions."""

import re

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, trace
from micro_engine.kernels.isa.thumb.helium.requantize import Epilogue, epilogues
from micro_engine.kernels.layers import layers_of
from micro_engine.program import with_needs
from micro_engine.targets import TARGETS
from tests.support.forcing import force
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    kernel_names,
    random_inputs,
    variable,
)
from tests.support.layers import TEMPERS, add_product
from tests.support.networks import network
from tests.support.tracing import TracedBench
from tests.support.vectors import gate

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)


def check(sketch, samples=None, **options):
    """Every layer has to run on Helium."""
    graph = sketch.graph()
    samples = samples or [
        random_inputs(np.random.default_rng(0), graph),
        *([np.full(p.tensor.shape, end, np.int8) for p in graph.inputs] for end in (-128, 127)),
    ]
    model = assert_matches_reference(graph, samples, target="cortex-m55", **options)
    assert [name for name in kernel_names(model) if "_helium" not in name] == []
    return model


def image(*shape):
    return variable((1, *shape), scale=0.5, zero_point=-3)


def exact_layer(sketch, x, weights, multiplier, bias=0, activation="none"):
    filters = Tensor.constant("weights", np.int8(weights), Quantization.per_tensor(multiplier))
    biases = Tensor.constant("bias", np.full(len(weights), bias, np.int32))
    sketch.add(ops.Conv2D(activation=activation), x, filters, biases, scale=x.type.scale)
    return sketch.draft.nodes[-1]


@pytest.mark.parametrize("updatable", [False, True])
def test_no_common_layer_falls_back(updatable):
    sketch, rng = Sketch(), np.random.default_rng(0)
    square, line, colour = image(9, 9, 19), image(1, 41, 24), image(9, 12, 3)
    for x, shape, attributes in [
        (square, (21, 5, 5, 19), {}),
        (square, (9, 3, 3, 19), {"dilations": (2, 2)}),
        (square, (135, 1, 1, 19), {}),
        (square, (8, 1, 1, 19), {"strides": (2, 2)}),
        (square, (19, 5, 5, 1), {"strides": (2, 2)}),
        (square, (19, 3, 3, 1), {"dilations": (2, 2)}),
        (line, (10, 1, 9, 24), {}),
        (line, (24, 1, 15, 1), {}),
        (colour, (16, 3, 3, 3), {"strides": (2, 2)}),
        (colour, (3, 5, 5, 1), {}),
    ]:
        add_product(sketch, rng, ops.Conv2D, x, shape, "signed", padding="same", **attributes)
    add_product(sketch, rng, ops.FullyConnected, square, (11, square.type.size), "signed")
    for x in (square, colour):
        sketch.add(ops.MaxPool2D((3, 3), (2, 2), "same"), x)
        sketch.add(ops.AveragePool2D((3, 3), (1, 1), "same"), x)
    sketch.add(ops.Add("relu"), square, image(9, 9, 19), scale=0.7, zero_point=-100)
    check(sketch, updatable=updatable)


def test_depths_around_a_vector_read_nothing_past_the_input():
    """Each input ends at a guard, as its size is a multiple of 8."""
    sketch, rng = Sketch(), np.random.default_rng(0)
    for index, depth in enumerate((1, 7, 8, 9, 15, 16, 17, 143, 144, 145, 161)):
        x = image(1, 8, depth)
        add_product(sketch, rng, ops.Conv2D, x, (3 + index, 1, 1, depth), TEMPERS[index % 2])
        if depth > 1:
            add_product(sketch, rng, ops.Conv2D, x, (depth, 1, 3, 1), TEMPERS[index % 2])
        if depth < 16:
            sketch.add(ops.MaxPool2D((1, 2)), x)
    check(sketch)


def microkernel_texts(model):
    """For each layer, the assembly that it calls."""
    kernels = {step.outputs[0]: step.kernel for step in model._program.steps}
    called = (with_needs([kernels[port.tensor]]) for port in model._program.outputs)
    return ["".join(piece.assembly for piece in pieces) for pieces in called]


def is_overlapped(text):
    return "lsr #16" in text


@pytest.mark.parametrize("pixels", [1, 2, 7])
def test_the_overlapped_gemm_is_exact_up_to_its_limits(pixels):
    """Up to three vectors of input stay in registers, and 18 make the longest block."""
    sketch, rng, expected = Sketch(), np.random.default_rng(0), []
    sizes = [(depth, 64) for depth in (5, 16, 17, 48, 49, 64, 288, 289)]
    sizes += [(40, filters) for filters in (128, 61, 66, 63)]
    for index, (depth, filters) in enumerate(sizes):
        temper = ("rectified", "signed", "heavy")[index % 3]  # the last has one scale for all
        add_product(
            sketch, rng, ops.Conv2D, image(1, pixels, depth), (filters, 1, 1, depth), temper
        )
        expected.append(depth <= 288)
    assert list(map(is_overlapped, microkernel_texts(check(sketch)))) == expected


def test_the_overlapped_gemm_takes_groups_and_gathered_windows():
    sketch, rng = Sketch(), np.random.default_rng(0)
    for depth, shape in [(24, (48, 3, 3, 8)), (3, (16, 3, 3, 3)), (32, (16, 3, 3, 32))]:
        add_product(sketch, rng, ops.Conv2D, image(3, 7, depth), shape, "signed", padding="same")
    assert all(map(is_overlapped, microkernel_texts(check(sketch))))


@pytest.mark.parametrize("updatable", [False, True])
def test_depthwise_pointers_stay_in_registers_where_they_can(updatable):
    """With 4 or 8 channels a vector holds several pixels, and lines end at each place in it."""
    sketch, rng = Sketch(), np.random.default_rng(0)
    cases = [(channels, width, (3, 3), 1, "letp") for channels in (4, 8) for width in (9, 10)]
    cases += [(4, width, (3, 3), 1, "letp") for width in (11, 12)]
    cases += [(16, 9, (3, 3), stride, "le") for stride in (1, 2, 7, 8)]
    cases += [(48, 7, (3, 2), 2, "le"), (32, 5, (1, 1), 2, "le"), (32, 1, (7, 1), 1, "le")]
    cases += [(8, 9, (3, 3), 2, ""), (16, 9, (2, 5), 1, "")]
    cases += [(40, 5, (3, 3), 1, "le")]
    for index, (channels, width, window, stride, _) in enumerate(cases):
        x, shape = image(4, width, channels), (channels, *window, 1)
        temper = ("rectified", "signed", "wild")[index % 3]
        add_product(sketch, rng, ops.Conv2D, x, shape, temper, padding="same", strides=(1, stride))
    texts = microkernel_texts(check(sketch, updatable=updatable))
    assert ["".join(re.findall(r"(le|letp) lr", text)) for text in texts] == [c[-1] for c in cases]


def test_a_run_of_pixels_may_end_after_any_of_them():
    """Three pixels of 21 channels make a run. With a stride, each is one by itself."""
    sketch, rng = Sketch(), np.random.default_rng(0)
    for channels, width, stride in [(21, 8, 1), (21, 9, 1), (21, 10, 1), (24, 7, 1), (125, 7, 2)]:
        x, shape = image(2, width, channels), (channels, 3, 3, 1)
        add_product(
            sketch, rng, ops.Conv2D, x, shape, "signed", padding="same", strides=(1, stride)
        )
    assert all("step_back" in text for text in microkernel_texts(check(sketch)))


def test_the_special_loops_touch_memory_only_as_they_promise():
    """One scale for all filters, pixels side by side, and several blocks under LE."""
    sketch, rng, target = Sketch(), np.random.default_rng(0), TARGETS["cortex-m55"]
    add_product(sketch, rng, ops.Conv2D, image(1, 1, 70), (64, 1, 1, 70), "heavy")
    for channels in (4, 8, 32, 36):
        x, shape = image(3, 7, channels), (channels, 3, 3, 1)
        add_product(sketch, rng, ops.Conv2D, x, shape, "signed", padding="same")
    graph = sketch.graph()
    values = trace(graph, random_inputs(rng, graph))
    found = [forced for node in graph.nodes for forced in force(node, values, target)]
    text = "".join(piece.assembly for piece in with_needs(each.step.kernel for each in found))
    assert all(mark in text for mark in ("[r1, #-20]", "dlstp", "le lr, 2b"))
    with TracedBench(target, found) as bench:
        for forced in found:
            bench.check(forced, range(1, forced.step.rows.count))


def test_add_takes_every_length_around_its_two_loops():
    sketch = Sketch()
    for length in (3, 4, 7, 8, 9, 15, 16, 21):
        sketch.add(ops.Add(), image(length), variable((1, length), scale=0.1), scale=0.6)
    check(sketch)


def test_halves_round_away_from_zero_in_every_epilogue():
    sketch, x, found = Sketch(), image(2, 8, 16), []
    for multiplier, activation in [(0.25, "relu"), (0.25, "none"), (0.5, "none"), (1.5, "none")]:
        for weights in (np.eye(16).reshape(16, 1, 1, 16), np.ones((16, 1, 1, 1))):
            node = exact_layer(sketch, x, weights, multiplier, activation=activation)
        found.append(epilogues(next(layers_of(node)).requantization)[0])
    assert found == [Epilogue.RECTIFIED, Epilogue.SIGNED, Epilogue.ANY, Epilogue.ANY]
    check(sketch, [[EVERY_VALUE.reshape(x.shape)]])


@pytest.mark.parametrize("channels", [8, 16])
def test_depthwise_taps_are_paired_only_where_nothing_can_overflow(channels):
    sketch, x = Sketch(), image(2, 2, channels)
    for pair, bias in [((-128, -127), 0), ((-128, -128), 0), ((127, 127), 2**31 - 2000)]:
        weights = np.broadcast_to(np.reshape(pair, (2, 1)), (channels, 2, 2, 1))
        exact_layer(sketch, x, weights, 2.0**-25 if bias else 2.0**-10, bias)
    assert ["vqdmlah" in text for text in microkernel_texts(check(sketch))] == [True, False, False]


def test_averages_of_every_count_of_taps_round_as_the_reference_does():
    """With so much padding, the windows hold from 1 to 256 taps."""
    sketch = Sketch()
    sketch.add(ops.AveragePool2D((16, 16), (1, 1), ((15, 0), (15, 0))), image(16, 16, 24))
    check(sketch)


def test_add_is_exact_for_every_pair_of_values():
    sketch, pairs = Sketch(), np.meshgrid(EVERY_VALUE, EVERY_VALUE)
    a, b = (variable((256, 256), scale=s, zero_point=z) for s, z in ((0.5, 5), (0.125, -128)))
    for scale in (0.25, 0.3, 2.0**-20, 2.0**-22):
        sketch.add(ops.Add(), a, b, scale=scale, zero_point=1)
    check(sketch, [list(pairs)])


@pytest.mark.parametrize("updatable", [False, True])
def test_dense_layers_can_give_int16(updatable):
    sketch, rng = Sketch(), np.random.default_rng(0)
    for rows, filters in [(1, 3), (1, 8), (1, 15), (3, 3), (3, 7), (4, 70)]:
        gate(sketch, rng, image(rows, 40), filters)
    check(sketch, updatable=updatable)


def test_add_repeats_a_row_on_either_side():
    sketch, x = Sketch(), image(3, 5, 14)
    for shape, scale in [((14,), 0.1), ((1, 1, 5, 14), 2.0)]:
        sketch.add(ops.Add("relu"), x, variable(shape, scale=scale), scale=1.5, zero_point=-20)
    check(sketch)
    sketch.add(ops.Add(), x, variable((3, 1, 14), scale=0.1), scale=1.5)  # which is no row
    assert_matches_reference(sketch.graph(), target="cortex-m55")


def test_a_network_gives_the_reference_through_ring_buffers():
    model = assert_matches_reference(network(4), target="cortex-m55", optimize="ram")
    assert any(place.buffer.is_ring for place in model._program.places.values())
