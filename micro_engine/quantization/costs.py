"""Estimates what a quantised graph takes of a core, by the kernels that its nodes would get."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.graph.attributes import all_tensors, subgraphs
from micro_engine.kernels import stores_nibbles
from micro_engine.lowering.selection import Selection
from micro_engine.ops.product import has_four_bits
from micro_engine.ops.traits import traits_of
from micro_engine.options import Options
from micro_engine.passes.nesting import all_nodes
from micro_engine.program import CALL_CYCLES
from micro_engine.quantization.calibration import Calibration


class Costs:
    """For the quantised forms of one calibrated graph. Fusions and shared code are left out."""

    def __init__(self, calibration: Calibration, target: str) -> None:
        self._options = Options(target=target)
        self._known: dict[object, Array] = {}
        seen, count = calibration.statistics, len(calibration.samples)
        self._turns = {  # how often each graph runs for one sample
            graph: max((seen[t].count for t in all_tensors(graph) if t in seen), default=0) / count
            for graph in _graphs(calibration.graph)
        } | {calibration.graph: 1.0}
        self._graph = calibration.graph
        self._node_turns = {n: turns for graph, turns in self._turns.items() for n in graph.nodes}

    def __call__(self, graph: Graph) -> Array:
        """Its modelled cycles, its bytes of constants, and the bytes that its nodes write."""
        pairs = zip(_graphs(self._graph), _graphs(graph), strict=True)
        return self._sum((node, self._turns[old]) for old, new in pairs for node in new.nodes)

    def of_nodes(self, forms: Mapping[Node, Node]) -> Array:
        """Likewise for some nodes of the float graph, each in the form that is given for it."""
        return self._sum((new, self._node_turns[old]) for old, new in forms.items())

    def _sum(self, runs: Iterable[tuple[Node, float]]) -> Array:
        total, stored = np.zeros(3), set[Tensor]()
        for node, turns in runs:
            if not subgraphs(node):
                filters = set(node.inputs[1:2] if traits_of(node).has_filters else ())
                total += self._node(node) * (turns, stored.isdisjoint(filters), 1)
                stored |= filters
        return total

    def _node(self, node: Node) -> Array:
        """Nodes that differ only in their scales and weights are taken to cost the same."""
        types = [replace(each.type, quantization=None) for each in (*node.inputs, *node.outputs)]
        key = node.op, *types, traits_of(node).has_filters and has_four_bits(node.inputs[1])
        if key not in self._known:
            step, _ = Selection([node], self._options).fastest(node, lambda candidate: True)
            written = sum(tensor.type.bytes for tensor in node.outputs) * bool(step.kernel)
            cycles = step.cycles + CALL_CYCLES * bool(step.kernel)
            self._known[key] = np.array([cycles, step.constant_bytes, written], np.float64)
        return self._known[key]


def constant_bytes(graph: Graph) -> int:
    """The size of all weights, biases and other constants, with four bytes for each scale.

    Equal constants count once, as they do in an image.
    """
    nodes = list(all_nodes(graph))
    packed = {node.inputs[1] for node in nodes if stores_nibbles(node)}
    sizes = {
        (each.type, each.value.tobytes()): (
            each.type.bytes // (2 if each in packed else 1)
            + (4 * len(each.type.quantization.scales) if each.type.quantization else 0)
        )
        for node in nodes
        for each in node.inputs
        if each.data is not None
    }
    return sum(sizes.values())


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in subgraphs(node).values():
            yield from _graphs(inner)
