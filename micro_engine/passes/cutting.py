"""Applies `--outputs` to a graph. The nodes that this leaves unused stay until `prune`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from micro_engine.errors import require
from micro_engine.graph import Graph, Port
from micro_engine.graph.attributes import all_tensors
from micro_engine.spelling import find_tensor, nearest


def cut(input_shapes: Mapping[str, Sequence[int]], outputs: Sequence[str], graph: Graph) -> Graph:
    """Ends the graph at the tensors `outputs`. Its shapes are fixed: `input_shapes` must agree."""
    shapes = {name: tensor.shape for name, tensor in graph.inputs}
    for name, shape in input_shapes.items():
        require(name in shapes, f"it has no input {name!r}{nearest(name, shapes)}")
        require(tuple(shape) == shapes[name], f"input {name!r} is fixed at {list(shapes[name])}")
    if not outputs:
        return graph
    ports = {port.name for port in graph.outputs}  # a uint8 one shares its name with its int8 form
    inner = ((tensor.name, tensor) for tensor in all_tensors(graph) if tensor.name not in ports)
    named = [*graph.outputs, *inner]
    return replace(graph, outputs=tuple(Port(n, find_tensor(n, named)) for n in outputs))
