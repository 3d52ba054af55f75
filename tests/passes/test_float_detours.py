import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.passes.float_detours import tabulate_float_detours
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable

EVERY_VALUE = np.arange(-128, 128).astype(np.int8).reshape(16, 16)


def constant(values):
    return Tensor.constant("c", np.array(values, np.float32))


def dequantized(sketch):
    return sketch.add(ops.Dequantize(), variable((16, 16), scale=0.04, zero_point=11))


def elu(sketch, x):
    return sketch.add(ops.Unary("elu", 1.0), x)


def mish(sketch, x):
    raised = sketch.add(ops.Add(), sketch.add(ops.Unary("exp"), x), constant(1))
    gate = sketch.add(ops.Unary("tanh"), sketch.add(ops.Unary("log"), raised))
    return sketch.add(ops.Binary("mul"), x, gate)


def logarithm(sketch, x):
    """Its results include NaN and an infinity."""
    return sketch.add(ops.Unary("log"), x)


def per_channel(sketch, x):
    return sketch.add(ops.Add(), x, constant(range(16)))


def two_tensors(sketch, x):
    return sketch.add(ops.Add(), x, dequantized(sketch))


def broadcast(sketch, x):
    return sketch.add(ops.Add(), x, constant([[[1]]]))


def detour(function, dtype="int8"):
    sketch = Sketch()
    sketch.add(ops.Quantize(dtype), function(sketch, dequantized(sketch)), scale=0.03)
    return sketch.graph()


@pytest.mark.parametrize("function", [elu, mish, logarithm])
def test_a_float_function_between_int8_tensors_is_one_table(function):
    model = assert_matches_reference(detour(function), [[EVERY_VALUE]])
    assert kernel_names(model) == ["lookup_s8_c"]


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(per_channel, "int8"), (two_tensors, "int8"), (broadcast, "int8"), (elu, "int16")],
)
def test_what_a_table_of_int8_cannot_hold_stays(function, dtype):
    graph = detour(function, dtype)
    assert tabulate_float_detours(graph) is graph
