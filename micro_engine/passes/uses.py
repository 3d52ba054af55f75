"""How often a graph reads each of its tensors."""

from collections import Counter

from micro_engine.graph import Graph, Node, Tensor


def count_uses(graph: Graph) -> Counter[Tensor]:
    """Being one of the graph's results counts as a use."""
    return Counter([*graph.results, *(tensor for node in graph.nodes for tensor in node.inputs)])


def sole_producers(graph: Graph) -> dict[Tensor, Node]:
    """The producer of each tensor that is used once."""
    uses = count_uses(graph)
    return {each: node for node in graph.nodes for each in node.outputs if uses[each] == 1}
