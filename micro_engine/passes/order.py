"""Orders a graph's branches so that fewer bytes are live at the peak."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.traits import traits_of


def order_branches(graph: Graph) -> Graph:
    ordered = _hungriest_first(graph)
    saves_ram = peak_bytes(graph, ordered) < peak_bytes(graph, graph.nodes)
    if saves_ram and _copying_updates(ordered) <= _copying_updates(graph.nodes):
        return replace(graph, nodes=ordered)
    return graph


def peak_bytes(graph: Graph, nodes: Sequence[Node]) -> int:
    """The most bytes that are live at once in this order, if no two tensors share memory."""
    uses = Counter([*graph.results, *(tensor for node in nodes for tensor in node.inputs)])
    live = peak = sum(port.tensor.type.bytes for port in graph.inputs)
    lasting = {state.current for state in graph.states}
    for node in nodes:
        live += _bytes(node.outputs)
        peak = max(peak, live)
        uses.subtract(node.inputs)
        live -= _bytes([t for t in {*node.inputs, *node.outputs} - lasting if not uses[t]])
    return peak


def _copying_updates(nodes: Sequence[Node]) -> set[Node]:
    """The updates that cannot work in place, because a later node reads the old value.

    In a loop, such a node copies its whole tensor on every turn.
    """
    last_readers = {tensor: node for node in nodes for tensor in node.inputs}
    updates = (node for node in nodes if traits_of(node).updates_in_place)
    return {node for node in updates if last_readers[node.inputs[0]] is not node}


def _bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.type.bytes for tensor in tensors if tensor.data is None)


def _hungriest_first(graph: Graph) -> tuple[Node, ...]:
    """The nodes one branch at a time, starting with the branch whose peak most exceeds its output.

    That is the best such order for a tree, and a good guess for anything else.
    """
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    peaks: dict[Node, int] = {}

    def branches(tensors: Sequence[Tensor]) -> list[Node]:
        feeding = dict.fromkeys(producers[tensor] for tensor in tensors if tensor in producers)
        return sorted(feeding, key=lambda node: _bytes(node.outputs) - peaks[node])

    for node in graph.nodes:
        held, peaks[node] = 0, _bytes((*node.inputs, *node.outputs))
        for branch in branches(node.inputs):
            peaks[node] = max(peaks[node], held + peaks[branch])
            held += _bytes(branch.outputs)

    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(branches(graph.results))]
    while stack:
        node, is_fed = stack.pop()
        if is_fed:
            ordered[node] = None
        elif node not in ordered:
            stack += [(node, True), *((each, False) for each in reversed(branches(node.inputs)))]
    return tuple(ordered)
