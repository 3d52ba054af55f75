"""Which samples are held out, and what is reported on them."""

from dataclasses import replace

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import State
from tests.support.graphs import Sketch
from tests.support.quantizing import (
    constant,
    outputs,
    perceptron,
    quantized,
    real,
    samples_for,
    snr,
)


def leaky_sum():
    sketch, total = Sketch(), real(1, 4)
    later = sketch.add(ops.Add(), real(1, 4), sketch.add(ops.Binary("mul"), total, constant(0.95)))
    graph = sketch.graph()
    inputs = tuple(port for port in graph.inputs if port.tensor is not total)
    return replace(graph, inputs=inputs, states=(State(total, later, np.zeros((1, 4), "f")),))


@pytest.mark.parametrize("graph", [perceptron(4, 4), leaky_sum()])
def test_the_report_is_on_a_quarter_that_calibration_never_saw(graph):
    samples = samples_for(graph, 131)
    result = quantized(graph, samples)
    held = result.measured.rows
    assert result.calibrated + len(held) == 131
    assert 24 <= len(held) <= 36
    right, given = (outputs(each, samples)[0][held] for each in (graph, result.graph))
    assert result.findings[0].decibels == pytest.approx(snr(right, given), abs=0.01)


def test_the_samples_with_an_inputs_extremes_are_never_held_out():
    graph = perceptron(1, 2)
    for values in np.random.default_rng(0).normal(size=(8, 16, 1)):
        held = quantized(graph, values, hold_out=75).measured.rows
        assert {values.argmin(), values.argmax()}.isdisjoint(held)


@pytest.mark.parametrize(("count", "share"), [(15, 25), (40, 0)])
def test_none_are_held_out_of_few_or_on_request(count, share):
    graph = perceptron(4, 4)
    result = quantized(graph, samples_for(graph, count), hold_out=share)
    assert result.calibrated == len(result.measured) == count
