"""A layer and the data moves after it, across which an operator may go into the layer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from micro_engine.graph import Node, Tensor
from micro_engine.ops.activation import activation_of
from micro_engine.ops.traits import traits_of

_MAX_MOVES = 12  # reshapes, transposes and slices


def layer_chain(tensor: Tensor, producers: Mapping[Tensor, Node]) -> list[Node]:
    """A layer without an activation, and the data moves that lead from it to `tensor`.

    Empty if there is no such layer. `producers` has only the tensors with one reader.
    """
    chain: list[Node] = []
    while (node := producers.get(tensor)) and len(chain) <= _MAX_MOVES:
        chain.insert(0, node)
        if traits_of(node).has_filters:
            return chain if activation_of(node) == "none" else []
        if not traits_of(node).copies_once:
            break
        tensor = node.inputs[0]
    return []


def rewired(chain: Sequence[Node], last: Tensor) -> list[Node]:
    """The chain, ending in `last`. The tensors on the way hold new values, so lose their source."""
    outputs = [*(replace(node.output, source=None) for node in chain[:-1]), last]
    sources = [chain[0].inputs[0], *outputs]
    return [
        replace(node, inputs=(source, *node.inputs[1:]), outputs=(output,))
        for node, source, output in zip(chain, sources, outputs, strict=False)
    ]
