"""A clamp to the finite floats goes only where it is proved to change nothing."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Evaluator, Tensor
from micro_engine.ops.activation import FLOAT_MAX, is_finite
from micro_engine.options import Options
from micro_engine.passes import run_passes
from tests.support.graphs import Sketch, variable

ADD, MUL = ops.Add(finite=True), ops.Binary("mul", finite=True)
DENSE, RELU6 = ops.FullyConnected(finite=True), ops.Relu("relu6")
LOGISTIC, SAME = ops.Unary("logistic"), ops.Reshape((4, 4))
ODD = np.float32([np.inf, -np.inf, np.nan, FLOAT_MAX, -FLOAT_MAX, 0, 1, -7])


def full(value):
    return Tensor.constant("constant", np.full((4, 4), value, np.float32))


# How many clamps have to stay, and a function of `f`, which adds a node, and of the input.
CASES = {
    "an input may be infinite": (1, lambda f, x: f(ADD, x, full(0))),
    "so may a mask": (1, lambda f, x: f(ADD, f(RELU6, x), full(-np.inf))),
    "a layer after a ReLU6": (0, lambda f, x: f(DENSE, f(SAME, f(RELU6, x)), full(1e3))),
    "its sum may overflow": (1, lambda f, x: f(DENSE, f(RELU6, x), full(2e37))),
    "a small term is rounded away": (1, lambda f, x: f(ADD, f(MUL, x, x), full(1e3))),
    "a large one is not": (2, lambda f, x: f(ADD, f(MUL, x, x), full(1e32))),
    "a factor below 1": (1, lambda f, x: f(MUL, f(ADD, x, x), full(-0.5))),
    "a factor above 1": (2, lambda f, x: f(MUL, f(ADD, x, x), full(1.5))),
    "a gate": (0, lambda f, x: f(MUL, f(LOGISTIC, x), f(RELU6, x))),
    "only a sigmoid reads it": (0, lambda f, x: f(LOGISTIC, f(SAME, f(ADD, x, x)))),
    "another reads it too": (1, lambda f, x: f(ops.Add(), f(LOGISTIC, y := f(ADD, x, x)), y)),
    "a softmax tells the two apart": (1, lambda f, x: f(ops.Softmax(), f(ADD, x, x))),
    "a pool of NaN is minus infinity": (
        1,
        lambda f, x: f(
            ops.MaxPool2D((1, 1), finite=True), f(ops.Reshape((1, 2, 2, 4)), f(RELU6, x))
        ),
    ),
    "padding may be infinite": (
        1,
        lambda f, x: f(ADD, y := f(ops.Pad(((1, 0), (0, 0)), np.inf), f(RELU6, x)), y),
    ),
}


def compiled(write, **options):
    sketch = Sketch()
    write(sketch.add, variable((4, 4), "float32"))
    graph = sketch.graph()
    return graph, [graph, *(each for _, each in run_passes(graph, Options(**options)))][-1]


@pytest.mark.parametrize("case", CASES)
def test_only_idle_clamps_go(case):
    kept, write = CASES[case]
    before, after = compiled(write)
    assert sum(map(is_finite, after.nodes)) == kept
    for value in ODD:
        x = np.full((4, 4), value)
        np.testing.assert_array_equal(Evaluator(after)(x), Evaluator(before)(x))


def test_an_updatable_model_keeps_them_for_other_weights():
    _, after = compiled(CASES["a layer after a ReLU6"][1], updatable=True)
    assert sum(map(is_finite, after.nodes)) == 1
