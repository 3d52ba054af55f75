"""Layers with four-bit weights, just large enough to be stored two to a byte."""

from dataclasses import replace

from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.graphs import Sketch
from tests.support.layers import add_int16_product, add_product, source
from tests.support.vectors import gate


def narrowed(graph):
    """The graph with the top four bits of each int8 weight, and scales and biases to match."""
    shared = {}

    def narrow(node):
        if not isinstance(node.op, ops.Conv2D | ops.FullyConnected):
            return node
        x, weights, *bias = node.inputs
        found = weights.type.quantization
        scales = replace(found, scales=tuple(16 * scale for scale in found.scales))
        shared.setdefault(weights, Tensor.constant(weights.name, weights.value >> 4, scales))
        bias = [Tensor.constant(each.name, each.value >> 4) for each in bias]
        return replace(node, inputs=(x, shared[weights], *bias))

    return replace(graph, nodes=tuple(map(narrow, graph.nodes)))


def graphs(rng):
    """A "heavy" filter is all -8 or all 7. A prime number of them makes a last panel step back."""
    sketch = Sketch()
    for shape, filters, temper, attributes in [
        ((1, 3, 9, 4), (17, 3, 3, 4), "signed", {"padding": ((0, 0), (1, 1))}),
        ((1, 1, 7, 33), (19, 1, 1, 33), "signed", {}),
        ((1, 1, 4, 7), (29, 1, 3, 7), "wild", {"padding": "same"}),
        ((1, 2, 3, 18), (16, 2, 2, 9), "heavy", {"padding": "same", "strides": (2, 1)}),
    ]:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, temper, **attributes)
    for filters, temper in [((12, 83), "narrow"), ((3, 530), "dead")]:
        add_product(sketch, rng, ops.FullyConnected, source(rng, (1, filters[1])), filters, temper)
    gate(sketch, rng, source(rng, (2, 32)), 16)
    add_int16_product(sketch, rng, ops.FullyConnected(), (1, 50), (11, 50))
    add_int16_product(sketch, rng, ops.Conv2D(), (1, 2, 4, 10), (13, 2, 2, 10), ("int8", "int32"))
    yield narrowed(sketch.graph())
