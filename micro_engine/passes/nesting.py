"""Walks and rewrites a graph together with the subgraphs of its loops and branches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from micro_engine.graph import Graph, Node
from micro_engine.graph.attributes import subgraphs


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Each node, followed by those of its subgraphs."""
    for node in graph.nodes:
        yield node
        for inner in subgraphs(node).values():
            yield from all_nodes(inner)


def everywhere(
    rewrite: Callable[[Graph], Graph], graph: Graph, inside: tuple[type, ...] = (object,)
) -> Graph:
    """Apply `rewrite` to each subgraph, innermost first, and then to `graph`.

    Only the subgraphs of the operators `inside` are visited, by default those of all.
    A subgraph that several nodes hold is rewritten once, so they go on sharing it and its weights.
    If `rewrite` changes nothing anywhere, the result is `graph` itself.
    """

    @cache
    def visit(each: Graph) -> Graph:
        return rewrite(map_nodes(within, each))

    def within(node: Node) -> Node:
        op: Any = node.op
        if not isinstance(node.op, inside):
            return node
        inner = {key: visit(each) for key, each in subgraphs(node).items()}
        return node if inner == subgraphs(node) else replace(node, op=replace(op, **inner))

    return visit(graph)


def map_nodes(rewrite: Callable[[Node], Node], graph: Graph) -> Graph:
    """Apply `rewrite` to each node. If no node changes, the result is `graph` itself."""
    return expand_nodes(lambda node: [rewrite(node)], graph)


def expand_nodes(rewrite: Callable[[Node], Iterable[Node]], graph: Graph) -> Graph:
    """As `map_nodes`, for a `rewrite` that gives any number of nodes in place of one."""
    nodes = tuple(each for node in graph.nodes for each in rewrite(node))
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)
