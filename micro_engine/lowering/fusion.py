"""Finds the elementwise nodes that can run as part of the node that feeds them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from micro_engine import ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.fused import fuse
from micro_engine.ops.traits import traits_of
from micro_engine.targets import Target


def fuse_elementwise(
    nodes: Sequence[Node], results: Iterable[Tensor], target: Target
) -> tuple[Node, ...]:
    """An epilogue has to follow its layer directly, or through reshapes, so that no tensor lives
    longer. A padding moves down to its reader, since its input is the smaller tensor."""
    uses = Counter([*results, *(tensor for node in nodes for tensor in set(node.inputs))])
    kept: list[Node] = []
    pads: dict[Tensor, Node] = {}
    for node in nodes:
        sole = [tensor for tensor in node.inputs if uses[tensor] == 1]
        chains = [(tensor, [pads[tensor]]) for tensor in sole if tensor in pads]
        chains += [(tensor, chain) for tensor in sole if (chain := _latest(kept, tensor, uses))]
        for tensor, chain in chains:
            if fused := fuse(chain[0], tensor, node, target):
                for each in chain:
                    kept.remove(each)
                node = fused
                break
        kept.append(node)
        if isinstance(node.op, ops.Pad):
            pads[node.output] = node
    return tuple(kept)


def _latest(nodes: list[Node], tensor: Tensor, uses: Counter[Tensor]) -> list[Node]:
    """The last of `nodes` that computes, and the reshapes after it, if they give `tensor` alone."""
    for index in reversed(range(len(nodes))):
        if nodes[index].outputs != (tensor,) or uses[tensor] != 1:
            break
        if not traits_of(nodes[index]).keeps_order:
            return nodes[index:]
        tensor = nodes[index].inputs[0]
    return []
