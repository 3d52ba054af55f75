"""Outputs whose parts or channels are very different in size."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.quantization.parts import sources
from tests.support.graphs import Sketch
from tests.support.quantizing import (
    constant,
    dense,
    in_float,
    layer_types,
    outputs,
    quantized,
    real,
    samples_for,
    snr,
    weights,
)


def detector(after_layer=False):
    """Boxes in pixels beside scores, as a YOLO head joins them."""
    sketch, x = Sketch(), real(1, 5, 100)
    if after_layer:
        x = sketch.add(ops.FullyConnected(keep_dims=True), real(1, 100, 8), weights(5, 8))
        x = sketch.add(ops.Transpose((0, 2, 1)), x)
    boxes, logits = (
        sketch.add(ops.Slice(((0, 1, 1), rows, (0, 100, 1))), x) for rows in ((0, 4, 1), (4, 5, 1))
    )
    boxes = sketch.add(ops.Binary("mul"), boxes, constant(64))
    sketch.add(ops.Concatenate(1), boxes, sketch.add(ops.Unary("logistic"), logits))
    return sketch.graph()


@pytest.mark.parametrize("after_layer", [False, True])
def test_a_detectors_scores_and_boxes_both_survive_in_c(after_layer):
    graph = detector(after_layer)
    result, unseen = quantized(graph, samples_for(graph, 64)), samples_for(graph, 16, seed=2)
    with me.Engine(me.compile(result.graph)) as engine:
        given = np.stack([engine(*sample) for sample in unseen])
    (right,) = outputs(graph, unseen)
    errors = np.abs(given - right)
    assert errors[:, :, 4].max() < (0.02 if after_layer else 0.001)
    assert np.median(errors[:, :, :4]) < 0.003 * np.ptp(right)
    assert after_layer or errors.max() < 0.001 * np.ptp(right)
    assert (in_float(result.graph), result.notes) == (["Concatenate"], [])
    assert [str(each.part) for each in result.findings[1:3]] == ["[:, 0:4, :]", "[:, 4, :]"]


def test_an_integer_output_that_would_erase_a_part_is_refused_with_a_remedy_that_works():
    graph = detector()
    samples = samples_for(graph)
    with pytest.raises(me.Error, match=r"for its part \[:, 4, :\].*use --io int16 or --io float32"):
        quantized(graph, samples, io="int8")
    result = quantized(graph, samples, io="int16")
    assert not result.notes
    assert min(each.decibels for each in result.findings) > 35


def regression(folded):
    """A temperature, a pressure that is far from zero, and a small ratio."""
    sketch, sizes, means = Sketch(), np.array([10, 300, 0.01]), [20, 1e5, 0]
    y = dense(sketch, real(1, 8), 16, 3)
    y = y if folded else sketch.add(ops.Unary("tanh"), y)
    sketch.add(ops.Add(), sketch.add(ops.Binary("mul"), y, constant(sizes)), constant(means))
    return sketch.graph()


@pytest.mark.parametrize("folded", [False, True])
def test_each_channel_of_a_regression_keeps_its_precision(folded):
    graph = regression(folded)
    result, unseen = quantized(graph, samples_for(graph, 200)), samples_for(graph, 50, seed=2)
    right, given = (outputs(each, unseen)[0][:, 0] for each in (graph, result.graph))
    assert min(map(snr, (right - right.mean(0)).T, (given - right.mean(0)).T)) > 25
    assert layer_types(result.graph) == ["int8", "int8"]


def test_a_channel_that_an_integer_output_ruins_gets_a_note_though_the_whole_looks_fine():
    graph = regression(folded=True)
    result = quantized(graph, samples_for(graph, 64), io="int8")
    assert result.findings[0].decibels > 40
    assert "of output 0 'out0' has" in result.notes[-1]
    assert "try --io float32" in result.notes[-1]


def test_a_class_that_is_never_likely_gets_no_note():
    sketch = Sketch()
    y = sketch.add(ops.FullyConnected(), real(1, 8), weights(3, 8), constant([0, 0, -12]))
    sketch.add(ops.Softmax(), y)
    assert quantized(sketch.graph(), samples_for(sketch.graph(), 64)).notes == []


def forecast():
    """The next reading is the last one and a small change, all near 1013."""
    sketch, x = Sketch(), real(1, 8)
    last = sketch.add(ops.Slice(((0, 1, 1), (7, 8, 1))), x)
    sketch.add(ops.Add(), last, dense(sketch, sketch.add(ops.Binary("sub"), x, last), 8, 1))
    return sketch.graph(), lambda x: x + 1013


def temperature():
    sketch = Sketch()
    sketch.add(ops.FullyConnected(), real(1, 8), weights(1, 8), constant([60]))
    return sketch.graph(), lambda x: x


def anomaly_score():
    """The mean square error of a reconstruction, in each raw feature's own deviation."""
    sketch, x, sizes = Sketch(), real(1, 8), np.geomspace(1, 1000, 8)
    y = dense(sketch, sketch.add(ops.Binary("div"), x, constant(sizes)), 4, 8)
    y = sketch.add(ops.Binary("sub"), sketch.add(ops.Binary("mul"), y, constant(sizes)), x)
    y = sketch.add(ops.Unary("square"), sketch.add(ops.Binary("div"), y, constant(sizes)))
    sketch.add(ops.Reduce("mean", (1,)), y)
    return sketch.graph(), lambda x: x * sizes


def rectified():
    sketch, filters = Sketch(), weights(3, 1, 1, 8).value * np.reshape([1, 40, 1000], (3, 1, 1, 1))
    sketch.add(ops.Conv2D(activation="relu"), real(1, 1, 4, 8), constant(filters))
    return sketch.graph(), lambda x: x


@pytest.mark.parametrize("model", [forecast, temperature, anomaly_score, rectified])
def test_an_output_keeps_how_each_channel_varies(model):
    graph, raw = model()
    samples, unseen = ([raw(x) for (x,) in samples_for(graph, n, seed=n)] for n in (200, 40))
    right, given = (outputs(each, unseen)[0] for each in (graph, quantized(graph, samples).graph))
    right, given = (each.reshape(-1, each.shape[-1]) for each in (right, given))
    assert min(map(snr, (right - right.mean(0)).T, (given - right.mean(0)).T)) > 22


def test_an_integer_output_far_from_zero_gets_a_note_and_no_float_arithmetic():
    graph, _ = temperature()
    result = quantized(graph, [x / 4 for (x,) in samples_for(graph, 64)], io="int8")
    assert result.findings[0].decibels > 40
    assert "varies little about its mean of 60" in result.notes[0]
    assert len(result.graph.nodes) == 1


def test_the_parts_of_a_long_chain_of_concatenations_are_found():
    sketch, x = Sketch(), real(1, 1)
    y, faint = sketch.add(ops.Binary("mul"), x, constant(100)), sketch.add(ops.Unary("tanh"), x)
    for _ in range(1100):
        y = sketch.add(ops.Concatenate(), y, faint)
    assert [str(part) for part in sources(sketch.graph(), 0)] == ["[:, 0]", "[:, 1:1101]"]


def test_a_score_can_reach_1_though_no_sample_has_an_object():
    sketch = Sketch()
    y = sketch.add(
        ops.FullyConnected(), real(1, 16), constant(np.ones((1, 16)) / 4), constant([-6])
    )
    sketch.add(ops.Unary("logistic"), y)
    result = quantized(sketch.graph(), samples_for(sketch.graph(), 64))
    assert outputs(result.graph, [np.full((1, 16), 2.5)])[0] > 0.95
