"""Mixed precision and four-bit weights, by hand and under bounds."""

import numpy as np
import pytest

import micro_engine as me
from examples.digits import train
from micro_engine import ops
from micro_engine.graph.attributes import all_tensors
from micro_engine.ops.product import has_four_bits
from tests.support.graphs import Sketch, assert_matches_reference
from tests.support.quantizing import (
    constant,
    decibels,
    dense,
    layer_types,
    layers,
    outputs,
    perceptron,
    quantized,
    real,
    samples_for,
    weights,
)

DIGITS = train.HERE / "digits_float32.tflite"


def fragile():
    """A large layer, and then a small one whose results lie close around 80."""
    sketch = Sketch()
    y = sketch.add(ops.FullyConnected("relu"), real(1, 128), weights(64, 128))
    y = sketch.add(ops.FullyConnected(), y, weights(8, 64), constant([80] * 8))
    dense(sketch, sketch.add(ops.Unary("sin"), y), 4)
    return sketch.graph()


def test_int8_alone_is_used_where_it_meets_the_bound():
    graph = perceptron(16, 16, 4)
    result = quantized(graph, samples_for(graph, 128), min_snr=25).graph
    assert {each.dtype for each in all_tensors(result)} == {"float32", "int8", "int32"}


def test_only_what_is_sensitive_gets_finer_and_the_bound_holds_on_new_samples():
    graph = fragile()
    samples, unseen = samples_for(graph, 128), samples_for(graph, 100, seed=2)
    assert decibels(graph, quantized(graph, samples).graph, unseen)[0] < 28
    result = quantized(graph, samples, min_snr=28).graph
    assert decibels(graph, result, unseen)[0] > 28
    assert layer_types(result)[0] == "int8"
    assert_matches_reference(result, unseen[:2])


def test_a_bound_beyond_int8_weights_takes_float_layers():
    graph = perceptron(16, 16, 4)
    result = quantized(graph, samples_for(graph, 32), min_snr=80, target="cortex-m0plus").graph
    assert layer_types(result) == ["float32"] * 2


def test_a_bound_allows_for_the_tail_of_an_exponential():
    """On new samples, int8 saturates the one value that holds much of the signal."""
    sketch = Sketch()
    sketch.add(ops.Unary("exp"), sketch.add(ops.Unary("neg"), real(1, 700)))
    graph, unseen = sketch.graph(), samples_for(sketch.graph(), 200, seed=0)
    for seed in range(1, 5):
        result = quantized(graph, samples_for(graph, 64, seed), min_snr=25)
        assert decibels(graph, result.graph, unseen)[0] > 25


def test_a_bound_that_integer_ports_rule_out_is_refused():
    graph = perceptron(16, 4)
    with pytest.raises(me.Error, match=r"relied on for only \d\d\.\d dB.*try --io float32"):
        quantized(graph, samples_for(graph, 32), min_snr=60, io="int8")


@pytest.mark.parametrize("with_labels", [False, True])
def test_a_bound_on_accuracy_holds_for_scores_that_lie_close_together(with_labels):
    sketch = Sketch()
    y = dense(sketch, real(1, 16), 32, 4)
    sketch.add(ops.Add(), y, sketch.add(ops.FullyConnected(), real(1, 1), constant([[20]] * 4)))
    graph = sketch.graph()
    samples, unseen = samples_for(graph, 300), samples_for(graph, 1000, seed=99)

    def classes(model, given):
        return outputs(model, given)[0].argmax(axis=-1).ravel()

    def agreement(**request):
        result = me.quantize(graph, samples, **request)
        return np.mean(classes(result, unseen) == classes(graph, unseen))

    labels = classes(graph, samples) if with_labels else None
    assert agreement() < 0.9
    assert agreement(max_accuracy_drop=2, labels=labels) >= 0.98


def test_layers_are_kept_by_name_or_by_number():
    samples = train.load_data()[0].images[:20]
    last = layers(me.load(DIGITS))[-1].origins[0].name
    result = me.quantize(DIGITS, samples, keep={0: "int16", last: "float"})
    assert layer_types(result) == ["int16", "int8", "float32"]
    assert (
        layer_types(me.quantize(DIGITS, samples, mode="int16x8", keep={"0": "int8"}))[0] == "int8"
    )
    with pytest.raises(me.Error, match=r"no layer 'dense' to keep; the nearest is"):
        me.quantize(DIGITS, samples, keep={"dense": "float"})


def test_four_bits_go_to_the_layers_that_bear_them_and_shrink_the_image():
    """The inputs are alike, so rounding errors can be made up for. The last layer is too small."""
    graph, rng = perceptron(64, 64, 32, 4), np.random.default_rng(0)
    mixing = rng.normal(size=(4, 64))
    samples, unseen = (rng.normal(size=(count, 1, 4)) @ mixing for count in (400, 50))
    eight, four = (quantized(graph, samples, weight_bits=n, min_snr=22).graph for n in (8, 4))
    assert decibels(graph, four, unseen)[0] > 22
    assert [has_four_bits(node.inputs[1]) for node in layers(four)] == [True, True, False]
    strict = quantized(graph, samples, weight_bits=4, min_snr=31).graph
    assert decibels(graph, strict, unseen)[0] > 31
    assert not all(has_four_bits(node.inputs[1]) for node in layers(strict)[:2])
    sizes = [len(me.compile(each, target="cortex-m4").image) for each in (eight, four)]
    assert sizes[0] - sizes[1] > 0.4 * 64 * 96
    kept = quantized(graph, samples, weight_bits=4, keep={"fullyconnected_0": "int8"}).graph
    assert [has_four_bits(node.inputs[1]) for node in layers(kept)] == [False, True, False]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"min_snr": float("nan")}, "min_snr is nan, and must be a number from 0 to 150"),
        ({"max_accuracy_drop": -1}, "max_accuracy_drop is -1"),
        ({"hold_out": 100}, "hold_out is 100, and must be a number from 0 to 90"),
        ({"weight_bits": 2}, "weight_bits is 2, and must be 4 or 8"),
        ({"keep": ["a"]}, "must map layers to int8, int16 or float"),
        ({"keep": {0: "int4"}}, "can be kept in int8, int16 or float, not 'int4'"),
        ({"target": "m4"}, "cortex-m4"),
        ({"labels": [0]}, "there are 1 labels for 2 samples"),
        ({"labels": [0, 4]}, "sample 1 has the label 4, and the classes are 0 to 3"),
        ({"labels": "labels.npy"}, "the labels must be a list or an array"),
    ],
)
def test_a_bad_request_is_refused(request_, message):
    with pytest.raises(me.Error, match=message):
        me.quantize(perceptron(2, 4), np.zeros((2, 2)), **request_)


def test_a_bound_that_few_samples_cannot_vouch_for_gets_a_note():
    graph = perceptron(4, 4)
    notes = quantized(graph, samples_for(graph, 30), min_snr=20, max_accuracy_drop=1).notes
    assert "new ones may miss --min-snr" in notes[-2]
    assert "30 samples cannot rule out a loss of 10 points" in notes[-1]


def test_a_map_of_classes_takes_no_bound_on_accuracy():
    sketch = Sketch()
    sketch.add(ops.Conv2D(), real(1, 4, 4, 2), weights(3, 1, 1, 2))
    with pytest.raises(me.Error, match=r"that is float32\[1, 4, 4, 3\]; use --min-snr"):
        me.quantize(sketch.graph(), [], max_accuracy_drop=1)
