"""Puts other tensors in the places of some of a graph's."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from micro_engine.graph.graph import Graph, Port, Tensor


def substitute(graph: Graph, new: Mapping[Tensor, Tensor]) -> Graph:
    """Wherever a node reads or writes them, and among the results. The arguments stay."""

    def swap(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(new.get(each, each) for each in tensors)

    return replace(
        graph,
        nodes=tuple(
            replace(n, inputs=swap(n.inputs), outputs=swap(n.outputs)) for n in graph.nodes
        ),
        outputs=tuple(Port(name, new.get(tensor, tensor)) for name, tensor in graph.outputs),
        states=tuple(each._replace(next=new.get(each.next, each.next)) for each in graph.states),
    )
