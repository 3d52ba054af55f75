"""Refinements, which are used where they measure better on samples held out."""

import logging
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import State
from micro_engine.quantization.calibration import calibrate
from micro_engine.quantization.equalization import equalize
from micro_engine.quantization.fitting import fitted_ranges
from micro_engine.quantization.rounding import round_filters
from micro_engine.quantization.samples import Samples
from micro_engine.quantization.survey import Survey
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

FAINT = np.geomspace(1, 0.01, 8)[:, None, None, None]


def gain(graph, samples, unseen, method):
    """In dB on `unseen`, over a result for which nothing was held out, and so nothing refined."""
    refined, plain = (quantized(graph, samples, hold_out=share) for share in (25, 0))
    assert method in refined.methods
    assert not plain.methods
    return decibels(graph, refined.graph, unseen)[0] - decibels(graph, plain.graph, unseen)[0]


def separable(activation):
    sketch, first, second = Sketch(), weights(8, 1, 1, 4), weights(8, 3, 3, 1, seed=1)
    y = sketch.add(
        ops.Conv2D(activation=activation), real(1, 6, 6, 4), constant(3 * FAINT * first.value)
    )
    y = sketch.add(ops.MaxPool2D(), y)
    sketch.add(ops.Conv2D(padding="same"), y, constant(second.value / FAINT))
    return sketch.graph()


def fusion():
    sketch, sizes = Sketch(), np.repeat([1, 0.003], 8)
    loud = sketch.add(ops.FullyConnected("relu"), real(1, 4), weights(8, 4))
    faint = sketch.add(ops.FullyConnected(), real(1, 4), constant(0.003 * weights(8, 4).value))
    both = sketch.add(ops.Concatenate(), loud, faint)
    sketch.add(ops.FullyConnected(), both, constant(weights(4, 16).value / sizes))
    return sketch.graph()


@pytest.mark.parametrize("graph", [separable("relu"), separable("relu6"), fusion()])
def test_equalisation_keeps_the_float_results_and_saves_faint_channels(graph):
    samples = samples_for(graph, 64)
    even = equalize(calibrate(graph, Samples.of(graph, samples)), ())
    assert even is not graph
    np.testing.assert_allclose(outputs(even, samples), outputs(graph, samples), atol=1e-4)
    assert gain(graph, samples, samples_for(graph, 32, seed=2), "equalised channels") > 10


def test_a_tensor_that_is_an_output_too_is_not_equalised():
    graph = separable("relu")
    graph = replace(
        graph, outputs=(*graph.outputs, graph.outputs[0]._replace(tensor=graph.nodes[0].output))
    )
    assert equalize(calibrate(graph, Samples.of(graph, samples_for(graph))), ()) is graph


def test_glitches_do_not_set_the_scale_and_are_named(caplog):
    graph = perceptron(12, 16, 3)
    samples = samples_for(graph, 200)
    for number in (7, 8, 9, 10):
        samples[number][0][0, 3] = 300 - number
    assert gain(graph, samples, samples_for(graph, 50, seed=2), "ranges without outliers") > 20
    with caplog.at_level(logging.WARNING):
        me.quantize(graph, samples)
    assert "sample 7 and 3 more will saturate" in caplog.text


@pytest.mark.parametrize(("every", "factor"), [(8, 30), (40, 8)])
def test_samples_that_are_not_both_rare_and_far_out_keep_their_range(every, factor):
    graph = perceptron(12, 16, 3)
    samples = [x * (1 if n % every else factor) for n, (x,) in enumerate(samples_for(graph, 200))]
    assert decibels(graph, quantized(graph, samples).graph, samples[::every])[0] > 20


def test_an_input_that_never_varies_has_no_covariance_to_compensate_by():
    for bias in (0.1, 0.3, 0.7, 1.3):
        sketch, first = Sketch(), weights(2, 1, 1, 2).value * np.reshape([0, 1], (2, 1, 1, 1))
        y = sketch.add(ops.Conv2D(), real(1, 5, 5, 2), constant(first), constant([bias, 0]))
        sketch.add(ops.Conv2D(), y, weights(2, 3, 3, 1))
        assert quantized(sketch.graph(), samples_for(sketch.graph())).findings[0].decibels > 25


