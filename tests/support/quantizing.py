"""Small float graphs to quantise, and figures of the results that owe nothing to the quantiser."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Evaluator, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import all_nodes
from micro_engine.quantization import Request, quantize_graph
from tests.support.graphs import Sketch, random_inputs, variable


def real(*shape):
    return variable(shape, "float32")


def constant(value, dtype=np.float32):
    return Tensor.constant("constant", np.asarray(value, dtype))


def weights(*shape, seed=0):
    return constant(np.random.default_rng(seed).normal(size=shape) / np.prod(shape[1:]) ** 0.5)


def dense(sketch, x, *widths):
    """Dense layers of those widths, with a ReLU after all but the last."""
    for seed, width in enumerate(widths, 1):
        op = ops.FullyConnected("relu" if seed < len(widths) else "none")
        x = sketch.add(op, x, weights(width, x.shape[-1], seed=seed))
    return x


def perceptron(depth, *widths):
    sketch = Sketch()
    dense(sketch, real(1, depth), *widths)
    return sketch.graph()


def samples_for(graph, count=24, seed=1):
    rng = np.random.default_rng(seed)
    return [tuple(random_inputs(rng, graph)) for _ in range(count)]


def quantized(graph, samples, labels=None, **request):
    return quantize_graph(graph, samples, Request(**request), labels)


def outputs(graph, samples):
    """Each output's values for all the samples, one by one."""
    model = Evaluator(graph)
    given = (each if isinstance(each, tuple) else [np.float32(each)] for each in samples)
    return [np.stack(each) for each in zip(*(model(*sample) for sample in given), strict=True)]


def snr(right, given):
    return -10 * np.log10(np.square(right - given).sum() / np.square(right).sum() + 1e-20)


def decibels(graph, quantized, samples):
    """Of each output."""
    return list(map(snr, outputs(graph, samples), outputs(quantized, samples)))


def kinds(graph):
    return [type(node.op).__name__ for node in all_nodes(graph)]


def in_float(graph):
    """The operators that read floats, but for the conversions."""
    return [
        type(node.op).__name__
        for node in all_nodes(graph)
        if node.inputs[0].dtype == "float32" and not isinstance(node.op, ops.Quantize)
    ]


def layers(graph):
    return [node for node in all_nodes(graph) if traits_of(node).has_filters]


def layer_types(graph):
    return [node.inputs[0].dtype for node in layers(graph)]
