"""The kernels with run-time bounds, on each path through them and at the edges of their bounds."""

from itertools import product

import numpy as np
import pytest

from micro_engine import kernels, ops
from micro_engine.graph import trace
from micro_engine.targets import TARGETS
from tests.support.forcing import Bench, force
from tests.support.graphs import Sketch, random_inputs, variable
from tests.support.layers import add_product, source
from tests.support.tracing import TracedBench

M4 = TARGETS["cortex-m4"]


def compact(node, target=M4):
    return [each for each in kernels.candidates(node, target) if each.is_compact]


def assert_all_run(graph, inputs=None, target=M4):
    """Returns how many different kernels that took."""
    values = trace(graph, inputs or random_inputs(np.random.default_rng(0), graph))
    found = [list(force(node, values, target, compact)) for node in graph.nodes]
    assert all(found)
    every = [forced for each in found for forced in each]
    with (TracedBench if target.core else Bench)(target, every) as bench:
        for forced in every:
            bench.check(forced)
    return len({forced.step.kernel for forced in every})


def test_five_kernels_compute_every_remainder_of_every_bound():
    """They are the GEMM by words and by bytes, the GEMV, and the depthwise one staged and not."""
    rng, sketch = np.random.default_rng(0), Sketch()
    for number, (depth, filters) in enumerate(product((1, 3, 4, 7, 8, 10, 13, 16), (1, 2, 7, 8))):
        x, temper = source(rng, (1 + number % 5, depth)), ("wild", "signed")[number % 2]
        add_product(sketch, rng, ops.FullyConnected, x, (filters, depth), temper)
    for channels, size, temper in product((4, 5, 11), ((1, 2), (3, 1), (2, 3)), ("wild", "narrow")):
        x = source(rng, (2, 4, 5, channels))
        add_product(sketch, rng, ops.Conv2D, x, (channels, *size, 1), temper, padding="same")
    assert assert_all_run(sketch.graph()) == 5


@pytest.mark.parametrize(
    ("shape", "filters", "is_taken"),
    [
        ((1, 3, 3, 4), (4, 1, 2, 1), True),
        ((1, 3, 3, 3), (3, 1, 2, 1), False),  # too few channels for a word
        ((1, 3, 3, 4), (4, 1, 1, 1), False),  # no pair of taps
        ((1, 3, 3, 4), (8, 1, 2, 1), False),  # a multiplier
        ((1, 3, 3, 4), (4, 1, 2, 2), False),  # groups
        ((1, 5, 3, 256), (2, 3, 3, 256), True),
        ((1, 5, 3, 257), (2, 3, 3, 257), False),  # too much scratch
    ],
)
def test_a_layer_is_taken_only_within_the_bounds(shape, filters, is_taken):
    rng, sketch = np.random.default_rng(0), Sketch()
    add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "signed", padding="valid")
    assert bool(compact(sketch.graph().nodes[0])) == is_taken


@pytest.mark.parametrize(("activation", "is_taken"), [("none", True), ("relu", False)])
def test_an_int16_output_is_taken_only_without_an_activation(activation, is_taken):
    rng, sketch = np.random.default_rng(0), Sketch()
    add_product(sketch, rng, ops.FullyConnected, source(rng, (2, 19)), (7, 19), "wild")
    operands, sketch = sketch.graph().nodes[0].inputs, Sketch()
    sketch.add(ops.FullyConnected(activation=activation, dtype="int16"), *operands, scale=0.001)
    assert bool(compact(sketch.graph().nodes[0])) == is_taken
    assert not is_taken or assert_all_run(sketch.graph()) == 1


def test_a_softmax_without_a_table_is_right_at_every_distance_from_the_maximum():
    sketch, scales = Sketch(), (2**-25, 0.0007, 0.03, 0.125, 0.9, 15.9, 16, 1e6)
    for scale in scales:
        sketch.add(ops.Softmax(dtype="int16"), variable((256, 2), scale=scale))
    logits = np.stack([np.full(256, 127), np.arange(-128, 128)], 1).astype(np.int8)
    assert assert_all_run(sketch.graph(), [logits] * len(scales), TARGETS["host"]) == 1
