"""Removes the channels that are constant or that nothing reads, as training often leaves them.

A channel is made by a layer that mixes channels, passes through any that keep them apart, and ends
in others that mix. There, a constant channel's share moves into the bias.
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

_GRAIN = 4  # tuned kernels take this many channels at a time, so fewer would save nothing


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
            # A filter that stays only to fill the grain may have lost inputs. The output is then
            # not that of the source model, and `kept` makes it a new tensor.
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
    """Weights and biases that give the same outputs, with 0 for every weight that can be."""
    seen, weights = seen_by(node, ranges), node.inputs[1].value
    fixed = np.where(seen.is_constant, seen.low - node.inputs[0].type.zero_point, 0)
    bias = biases(node) + (weights * fixed).reshape(len(weights), -1).sum(1)
    weights, idle = weights * ~seen.is_constant, ranges[node.output].is_constant
    weights[idle] = 0
    return weights, np.where(idle, accumulator_range(node, seen).low, bias).astype(np.int32)


def _needed(
    graph: Graph, ranges: dict[Tensor, Range], layers: dict[Node, tuple[Array, Array]]
) -> dict[Tensor, Array]:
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
    count = max(int(needed.sum()), 1)
    spare = np.flatnonzero(~needed)[: count + -count % _GRAIN - int(needed.sum())]
    return np.asarray(needed | np.isin(np.arange(len(needed)), spare))


def _narrowed(
    node: Node,
    layer: tuple[Array, Array] | None,
    kept: dict[Tensor, Array],
    narrowed: dict[Tensor, Tensor],
) -> Node:
    source, output, op = node.inputs[0], node.output, node.op
    filters = kept.get(output, slice(None))
    if output in kept:
        shape = (*output.shape[:-1], len(kept[output]))
        narrowed[output] = Tensor(output.name, replace(output.type, shape=shape))
        op = ops.Reshape(shape) if isinstance(op, ops.Reshape) else op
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
