"""Reads the attributes and subgraphs of any operator, and lists a graph's tensors."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from micro_engine.graph.graph import Graph, Node, Tensor


def attributes(op: Any) -> dict[str, Any]:
    """The operator's fields: numbers, bools, strings, None, tuples of those, and graphs."""
    return {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}


def subgraphs(node: Node) -> dict[str, Graph]:
    return {key: value for key, value in attributes(node.op).items() if isinstance(value, Graph)}


def all_tensors(graph: Graph) -> Iterator[Tensor]:
    """The graph's tensors, each once, in order of first use. Subgraphs are not entered."""
    operands = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    return iter(dict.fromkeys((*graph.arguments, *operands, *graph.results)))
