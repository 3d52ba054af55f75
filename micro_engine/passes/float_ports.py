"""Inputs and outputs of float16 or float64. Each has a Cast, and all between them is float32."""

from collections.abc import Mapping
from dataclasses import replace

from micro_engine import ops
from micro_engine.graph import Graph, Node, Port, Tensor
from micro_engine.ops.operands import PORT_FLOATS


def float32_ports(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """The graph without those Casts, as passes want it, and by name the types that ports had."""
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
    return stripped, {name: t.dtype for name, t in (*graph.inputs, *graph.outputs) if t in new}


def cast_ports(dtypes: Mapping[str, str], graph: Graph) -> Graph:
    """Gives each port that `dtypes` names that type, unless an option has made it an integer."""
    first, last = list[Node](), list[Node]()

    def cast(port: Port, nodes: list[Node]) -> Port:
        name, inner = port
        if name not in dtypes or inner.dtype != "float32":
            return port
        outer = Tensor(f"{name}/{dtypes[name]}", replace(inner.type, dtype=dtypes[name]))
        source, result = (outer, inner) if nodes is first else (inner, outer)
        nodes.append(Node(f"{name}/Cast", ops.Cast(result.dtype), (source,), (result,)))
        return Port(name, outer)

    inputs = tuple(cast(port, first) for port in graph.inputs)
    outputs = tuple(cast(port, last) for port in graph.outputs)
    if not first and not last:
        return graph
    return replace(graph, inputs=inputs, outputs=outputs, nodes=(*first, *graph.nodes, *last))
