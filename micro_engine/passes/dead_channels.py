"""Removes the channels that are constant or that nothing reads, as training often leaves them.

A channel starts as one filter of a convolution or dense layer. It passes through any operators that
keep channels apart, such as depthwise layers and pools, and ends in layers that read all channels.
A constant channel is removed by adding its contribution to the biases of those last layers.
"""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Quantization, Tensor
from micro_engine.ops.product import biases
from micro_engine.ops.traits import traits_of
from micro_engine.passes.channel_ranges import (
    Range,
    accumulator_range,
    channel_ranges,
    keeps_channels,
    mixes_channels,
    seen_by,
)

_CHANNEL_MULTIPLE = 4  # tuned kernels take this many at a time, so fewer would save nothing


def drop_dead_channels(graph: Graph) -> Graph:
    ranges = channel_ranges(graph)
    layers = {n: _folded(n, ranges) for n in graph.nodes if mixes_channels(n)}
    needed = _needed(graph, ranges, layers)

    kept: dict[Tensor, Array] = {}  # the channels that stay, of each tensor that changes
    narrowed: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        if node in layers:
            channels = _rounded_up(needed[node.output])
            # A filter that stays only to round up the count may have lost inputs. The output then
            # differs from the source model's, so it goes in `kept` to become a new tensor.
            is_altered = node.inputs[0] in kept and not needed[node.output].all()
            if is_altered or not channels.all():
                kept[node.output] = np.flatnonzero(channels)
        elif node.inputs and node.inputs[0] in kept:
            kept[node.output] = kept[node.inputs[0]]
        is_touched = any(tensor in kept for tensor in (*node.inputs[:1], *node.outputs))
        nodes.append(_narrowed(node, layers.get(node), kept, narrowed) if is_touched else node)
    if not kept:
        return graph
    return replace(graph, nodes=tuple(nodes))


def _folded(node: Node, ranges: dict[Tensor, Range]) -> tuple[Array, Array]:
    """Weights and biases that give the same outputs, with constants folded into the biases.

    A weight becomes 0 if its input channel is constant, or if its filter's output is.
    """
    seen, weights = seen_by(node, ranges), node.inputs[1].value
    fixed = np.where(seen.is_constant, seen.low - node.inputs[0].type.zero_point, 0)
    bias = biases(node) + (weights * fixed).reshape(len(weights), -1).sum(1)
    weights, idle = weights * ~seen.is_constant, ranges[node.output].is_constant
    weights[idle] = 0
    return weights, np.where(idle, accumulator_range(node, seen).low, bias).astype(np.int32)


def _needed(
    graph: Graph, ranges: dict[Tensor, Range], layers: dict[Node, tuple[Array, Array]]
) -> dict[Tensor, Array]:
    """For each tensor in `ranges`, a mask of the channels on which the graph's results depend."""
    needed = {tensor: np.full(tensor.shape[-1], tensor in graph.results) for tensor in ranges}
    for node in reversed(graph.nodes):
        for index, tensor in enumerate(node.inputs):
            if tensor not in needed:
                continue
            if index == 0 and node in layers:
                weights = layers[node][0][needed[node.output]]
                needed[tensor] |= weights.reshape(-1, tensor.shape[-1]).any(0)
            else:
                needed[tensor] |= (
                    needed[node.output] if index == 0 and keeps_channels(node) else True
                )
    return needed


def _rounded_up(needed: Array) -> Array:
    """The mask `needed`, with spare channels added to reach a multiple of `_CHANNEL_MULTIPLE`."""
    count = max(int(needed.sum()), 1)
    spare = np.flatnonzero(~needed)[: count + -count % _CHANNEL_MULTIPLE - int(needed.sum())]
    return np.asarray(needed | np.isin(np.arange(len(needed)), spare))


def _narrowed(
    node: Node,
    layer: tuple[Array, Array] | None,
    kept: dict[Tensor, Array],
    narrowed: dict[Tensor, Tensor],
) -> Node:
    """`node` on the kept channels alone. Records its new output in `narrowed`."""
    source, output, op = node.inputs[0], node.output, node.op
    filters = kept.get(output, slice(None))
    if output in kept:
        shape = (*output.shape[:-1], len(kept[output]))
        narrowed[output] = Tensor(output.name, replace(output.type, shape=shape))
        op = ops.Reshape(shape) if traits_of(node).keeps_order else op
    constants = list(node.inputs[1:])
    if traits_of(node).has_filters:
        weights, bias = layer or (node.inputs[1].value, biases(node).astype(np.int32))
        if layer:
            weights = weights[..., kept.get(source, slice(None))]
        scales = node.inputs[1].type.quantization
        if scales and scales.axis is not None:
            chosen = tuple(np.array(scales.scales)[filters])
            scales = Quantization(chosen, (0,) * len(chosen), axis=0)
        constants = [
            Tensor.constant(node.inputs[1].name, weights[filters], scales),
            Tensor.constant(f"{node.name}/bias", bias[filters]),
        ]
    inputs = (narrowed.get(source, source), *constants)
    return replace(node, op=op, inputs=inputs, outputs=(narrowed.get(output, output),))
