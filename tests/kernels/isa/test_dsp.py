"""Each trick is used up to the edge of its validity condition, and not beyond."""

from itertools import product

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, trace
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, check_candidates, force
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    kernel_names,
    random_inputs,
    random_values,
    variable,
)
from tests.support.layers import add_product, one_layer, pick, source


def instructions(weights, *, pixels=2, **layer):
    """Runs a 1x1 layer on the inputs that drive each sum to its ends. Returns its GEMMs."""
    graph, x = one_layer(weights, (1, 1, pixels), **layer)
    ends = [np.where(sign * row > 0, 127, -128) for row in weights[:2] for sign in (1, -1)]
    samples = [[np.broadcast_to(end, x.shape).astype(np.int8)] for end in ends]
    samples.append([random_values(np.random.default_rng(0), "int8", x.shape)])
    (step,) = assert_matches_reference(graph, samples, target="cortex-m4")._program.steps
    return "".join(each.assembly for each in step.kernel.needs if each.name.startswith("gem"))


def weighing(*totals):
    """16 filters whose weights add up to `totals` in turn."""
    depth = max(totals) // 127 + 1
    rows = [np.clip(total - 127 * np.arange(depth), 0, 127) for total in totals]
    return np.resize(rows, (16, depth))


@pytest.mark.parametrize(
    ("totals", "fits"),
    [
        ((8224, 8224), True),
        ((8224, 1), True),
        ((1, 8224), True),
        ((8225, 100), False),
        ((1, 8225), False),
    ],
)
def test_swar_lanes_are_used_while_none_overflows(totals, fits):
    """Each three pixels have every mixture of the inputs that drive a lane to its two ends."""
    graph, x = one_layer(weighing(*totals), (1, 1, 24), activation="none")
    ends = np.array(list(product((-128, 127), repeat=3)), np.int8).reshape(1, 1, -1, 1)
    assert check_candidates(graph, "_3x4_", [np.broadcast_to(ends, x.shape)]) == fits


@pytest.mark.parametrize("pixels", [1, 2])
@pytest.mark.parametrize(("total", "fits"), [(65536, True), (65537, False)])
def test_overlaid_weights_are_used_while_the_scaled_accumulator_fits(total, fits, pixels):
    loops = instructions(weighing(100, total), pixels=pixels, activation="none")
    assert ("asr r" in loops) == fits  # the scaled accumulator is shifted back


def test_overlaid_weights_are_used_while_both_weights_fit_a_halfword():
    assert "asr r" in instructions(np.tile([[0], [-128]], (2, 16)), activation="none")
    assert "asr r" not in instructions(np.tile([[-1], [-128]], (2, 16)), activation="none")


@pytest.mark.parametrize(
    ("case", "expected", "absent"),
    [
        ({}, "smmla ", "smmlar"),
        ({"activation": "none"}, "smmlar", "lsl r"),
        ({"bias": 2**31 - 100}, "smmlar", "lsl r"),
        ({"multiplier": 0.75}, "smmlar", "lsl r"),
        ({"multiplier": 1.0}, "lsl r", "smmla "),
    ],
    ids=str,
)
def test_requantisation_is_the_cheapest_that_is_exact(case, expected, absent):
    loops = instructions(np.random.default_rng(0).integers(-127, 128, (4, 16)), pixels=10, **case)
    assert expected in loops
    assert absent not in loops


def short_layer(sketch, rng, dtype, bias, weights=None, activation="none"):
    size = (1, 1) if weights is not None else pick(rng, (1, 1), (3, 3), (1, 5))
    groups = 1 if weights is not None else pick(rng, 1, 1, 3)
    if weights is None:
        shape = (groups * pick(rng, 1, 3, 4, 9), *size, pick(rng, 1, 5, 8, 33))
        weights = rng.integers(-128, 128, shape)
    shape = (1, pick(rng, 1, 6), pick(rng, 1, 10, 17), groups * weights.shape[3])
    x = variable(shape, dtype, scale=1.0, zero_point=17 * (dtype == "int8"))
    multipliers = rng.uniform(0.2, 1, len(weights)) * (
        0.004 if dtype == "int16" else pick(rng, 0.9, 6)
    )
    return sketch.add(
        ops.Conv2D(pick(rng, (1, 1), (2, 2)), padding="same", activation=activation, dtype="int16"),
        x,
        Tensor.constant(
            "weights",
            weights.astype(np.int8),
            Quantization(tuple(multipliers), (0,) * len(weights), 0),
        ),
        Tensor.constant("bias", np.resize(bias, len(weights))),
        scale=1.0,
    )


