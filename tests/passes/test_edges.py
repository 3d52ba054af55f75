"""`--input-type` and `--output-type`."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.support.graphs import Sketch, variable
from tests.support.pipelines import loaded, passing

STORED = np.random.default_rng(0).integers(-128, 128, (1, 4, 6, 2))


def with_edges(edge="float32", transposes=False):
    """An int8 pooling with scale 0.25 and zero point -8, between two conversions."""
    sketch, shape = Sketch(), (1, 2, 4, 6) if transposes else (1, 4, 6, 2)
    x = variable(shape, edge, *[0.25, 120] * (edge == "uint8"))
    x = sketch.add(ops.Transpose((0, 2, 3, 1)), x) if transposes else x
    x = sketch.add(
        ops.MaxPool2D((2, 2), (2, 2)), sketch.add(ops.Quantize(), x, scale=0.25, zero_point=-8)
    )
    if edge == "uint8":
        x = sketch.add(ops.Quantize(edge), x, scale=0.25, zero_point=120)
    else:
        x = sketch.add(ops.Dequantize(), x)
    return sketch.graph(sketch.add(ops.Reshape((12,)), x) if transposes else x)


@pytest.mark.parametrize("model", [("float32",), ("float32", True), ("uint8",)])
@pytest.mark.parametrize(("dtype", "shift"), [("int8", 0), ("uint8", 128)])
def test_the_edges_hold_the_models_own_integers(model, dtype, shift):
    graph = loaded(with_edges(*model), input_type=dtype, output_type=dtype)
    for _, tensor in (*graph.inputs, *graph.outputs):
        assert (tensor.dtype, tensor.type.scale, tensor.type.zero_point) == (dtype, 0.25, shift - 8)
    given = np.moveaxis(STORED, 3, 1) if model[1:] else STORED
    (output,) = Evaluator(graph)((given + shift).astype(dtype))
    assert (output.ravel() == STORED.reshape(2, 2, 3, 2, 2).max((1, 3)).ravel() + shift).all()
    conversions = [n for n in graph.nodes if isinstance(n.op, ops.Quantize | ops.Dequantize)]
    assert len(conversions) == 2 * (dtype == "uint8")


def test_plain_integers_stay_as_they_are():
    graph = loaded(passing((1, 3), "int32"), input_type="int8", output_type="int8")
    assert graph.inputs[0].tensor.dtype == graph.outputs[0].tensor.dtype == "int32"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (passing((1, 3)), {"input_type": "int8"}, "input 'in0': the model computes it in float"),
        (passing((1, 3)), {"output_type": "int8"}, "output 'out0': the model computes it in float"),
        (with_edges(), {"input_type": "int16"}, "the model holds it as int8"),
        (with_edges(), {"output_type": "float64"}, "must be int8, uint8 or int16"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(me.Error, match=message):
        loaded(model, **options)
