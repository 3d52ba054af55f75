"""Turns a detour from int8 through float and back into a table.

A converter that has no integer form of an activation, as TensorFlow's has none of ELU, puts the
float operator between a Dequantize and a Quantize. Only 256 values can take that way.
"""

from dataclasses import replace

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Tensor, evaluate_node
from micro_engine.ops.lookup import EVERY_INT8
from micro_engine.ops.traits import dequantizes, quantizes, traits_of


def tabulate_float_detours(graph: Graph) -> Graph:
    """The nodes that a table replaces stay in the graph, unread, until `prune` drops them."""
    detours: dict[Tensor, tuple[Node, ...]] = {}  # for a float tensor, the nodes from int8 to it
    nodes = []
    for node in graph.nodes:
        if dequantizes(node) and _has_one_int8_scale(node.inputs[0]):
            detours[node.output] = (node,)
        elif detour := _continued(node, detours):
            if node.output.dtype == "float32":
                detours[node.output] = detour
            elif quantizes(node) and _has_one_int8_scale(node.output):
                node = _as_table(detour)
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _continued(node: Node, detours: dict[Tensor, tuple[Node, ...]]) -> tuple[Node, ...]:
    """The nodes up to and with `node`, if it combines scalars and detours of one tensor alone."""
    if not traits_of(node).elementwise:
        return ()
    varying = [tensor for tensor in node.inputs if tensor.data is None or tensor.type.size != 1]
    if not all(tensor in detours and tensor.shape == node.output.shape for tensor in varying):
        return ()
    if len({detours[tensor][0].inputs[0] for tensor in varying}) != 1:
        return ()
    return (*dict.fromkeys(each for tensor in varying for each in detours[tensor]), node)


def _as_table(detour: tuple[Node, ...]) -> Node:
    source, last = detour[0].inputs[0], detour[-1]
    values: dict[Tensor, Array] = {source: EVERY_INT8}
    for node in detour:
        operands = [values[t] if t in values else t.value.reshape(1) for t in node.inputs]
        output = Tensor(node.name, replace(node.output.type, shape=EVERY_INT8.shape))
        (values[node.output],) = evaluate_node(replace(node, outputs=(output,)), operands)
    table = Tensor.constant(f"{last.name}/table", values[last.output])
    origins = tuple(dict.fromkeys(origin for node in detour for origin in node.origins))
    return replace(last, op=ops.Lookup(), inputs=(source, table), origins=origins)


def _has_one_int8_scale(tensor: Tensor) -> bool:
    found = tensor.type.quantization
    return tensor.dtype == "int8" and found is not None and found.axis is None
