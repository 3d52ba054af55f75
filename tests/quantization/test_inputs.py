"""Inputs whose features are very different in size."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from tests.support.graphs import Sketch
from tests.support.quantizing import (
    constant,
    decibels,
    dense,
    in_float,
    layer_types,
    outputs,
    quantized,
    real,
    samples_for,
    weights,
)

SIZES = np.geomspace(1, 10_000, 12)


def features(count, seed):
    return (np.random.default_rng(seed).normal(size=(count, 1, 12)) / 5 + 3) * SIZES


def classifier(kind):
    sketch, x, mean, deviation = Sketch(), real(1, 12), 3 * SIZES, SIZES / 5
    if kind == "in the weights":
        filters = weights(12, 12).value / deviation
        x = sketch.add(ops.FullyConnected(), x, constant(filters), constant(-filters @ mean))
    else:
        if kind == "of logarithms":
            x, mean, deviation = sketch.add(ops.Unary("log"), x), np.log(mean), 1 / 15
        x = sketch.add(ops.Binary("sub"), x, constant(mean))
        x = sketch.add(ops.Binary("div"), x, constant(deviation))
    if kind == "beside a branch":
        x = sketch.add(ops.Concatenate(), x, dense(sketch, sketch.add(ops.Unary("tanh"), x), 4))
    dense(sketch, x, 16, 3)
    return sketch.graph()


@pytest.mark.parametrize("kind", ["plain", "of logarithms", "in the weights", "beside a branch"])
def test_normalised_features_of_sizes_from_1_to_10_000_keep_their_classes(kind):
    graph, unseen = classifier(kind), features(300, 2)
    result = quantized(graph, features(200, 1))
    assert set(layer_types(result.graph)) == {"int8"}
    right, given = (outputs(each, unseen)[0].argmax(axis=-1) for each in (graph, result.graph))
    assert np.mean(right == given) > 0.97
    assert decibels(graph, result.graph, unseen)[0] > 28


def test_keeping_a_layer_leaves_it_its_normalised_input():
    graph = classifier("in the weights")
    result = quantized(graph, features(200, 1), keep={"fullyconnected_0": "int16"})
    assert layer_types(result.graph)[0] == "int16"
    assert result.findings[0].decibels > 28


def test_an_integer_input_that_would_erase_features_is_refused():
    with pytest.raises(me.Error, match="differ too much in size for one int8 scale"):
        quantized(classifier("plain"), features(32, 1), io="int8")


def test_the_normalisation_of_an_image_stays_integer():
    sketch = Sketch()
    x = sketch.add(ops.Binary("sub"), real(1, 6, 6, 3), constant([0.49, 0.46, 0.41]))
    x = sketch.add(ops.Binary("div"), x, constant([0.23, 0.22, 0.23]))
    sketch.add(ops.Conv2D(), x, weights(4, 3, 3, 3))
    result = quantized(sketch.graph(), np.random.default_rng(0).random((32, 6, 6, 3)))
    assert (in_float(result.graph), result.notes) == ([], [])


def test_a_faint_slice_of_an_input_gets_a_scale_of_its_own():
    sketch, x = Sketch(), real(1, 8)
    for columns in ((0, 4, 1), (4, 8, 1)):
        dense(sketch, sketch.add(ops.Slice(((0, 1, 1), columns)), x), 4)
    graph = sketch.graph()
    samples = [x * np.repeat([1, 1000], 4) for (x,) in samples_for(graph, 64)]
    assert min(decibels(graph, quantized(graph, samples).graph, samples)) > 28