@pytest.mark.parametrize(
    ("dtype", "bias"), [("int16", "int64"), ("int16", "int32"), ("int8", "int32")]
)
def test_int16_outputs_use_the_same_loops(dtype, bias):
    rng, sketch = np.random.default_rng(0), Sketch()
    for activation in ("none", "relu") * 6:
        short_layer(sketch, rng, dtype, rng.integers(-9000, 9000, 27, bias), activation=activation)
    graph, target = sketch.graph(), TARGETS["cortex-m4"]
    values = trace(graph, random_inputs(rng, graph))
    tuned = [
        next(each for each in force(node, values, target) if "_dsp" in each.step.kernel.name)
        for node in graph.nodes
    ]
    with Bench(target, tuned) as bench:
        for forced in tuned:
            bench.check(forced)


@pytest.mark.parametrize(("bias", "fits"), [(32767, True), (32768, False), (-(2**40), False)])
def test_a_64_bit_sum_is_taken_in_32_bits_while_it_fits(bias, fits):
    sketch, weights = Sketch(), -weighing(65535)[:4].reshape(4, 1, 1, -1)
    short_layer(sketch, np.random.default_rng(1), "int16", np.int64(bias), weights)
    graph = sketch.graph()
    lowest = np.full(graph.inputs[0].tensor.shape, -32768, np.int16)
    assert_matches_reference(graph, [[lowest]], target="cortex-m4")
    assert check_candidates(graph, "_dsp", [lowest]) == fits


def test_matrix_products_of_two_computed_operands():
    rng, sketch = np.random.default_rng(0), Sketch()
    for rows, depth, columns in ((8, 16, 8), (5, 33, 7), (9, 100, 4), (3, 71, 11)):
        for transposed in (False, True):
            shapes = (2, rows, depth), (2, *(depth, columns)[:: -1 if transposed else 1])
            operands = [variable(s, scale=0.1, zero_point=rng.integers(-128, 128)) for s in shapes]
            sketch.add(ops.MatMul(transposed), *operands, scale=depth / 2, zero_point=5)
    model = assert_matches_reference(sketch.graph(), target="cortex-m4")
    assert "matmul_int8" not in kernel_names(model)


def test_very_long_sums_stay_within_reach_of_immediate_offsets():
    rng, sketch = np.random.default_rng(0), Sketch()
    for rows, depth in ((1, 31_996), (2, 9_998)):
        add_product(
            sketch, rng, ops.FullyConnected, source(rng, (rows, depth)), (8, depth), "signed"
        )
    add_product(sketch, rng, ops.Conv2D, source(rng, (1, 1, 1301, 4)), (4, 1, 1299, 1), "signed")
    assert_matches_reference(sketch.graph(), target="cortex-m4")


@pytest.mark.parametrize("updatable", [False, True])
def test_mul_is_exact_for_every_pair_of_values(updatable):
    sketch, pairs = Sketch(), list(np.mgrid[-128:128, -128:128].astype(np.int8))
    a, b = (variable((256, 256), scale=s, zero_point=z) for s, z in ((0.5, 127), (0.125, -128)))
    for scale in (2.0**-26, 0.01, 0.0625, 0.125, 4, 17.3, 2.0**27, 2.0**30):
        sketch.add(ops.Binary("mul"), a, b, scale=scale, zero_point=-3)
    sketch.add(ops.Binary("mul", "relu6"), b, a, scale=0.07, zero_point=-20)
    row = Tensor.constant("gate", pairs[1][0], Quantization.per_tensor(1 / 256, -128))
    sketch.add(ops.Binary("mul"), row, a, scale=0.5)
    options = {"target": "cortex-m4", "updatable": updatable}
    model = assert_matches_reference(sketch.graph(), [pairs], **options)
    assert [name[:6] + name[9:13] for name in kernel_names(model)] == ["mul_s8_dsp"] * 10
