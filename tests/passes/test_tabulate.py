import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from micro_engine.passes.tabulate import tabulate
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable

EVERY_VALUE = np.arange(-128, 128).astype(np.int8).reshape(16, 16)


def constant(values):
    return Tensor.constant("c", np.array(values, np.int8), Quantization.per_tensor(0.05, -3))


def swish(sketch, x):
    return sketch.add(ops.Binary("mul"), x, sketch.add(ops.Unary("logistic"), x), scale=0.03)


def hard_sigmoid(sketch, x):
    raised = sketch.add(ops.Add("relu6"), constant(57), x, scale=0.024, zero_point=-128)
    return sketch.add(ops.Binary("mul"), raised, constant([0]), scale=0.004, zero_point=-128)


def per_channel(sketch, x):
    return sketch.add(ops.Binary("mul"), swish(sketch, x), constant(range(16)), scale=0.02)


def halved(sketch, x):
    return sketch.add(ops.Binary("div"), swish(sketch, x), constant(37), scale=0.02)


def after_a_table(sketch, x):
    table = Tensor.constant("table", np.roll(EVERY_VALUE.ravel(), 7))
    return swish(sketch, sketch.add(ops.Lookup(), x, table, scale=0.03))


@pytest.mark.parametrize(
    ("function", "steps"),
    [(swish, 1), (hard_sigmoid, 1), (halved, 1), (after_a_table, 1), (per_channel, 2)],
)
def test_a_function_of_one_tensor_is_one_table(function, steps):
    sketch = Sketch()
    function(sketch, variable((16, 16), scale=0.04, zero_point=11))
    kernels = kernel_names(assert_matches_reference(sketch.graph(), [[EVERY_VALUE]]))
    assert (kernels[0], len(kernels)) == ("lookup_s8_c", steps)


def test_a_division_whose_divisor_may_be_zero_is_no_table():
    sketch = Sketch()
    sketch.add(ops.Binary("div"), constant(37), variable((16, 16), scale=0.04), scale=0.02)
    graph = sketch.graph()
    assert tabulate(graph) is graph
