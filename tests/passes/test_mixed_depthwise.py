"""A mixed depthwise convolution becomes one, where that keeps the bits and adds little work."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.passes.mixed_depthwise import merge_mixed_depthwise
from micro_engine.passes.prune import prune
from tests.support.graphs import Sketch, assert_same, random_inputs
from tests.support.layers import add_product, source


def is_merged(lines, *parts, **options):
    """Each part has a range of lines, one of channels, its taps and its padding."""
    rng, sketch, results = np.random.default_rng(0), Sketch(), []
    x = source(rng, (1, lines, 1, 12))
    for rows, channels, taps, padding in parts:
        y = sketch.add(ops.Slice(((0, 1, 1), (0, lines, 1), (0, 1, 1), (*channels, 1))), x)
        y = sketch.add(ops.Slice(((0, 1, 1), (*rows, 1), (0, 1, 1), (0, y.shape[3], 1))), y)
        shape = y.shape[3], taps, 1, 1
        results.append(
            add_product(sketch, rng, ops.Conv2D, y, shape, "rectified", padding=padding, **options)
        )
    sketch.add(ops.Concatenate(), *results)
    graph = sketch.graph()
    merged, inputs = prune(merge_mixed_depthwise(graph)), random_inputs(rng, graph)
    assert_same(Evaluator(merged)(*inputs)[0], Evaluator(graph)(*inputs)[0])
    return len(merged.nodes) == 1


LOW, HIGH = (0, 5), (5, 12)


def test_a_streaming_layer_whose_shorter_windows_take_the_latest_lines_is_merged():
    assert is_merged(11, ((4, 11), LOW, 7, "valid"), ((0, 11), HIGH, 11, "valid"))


@pytest.mark.parametrize("strides", [(1, 1), (2, 1)])
def test_padded_windows_are_merged(strides):
    assert is_merged(9, ((0, 9), LOW, 3, "same"), ((0, 9), HIGH, 5, "same"), strides=strides)


@pytest.mark.parametrize(
    ("lines", "parts"),
    [
        (9, [((0, 9), HIGH, 3, "same"), ((0, 9), LOW, 3, "same")]),  # the channels change places
        (9, [((0, 9), LOW, 3, "same"), ((0, 9), (5, 11), 3, "same")]),  # one is left out
        (9, [((0, 9), LOW, 1, "same"), ((0, 9), HIGH, 9, "same")]),  # too many weights of zero
        (9, [((0, 8), LOW, 3, "same"), ((1, 9), HIGH, 3, "same")]),  # padding within the source
        (9, [((1, 9), LOW, 3, "valid"), ((1, 9), HIGH, 3, "valid")]),  # no window has line 0
        (9, [((0, 8), LOW, 3, "valid"), ((0, 8), HIGH, 3, "valid")]),  # nor the last line
    ],
)
def test_other_layers_stay_apart(lines, parts):
    assert not is_merged(lines, *parts)
