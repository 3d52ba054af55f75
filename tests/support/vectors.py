"""For the tests of vector and float kernels: their graphs."""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.graphs import Sketch, variable
from tests.support.layers import pick


def as_float(graph, rng):
    """With new weights, any activation, and now and then no bias."""
    sketch = Sketch()
    tensors = {port.tensor: variable(port.tensor.shape, "float32") for port in graph.inputs}
    for node in graph.nodes:
        op, inputs = node.op, [tensors[each] for each in node.inputs if each.data is None]
        if hasattr(op, "activation"):
            op = replace(op, activation=pick(rng, "none", "relu", "relu6", "relu_n1_to_1"))
        if isinstance(op, ops.Conv2D | ops.FullyConnected):
            shape = node.inputs[1].shape
            values = (
                rng.normal(0, 2 / np.sqrt(np.prod(shape[1:])), shape),
                rng.normal(size=shape[0]),
            )
            values = values[: pick(rng, 1, 2, 2)]
            inputs += [Tensor.constant("values", each.astype(np.float32)) for each in values]
        tensors[node.output] = sketch.add(op, *inputs)
    return sketch.graph(*(tensors[port.tensor] for port in graph.outputs))


def float_layers(kinds, seed):
    """Independent layers, of as many of `kinds` as a model can have inputs for."""
    rng, sketch = np.random.default_rng(seed), Sketch()
    for kind in kinds:
        if not sketch.draft.nodes or len(sketch.graph().inputs) < 15:
            kind(sketch, rng, "signed")
    return as_float(sketch.graph(), rng)


def gate(sketch, rng, x, filters):
    """A dense layer from int8 to int16, some of whose results saturate."""
    values = rng.integers(-128, 128, (filters, x.shape[-1]), np.int8)
    weights = Tensor.constant("weights", values, Quantization.per_tensor(0.4))
    sketch.add(ops.FullyConnected(dtype="int16"), x, weights, scale=x.type.scale)
