"""Gives a graph's integer inputs the scale and zero point with which they are dequantised."""

from collections import defaultdict
from dataclasses import replace

from micro_engine.graph import Graph, Port, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.ops.traits import traits_of


def quantize_inputs(graph: Graph) -> Graph:
    """An integer input takes the quantisation that all of its readers give it.

    A reader gives one through a Reshape that changes only the quantisation parameters.
    """
    types = defaultdict(set, {tensor: {tensor.type} for tensor in graph.results})
    for node in graph.nodes:
        for tensor in node.inputs:
            relabels = traits_of(node).keeps_order and node.output.shape == tensor.shape
            types[tensor].add(node.output.type if relabels else tensor.type)
    agreed = {tensor: types[tensor].pop() for _, tensor in graph.inputs if len(types[tensor]) == 1}
    new = {t: Tensor(t.name, type_) for t, type_ in agreed.items() if type_ != t.type}
    if not new:
        return graph
    inputs = tuple(Port(name, new.get(tensor, tensor)) for name, tensor in graph.inputs)
    return substitute(replace(graph, inputs=inputs), new)
