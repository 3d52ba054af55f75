"""Merges a mixed depthwise convolution (MixConv) into one depthwise convolution.

Exporters write it as a split of the channels, a depthwise convolution of its own size for each
part, and a concatenation. One window that covers them all, with weights of zero around the smaller
ones, gives the same integers without those copies. A streaming state can then be a ring.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Quantization, Tensor
from micro_engine.ops.traits import traits_of
from micro_engine.ops.window import Axis
from micro_engine.passes.uses import sole_producers

# For each element of the input. The copies of a split and a concatenation cost about as much.
_MOST_ADDED_PRODUCTS = 2


class _Part(NamedTuple):
    conv: Node
    source: Tensor  # what its input is a slice of
    first_channel: int
    axes: tuple[Axis, ...]  # its window, as it slides over all of `source`
    slices: tuple[Node, ...]


def merge_mixed_depthwise(graph: Graph) -> Graph:
    """The nodes that are merged stay in the graph, unread, until `prune` drops them."""
    sole = sole_producers(graph)
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Concatenate) and node.op.axis in (-1, 3):
            parts = [part for tensor in node.inputs if (part := _part(tensor, sole))]
            node = (len(parts) == len(node.inputs) and _merged(node, parts)) or node
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _part(output: Tensor, sole: Mapping[Tensor, Node]) -> _Part | None:
    """`sole` has the producer of each tensor that is read once."""
    conv = sole.get(output)
    if not (conv and isinstance(conv.op, ops.Conv2D) and output.type.quantization):
        return None
    if not traits_of(conv).channelwise or conv.op.dilations != (1, 1):
        return None
    source, starts, slices = conv.inputs[0], np.zeros(4, int), []
    while node := sole.get(source):
        if isinstance(node.op, ops.Slice) and all(step == 1 for _, _, step in node.op.ranges):
            starts += [start for start, _, _ in node.op.ranges]
        elif not (traits_of(node).keeps_order and node.inputs[0].type == source.type):
            break
        source = node.inputs[0]
        slices.append(node)
    window, axes = conv.op.window(conv.inputs), []
    for axis, start, size in zip((window.y, window.x), starts[1:3], source.shape[1:3], strict=True):
        if (axis.before and start) or (axis.after and start + axis.inputs < size):
            return None  # the source has values where the slice has padding
        axes.append(replace(axis, inputs=size, before=axis.before - int(start)))
    is_alike = source.type.quantization == conv.inputs[0].type.quantization
    if not is_alike or source.shape[0] != output.shape[0]:
        return None
    return _Part(conv, source, int(starts[3]), tuple(axes), tuple(slices))


def _merged(join: Node, parts: Sequence[_Part]) -> Node | None:
    first, widths = parts[0], [part.conv.output.shape[3] for part in parts]
    assert isinstance(first.conv.op, ops.Conv2D)
    edges = [*(part.first_channel for part in parts), first.source.shape[3]]
    if edges != [0, *accumulate(widths)] or len({_kind(part) for part in parts}) > 1:
        return None
    axes = [_covering([part.axes[index] for part in parts]) for index in (0, 1)]
    weights = np.concatenate([_widened(part, axes) for part in parts])
    added = weights.size - sum(part.conv.inputs[1].type.size for part in parts)
    pixels = join.output.type.size // len(weights)
    if added * pixels > _MOST_ADDED_PRODUCTS * first.source.type.size:
        return None
    if min(axis.before for axis in axes) < 0:
        return None

    scales = np.concatenate([_scales(part.conv.inputs[1]) for part in parts])
    quantization = Quantization(tuple(scales), (0,) * len(scales), 0)
    inputs = [first.source, Tensor.constant(f"{join.name}/weights", weights, quantization)]
    if len(first.conv.inputs) > 2:
        biases = np.concatenate([part.conv.inputs[2].value for part in parts])
        inputs.append(Tensor.constant(f"{join.name}/bias", biases))
    y, x = ((axis.before, axis.after) for axis in axes)
    op = replace(first.conv.op, padding=(y, x))
    if op.infer(inputs, join.output.type.quantization) != (join.output.type,):
        return None  # the source is long enough for more windows
    merged = (node for part in parts for node in (part.conv, *part.slices))
    origins = dict.fromkeys(origin for node in (*merged, join) for origin in node.origins)
    return Node(first.conv.name, op, tuple(inputs), join.outputs, tuple(origins))


def _kind(part: _Part) -> object:
    """What all parts must have in common."""
    assert isinstance(part.conv.op, ops.Conv2D)
    types = tuple(tensor.dtype for tensor in part.conv.inputs)
    return (
        part.source,
        replace(part.conv.op, padding="valid"),
        types,
        part.conv.output.type.quantization,
    )


def _covering(axes: Sequence[Axis]) -> Axis:
    before = max(axis.before for axis in axes)
    return replace(axes[0], before=before, taps=before + max(a.taps - a.before for a in axes))


def _widened(part: _Part, axes: Sequence[Axis]) -> Array:
    """The part's weights, in the window of `axes`."""
    leads = [
        (whole.before - own.before, whole.taps - own.taps)
        for whole, own in zip(axes, part.axes, strict=True)
    ]
    margins = [(lead, spare - lead) for lead, spare in leads]
    return np.pad(part.conv.inputs[1].value, [(0, 0), *margins, (0, 0)])


def _scales(weights: Tensor) -> Array:
    assert weights.type.quantization
    return np.resize(weights.type.quantization.scales, weights.shape[0])
