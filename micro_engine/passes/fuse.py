"""Folds padding into the convolution after it, and a clamp into the operator before it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.activation import activation_of, is_finite
from micro_engine.ops.traits import traits_of, with_fields
from micro_engine.ops.window import MAX_REACH
from micro_engine.passes.layer_chains import layer_chain, rewired
from micro_engine.passes.uses import count_uses


def fuse_neighbours(graph: Graph) -> Graph:
    """The nodes that are fused away stay in the graph, unread, until `prune` drops them."""
    uses = count_uses(graph)
    producers: dict[Tensor, Node] = {}
    sole: dict[Tensor, Node] = {}  # the producers of the tensors that have one reader
    nodes = []
    for node in _pads_after_reshapes(graph):
        if before := producers.get(node.inputs[0]) if node.inputs else None:
            is_sole_reader = uses[node.inputs[0]] == 1
            node = _padded(before, node) or (is_sole_reader and _clamped(before, node)) or node
        for each in _clamped_before_moves(node, sole) or [node]:
            nodes.append(each)
            producers.update(dict.fromkeys(each.outputs, each))
            sole.update({tensor: each for tensor in each.outputs if uses[tensor] == 1})
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _pads_after_reshapes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, with each Pad moved past a Reshape that parts it from its convolution.

    Exporters pad a 1-D sequence first, and then add the axis of size 1 that Conv2D needs.
    """
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    convolved = {node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Conv2D)}
    for node in graph.nodes:
        feeds_convolution = node.inputs and node.outputs[0] in convolved
        before = producers.get(node.inputs[0]) if feeds_convolution else None
        yield from (before and _swapped(before, node)) or [node]


def _swapped(pad: Node, reshape: Node) -> tuple[Node, Node] | None:
    """A Reshape and then a Pad with the same result, if `reshape` only adds an axis of size 1."""
    if not (isinstance(pad.op, ops.Pad) and traits_of(reshape).keeps_order):
        return None
    source, old, new = pad.inputs[0], pad.output.shape, reshape.output.shape
    added = [i for i, size in enumerate(new) if size == 1 and new[:i] + new[i + 1 :] == old]
    if not added or source.type.quantization != reshape.output.type.quantization:
        return None
    axis = added[0]
    shape = (*source.shape[:axis], 1, *source.shape[axis:])
    reshaped = Tensor(source.name, replace(source.type, shape=shape))
    amounts = (*pad.op.amounts[:axis], (0, 0), *pad.op.amounts[axis:])
    return (
        replace(reshape, op=ops.Reshape(shape), inputs=(source,), outputs=(reshaped,)),
        replace(with_fields(pad, amounts=amounts), inputs=(reshaped,), outputs=reshape.outputs),
    )


def _padded(pad: Node, node: Node) -> Node | None:
    """The convolution `node` with `pad` as part of its own padding, if that gives the same bits."""
    if not (isinstance(pad.op, ops.Pad) and isinstance(node.op, ops.Conv2D)):
        return None
    source, (batch, *amounts, channels) = pad.inputs[0], pad.op.amounts
    window = node.op.window(node.inputs)
    top, left = (
        (before + axis.before, after + axis.after)
        for (before, after), axis in zip(amounts, (window.y, window.x), strict=True)
    )
    is_same = (
        not any((*batch, *channels))
        and max(*top, *left) <= MAX_REACH
        and source.type.quantization == pad.output.type.quantization
        and pad.op.stored_value(source.type) == source.type.zero_point
        and np.isfinite(node.inputs[1].value).all()  # kernels skip padding, and 0 * inf is NaN
    )
    if not is_same:
        return None
    op, origins = replace(node.op, padding=(top, left)), (*node.origins, *pad.origins)
    return replace(node, op=op, inputs=(source, *node.inputs[1:]), origins=origins)


def _clamped_before_moves(relu: Node, producers: Mapping[Tensor, Node]) -> list[Node]:
    """The layer from which only data moves lead to `relu`, with that fused, and then the moves.

    A 3-D or a transposed convolution ends in such moves.
    """
    chain = layer_chain(relu.inputs[0], producers) if isinstance(relu.op, ops.Relu) else []
    if not chain or len({each.output.type.quantization for each in (*chain, relu)}) > 1:
        return []
    layer, *moves = chain
    early = replace(relu, outputs=(replace(layer.output, source=None),))
    fused = _clamped(layer, early)
    return rewired([fused, *moves], relu.output) if fused else []


def _clamped(node: Node, relu: Node) -> Node | None:
    """`node` with `relu` as its fused activation.

    A Relu that changes the quantisation is not fused: it rounds again, and fusing would skip that.
    """
    if not (isinstance(relu.op, ops.Relu) and traits_of(node).has_activation):
        return None
    if activation_of(node) != "none" or node.output.type != relu.output.type:
        return None
    fused = with_fields(
        node, activation=relu.op.activation, finite=is_finite(node) or is_finite(relu)
    )
    return replace(fused, outputs=relu.outputs, origins=(*node.origins, *relu.origins))
