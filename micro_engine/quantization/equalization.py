"""Evens out the channels of a tensor between two layers, which have to share its one scale.

The first layer's filters make a faint channel larger, and the second one's make it smaller again.
That is free for the first, since each filter has a scale of its own, and so it is for a depthwise
second. In any other, the weights of all channels share a scale, so the two meet half way.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.graph.rewiring import substitute
from micro_engine.ops.activation import activation_of, real_bounds
from micro_engine.ops.traits import OutputScale, traits_of
from micro_engine.passes.small_weights import is_float_layer
from micro_engine.passes.uses import count_uses, sole_producers
from micro_engine.quantization import channels
from micro_engine.quantization.calibration import Calibration

_HEADROOM = 1.5  # that an enlarged channel keeps, since its own values say little of its extremes
_LARGEST_FACTOR = 4096
_MAX_DEPTH = 32  # of the nodes between two layers
_LEAST_FACTOR = 1.4  # of the average channel; for less, a tensor stays as it is


def equalize(calibration: Calibration, untouched: Container[Node]) -> Graph:
    """The graph itself if no tensor is uneven. The layers `untouched` keep their weights."""
    graph, uses = calibration.graph, count_uses(calibration.graph)
    layers = {
        node: node
        for node in filter(is_float_layer, graph.nodes)
        if uses[node.inputs[1]] == 1 and node not in untouched
    }
    readers: dict[Tensor, list[Node]] = defaultdict(list)
    for layer in layers:
        if layer.inputs[0].shape[-1:] == (channels.input_channels(layer),):
            readers[layer.inputs[0]].append(layer)
    producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    sole, renamed = sole_producers(graph), {}

    def ceilings(node: Node | None, count: int, depth: int = 0) -> Array:
        """How large each channel of the node's output may be made; 0 if it cannot be scaled."""
        if node is None or depth > _MAX_DEPTH or not (node in layers or _commutes(node)):
            return np.zeros(count)
        low, high = real_bounds(activation_of(node))
        own = np.full(count, high if low in (0, -np.inf) else 0)
        if node in layers:
            return own
        before = [ceilings(sole.get(tensor), tensor.shape[-1], depth + 1) for tensor in node.inputs]
        return np.asarray(np.minimum(own, np.concatenate(before)))

    def scale(node: Node, factors: Array) -> None:
        renamed[node.output] = replace(
            node.output, name=f"{node.output.name}/equalized", source=None
        )
        if node in layers:
            layers[node] = channels.with_outputs_scaled(layers[node], factors)
            return
        ends = np.cumsum([tensor.shape[-1] for tensor in node.inputs])
        for tensor, part in zip(node.inputs, np.split(factors, ends[:-1]), strict=True):
            if (part != 1).any():
                scale(sole[tensor], part)

    for tensor, reading in readers.items():
        seen = calibration.statistics.get(tensor)
        if not seen or len(reading) != uses[tensor] or not 0 < seen.range.peak < np.inf:
            continue
        peaks = np.abs(seen.channels()).max(axis=0)
        factors = _factors(peaks, ceilings(producers.get(tensor), len(peaks)), reading)
        if np.log(factors).mean() > np.log(_LEAST_FACTOR):
            scale(producers[tensor], factors)
            layers |= {each: channels.with_inputs_scaled(layers[each], factors) for each in reading}
    if not renamed:
        return graph
    return substitute(replace(graph, nodes=tuple(layers.get(n, n) for n in graph.nodes)), renamed)


def _commutes(node: Node) -> bool:
    """Whether scaling each channel of the node's inputs scales that of its output, clamps aside."""
    traits, last = traits_of(node), node.outputs[0].type.rank - 1
    if isinstance(node.op, ops.Concatenate):
        return traits.axes == (last,)
    if isinstance(node.op, ops.Pad):
        return not traits.fill_value and last not in (traits.axes or ())
    is_linear = traits.output_scale is OutputScale.KEPT or traits.function in ("mean", "sum")
    return traits.channelwise and is_linear and len(node.inputs) == 1


def _factors(peaks: Array, ceilings: Array, readers: list[Node]) -> Array:
    """No channel is made smaller, so one that reaches a ReLU6's bound stays as it is."""
    alive = np.where(peaks > 0, peaks, np.inf)
    wanted = 1 / alive
    if mixing := [layer for layer in readers if not traits_of(layer).channelwise]:
        wanted = np.sqrt(sum(map(channels.input_gains, mixing)) / alive)
    wanted *= peaks.max() / max((wanted * peaks).max(), 1e-300)
    room = np.minimum(ceilings, peaks.max()) / _HEADROOM / alive
    return np.asarray(np.clip(np.minimum(wanted, room), 1, _LARGEST_FACTOR))
