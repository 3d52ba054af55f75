"""Turns elementwise int8 operators that depend on one tensor alone into a single table.

That covers arithmetic with a scalar, chains of activations, and the likes of x * sigmoid(x).
"""

from dataclasses import replace
from typing import NamedTuple

from micro_engine import ops
from micro_engine.errors import Error
from micro_engine.graph import Array, Graph, Node, Origin, Tensor, evaluate_node
from micro_engine.ops.lookup import EVERY_INT8
from micro_engine.ops.traits import data_inputs, traits_of


class _Function(NamedTuple):
    """A tensor as a table of its value for each int8 value of `argument`."""

    argument: Tensor
    table: Array
    origins: tuple[Origin, ...]


def tabulate(graph: Graph) -> Graph:
    """The nodes that a table replaces stay in the graph, unread, until `prune` drops them."""
    functions: dict[Tensor, _Function] = {}
    nodes = []
    for node in graph.nodes:
        if function := _as_function(node, functions):
            functions[node.output] = function
            # A lone function of one tensor keeps its operator, whose kernel is a table already.
            if data_inputs(node) != (function.argument,):
                inputs = function.argument, Tensor.constant(f"{node.name}/table", function.table)
                node = replace(node, op=ops.Lookup(), inputs=inputs, origins=function.origins)
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _as_function(node: Node, functions: dict[Tensor, _Function]) -> _Function | None:
    """The node's output as a table over one tensor, given the `functions` of earlier outputs."""
    if not traits_of(node).elementwise:
        return None
    data = data_inputs(node)
    if not all(_is_quantized_int8(tensor) for tensor in (*data, node.output)):
        return None
    parts = {
        tensor: functions.get(tensor, _Function(tensor, EVERY_INT8, ()))
        for tensor in data
        if tensor.data is None
    }
    arguments = {part.argument for part in parts.values()}
    are_scalars = all(tensor.type.size == 1 for tensor in data if tensor not in parts)
    if len(arguments) != 1 or not are_scalars:
        return None
    (argument,) = arguments
    if argument.shape != node.output.shape:
        return None
    values = [parts[t].table if t in parts else t.value.reshape(1) for t in data]
    values += [parameter.value for parameter in node.inputs[len(data) :]]
    output = Tensor(node.name, replace(node.output.type, shape=(256,)))
    try:
        (table,) = evaluate_node(replace(node, outputs=(output,)), values)
    except Error:  # some value ends the run, as a divisor of zero does, and a table cannot do that
        return None
    origins = (*node.origins, *(origin for part in parts.values() for origin in part.origins))
    return _Function(argument, table, tuple(dict.fromkeys(origins)))


def _is_quantized_int8(tensor: Tensor) -> bool:
    found = tensor.type.quantization
    return tensor.dtype == "int8" and found is not None and found.axis is None
