"""Inputs and outputs of float16 or float64. Each has a Cast, and all between them is float32."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import starmap

from micro_engine import ops
from micro_engine.graph import Graph, Node, Port, Tensor
from micro_engine.graph.graph import PortKey, port_keys
from micro_engine.ops.operands import PORT_FLOATS


def float32_ports(graph: Graph) -> tuple[Graph, dict[PortKey, str]]:
    """The graph without those Casts, as passes want it, and the types that ports had."""
    new: dict[Tensor, Tensor] = {}
    casts, inputs = set(), {port.tensor for port in graph.inputs}
    for tensor in (port.tensor for port in (*graph.inputs, *graph.outputs)):
        if (
            tensor.dtype in PORT_FLOATS
            and graph.arguments.count(tensor) + graph.results.count(tensor) == 1
        ):
            nodes = [node for node in graph.nodes if tensor in (*node.inputs, *node.outputs)]
            if len(nodes) == 1 and isinstance(nodes[0].op, ops.Cast):
                new[tensor] = nodes[0].output if tensor in inputs else nodes[0].inputs[0]
                casts.add(nodes[0])
    if not new:
        return graph, {}
    stripped = replace(
        graph,
        inputs=tuple(Port(name, new.get(tensor, tensor)) for name, tensor in graph.inputs),
        outputs=tuple(Port(name, new.get(tensor, tensor)) for name, tensor in graph.outputs),
        nodes=tuple(node for node in graph.nodes if node not in casts),
    )
    return stripped, {key: port.tensor.dtype for key, port in _keyed(graph) if port.tensor in new}


def cast_ports(dtypes: Mapping[PortKey, str], graph: Graph) -> Graph:
    """Gives each port in `dtypes` that type, unless an option has made it an integer."""
    first, last = list[Node](), list[Node]()

    def cast(key: PortKey, port: Port) -> Port:
        name, inner = port
        if key not in dtypes or inner.dtype != "float32":
            return port
        outer = Tensor(f"{name}/{dtypes[key]}", replace(inner.type, dtype=dtypes[key]))
        source, result, nodes = (outer, inner, first) if key.is_input else (inner, outer, last)
        nodes.append(Node(f"{name}/Cast", ops.Cast(result.dtype), (source,), (result,)))
        return Port(name, outer)

    ports, count = tuple(starmap(cast, _keyed(graph))), len(graph.inputs)
    if not first and not last:
        return graph
    nodes = (*first, *graph.nodes, *last)
    return replace(graph, inputs=ports[:count], outputs=ports[count:], nodes=nodes)


def _keyed(graph: Graph) -> Iterator[tuple[PortKey, Port]]:
    keys = port_keys(*([port.name for port in side] for side in (graph.inputs, graph.outputs)))
    return zip(keys, (*graph.inputs, *graph.outputs), strict=True)
