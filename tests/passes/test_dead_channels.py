import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Evaluator, Quantization, Tensor, verify
from micro_engine.passes.dead_channels import drop_dead_channels
from tests.support.graphs import Sketch, random_inputs, variable
from tests.support.networks import network


def assert_equivalent(before, after):
    verify(after)
    rng = np.random.default_rng(0)
    for _ in range(2):
        inputs = random_inputs(rng, before)
        for given, right in zip(Evaluator(after)(*inputs), Evaluator(before)(*inputs), strict=True):
            np.testing.assert_array_equal(given, right)


def convolve(sketch, x, weights, bias, **attributes):
    scales = Quantization((0.004,) * len(weights), (0,) * len(weights), 0)
    return sketch.add(
        ops.Conv2D(activation="relu", **attributes),
        x,
        Tensor.constant("weights", weights.astype(np.int8), scales),
        Tensor.constant("bias", np.asarray(bias, np.int32)),
        scale=0.1,
        zero_point=-128,
    )


def inner_channels(*, constant_bias=None, unread=False, padding="valid", is_output=False):
    """Of 12 channels that pass through a depthwise layer, the last 8 are constant or unread."""
    rng, sketch = np.random.default_rng(0), Sketch()
    first, last = rng.integers(-99, 99, (12, 1, 1, 3)), rng.integers(-99, 99, (5, 1, 1, 12))
    bias = np.zeros(12)
    if constant_bias is not None:
        first[4:], bias[4:] = 0, constant_bias
    if unread:
        last[..., 4:] = 0
    inner = convolve(sketch, variable((1, 6, 6, 3), scale=0.1), first, bias)
    middle = convolve(
        sketch, inner, rng.integers(1, 50, (12, 3, 3, 1)), np.zeros(12), padding=padding
    )
    graph = sketch.graph(convolve(sketch, middle, last, np.zeros(5)), *[inner] * is_output)
    narrowed = drop_dead_channels(graph)
    assert_equivalent(graph, narrowed)
    return narrowed.nodes[1].output.shape[-1]


@pytest.mark.parametrize(
    ("case", "channels"),
    [
        ({}, 12),
        ({"unread": True}, 4),
        ({"constant_bias": 9000}, 4),
        ({"constant_bias": -9000, "padding": "same"}, 4),  # it equals the padding
        ({"constant_bias": 9000, "padding": "same"}, 12),  # the border differs
        ({"unread": True, "is_output": True}, 12),
    ],
    ids=str,
)
def test_channels_go_only_where_no_result_changes(case, channels):
    assert inner_channels(**case) == channels


def test_random_networks_with_dead_filters_keep_their_bits():
    graphs = [network(seed, temper=temper) for seed in range(12) for temper in ("dead", "wild")]
    narrowed = [drop_dead_channels(graph) for graph in graphs]
    assert sum(after is not before for before, after in zip(graphs, narrowed, strict=True)) >= 10
    for before, after in zip(graphs, narrowed, strict=True):
        assert_equivalent(before, after)


PLACES = Tensor.constant("places", np.float32([0, 0.5, 2.25, 5]))


@pytest.mark.parametrize(
    ("between", "channels"),
    [
        ((ops.Relu("relu_0_to_1"),), 4),
        ((ops.Resize("bilinear"), PLACES, PLACES), 4),
        ((ops.Reduce("max", (1,), True),), 4),
        ((ops.Pad(((0, 0), (1, 1), (0, 0), (0, 0)), 99),), 12),
        ((ops.Slice(((0, 1, 1), (0, 6, 1), (0, 6, 1), (11, -1, -1))),), 12),
    ],
    ids=lambda value: type(value[0]).__name__ if isinstance(value, tuple) else None,
)
def test_constant_channels_are_followed_through_what_keeps_channels_apart(between, channels):
    rng, sketch, (op, *parameters) = np.random.default_rng(0), Sketch(), between
    first, last = rng.integers(-99, 99, (12, 1, 1, 3)), rng.integers(-99, 99, (5, 1, 1, 12))
    first[4:] = 0
    inner = convolve(sketch, variable((1, 6, 6, 3), scale=0.1), first, np.full(12, 9000))
    graph = sketch.graph(convolve(sketch, sketch.add(op, inner, *parameters), last, np.zeros(5)))
    narrowed = drop_dead_channels(graph)
    assert_equivalent(graph, narrowed)
    assert narrowed.nodes[1].output.shape[-1] == channels
