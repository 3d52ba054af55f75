"""Finds the nodes that can run as part of the node that feeds them."""

from collections import Counter
from collections.abc import Iterable, Sequence

from micro_engine import ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.best_class import WithBestClass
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


def fuse_best_classes(nodes: Sequence[Node], results: Iterable[Tensor]) -> tuple[Node, ...]:
    """Joins an argmax and its cast to int64 to the trees or the dense layer that it reads."""
    uses = Counter([*results, *(tensor for node in nodes for tensor in set(node.inputs))])
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    changed: dict[Node, Node | None] = {}
    for cast in (node for node in nodes if node.op == ops.Cast("int64")):
        chain = [cast]
        while (node := producers.get(chain[-1].inputs[0])) and uses[chain[-1].inputs[0]] == 1:
            chain.append(node)
            if not traits_of(node).keeps_order:
                break
        argmax = chain[-1]
        if traits_of(argmax).function != "argmax" or cast.output.type.size != 1:
            continue
        first = producers.get(argmax.inputs[0])
        if not first or not isinstance(first.op, ops.TreeEnsemble | ops.FullyConnected):
            continue
        if first not in changed and first.output.dtype == "float32":
            origins = dict.fromkeys(origin for each in (first, *chain) for origin in each.origins)
            op, outputs = WithBestClass(first, argmax, cast.output), (first.output, cast.output)
            changed |= dict.fromkeys(chain)
            changed[first] = Node(first.name, op, first.inputs, outputs, tuple(origins))
    return tuple(filter(None, (changed.get(node, node) for node in nodes)))


def _latest(nodes: list[Node], tensor: Tensor, uses: Counter[Tensor]) -> list[Node]:
    """The last of `nodes` that computes, and the reshapes after it, if they give `tensor` alone."""
    for index in reversed(range(len(nodes))):
        if nodes[index].outputs != (tensor,) or uses[tensor] != 1:
            break
        if not traits_of(nodes[index]).keeps_order:
            return nodes[index:]
        tensor = nodes[index].inputs[0]
    return []