def test_a_fitted_range_cuts_a_long_tail_where_a_search_over_all_ranges_would():
    sketch = Sketch()
    sketch.add(ops.Unary("neg"), real(1, 20_000))
    graph, values = sketch.graph(), np.random.default_rng(0).laplace(size=(32, 1, 20_000))
    survey = Survey(calibrate(graph, Samples.of(graph, zip(np.float32(values)))))
    fitted = fitted_ranges(survey.calibration, survey.ranges)[graph.inputs[0].tensor]

    def error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(np.clip(values, low, high) / step) * step - values).mean()

    best = min(error(-limit, limit) for limit in np.arange(7, 14, 0.5))
    assert error(fitted.low, fitted.high) < 1.03 * best < 0.8 * error(values.min(), values.max())


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("bits", "limits"), [(4, (-8, 7)), (8, (-127, 127))])
def test_compensated_rounding_errs_less_on_correlated_inputs(bits, limits, groups):
    rng, filters = np.random.default_rng(0), weights(8, 100)
    mixing = rng.normal(size=(groups, 100, 10))
    covariance = mixing @ mixing.mT + 0.1 * np.eye(100)

    def error(rounded):
        assert limits[0] <= rounded.value.min() < rounded.value.max() <= limits[1]
        wrong = rounded.value * np.array(rounded.type.quantization.scales)[:, None] - filters.value
        wrong = wrong.reshape(groups, -1, 100)
        return np.einsum("gfi,gij,gfj->", wrong, covariance, wrong)

    nearest, compensated = (
        round_filters(filters, bits, np.zeros(8), c) for c in (None, covariance)
    )
    assert error(compensated) < error(nearest) / 4


def test_layers_that_share_float_filters_share_the_rounded_ones():
    sketch, y = Sketch(), real(1, 32)
    for _ in range(3):  # an exporter may write a copy for each step
        y = sketch.add(ops.Unary("tanh"), sketch.add(ops.FullyConnected(), y, weights(32, 32)))
    result = quantized(sketch.graph(), samples_for(sketch.graph(), 64), weight_bits=4, min_snr=5)
    (shared,) = {node.inputs[1] for node in layers(result.graph)}
    assert np.abs(shared.value).max() <= 8


@pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_keeps_int8_products_and_about_the_noise_of_one_rounding(
    tmp_path, kind, gates
):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        rnn (float[10, 1, 6] x) => (float[1, 4] y) {{
            all, last = {kind}<hidden_size = 16>(x, W, R)
            flat = Flatten(last)
            y = Gemm<transB = 1>(flat, V)
        }}""")
    for name, shape in (("W", (16 * gates, 6)), ("R", (16 * gates, 16)), ("V", (4, 16))):
        values = weights(*shape).value[None if name != "V" else ...] / 2
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, tmp_path / "rnn.onnx")
    graph = me.load(tmp_path / "rnn.onnx")
    samples, unseen = samples_for(graph, 128), samples_for(graph, 12, seed=2)
    assert gain(graph, samples, unseen, "int16 for recurrent state") > 3
    result = quantized(graph, samples).graph
    assert set(layer_types(result)[:-1]) == {"int8"}
    assert_matches_reference(result, unseen[:2])


def test_an_lstm_adds_terms_beyond_8_before_it_saturates_them():
    """The terms are about 12 and -12. Saturated first, they would always add up to 0."""
    sketch, hidden, cell = Sketch(), real(1, 4), real(1, 4)
    terms = [
        sketch.add(ops.FullyConnected(), x, weights(16, 4, seed=seed), constant([bias] * 16))
        for seed, (x, bias) in enumerate(((real(1, 4), 12), (hidden, -12)))
    ]
    later = sketch.add(ops.LstmCell(), *terms, cell)
    graph = sketch.graph(dense(sketch, later[0], 3))
    states = [
        State(*pair, np.zeros((1, 4), "f")) for pair in zip((hidden, cell), later, strict=True)
    ]
    graph = replace(graph, inputs=graph.inputs[:1], states=tuple(states))
    samples = samples_for(graph, 64)
    result = quantized(graph, samples)
    assert decibels(graph, result.graph, samples)[0] > 25
    assert_matches_reference(result.graph, samples[:3])
