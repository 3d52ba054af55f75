"""Protects the outputs of a model whose values are too different in size for one int8 scale.

A detector joins boxes in pixels with scores from 0 to 1, and a regression may give a pressure in
pascals beside a ratio. Nothing says which of them matter, so all do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Draft, Emitter, Graph, Node, Tensor
from micro_engine.ops.activation import activation_of
from micro_engine.ops.traits import traits_of
from micro_engine.passes.folding import as_affine
from micro_engine.passes.small_weights import is_float_layer
from micro_engine.quantization import channels, rules
from micro_engine.quantization.calibration import Calibration, Seen
from micro_engine.quantization.parts import Part, find_parts, is_fixed_move, sources
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.rules import Role

_UNEVEN = 16  # times the width of the narrowest channel, which is then left with four bits
_OFFSET = 64  # times the width of the widest one: a range that is almost all its distance from 0
_ENOUGH_VALUES = 12  # of a channel, to know its width


def balance_outputs(calibration: Calibration) -> Graph:
    """Makes a last layer's uneven channels even, and restores them with a factor and a term."""
    graph, seen = calibration.graph, calibration.statistics
    parts = find_parts(graph, {tensor: each.range for tensor, each in seen.items()})
    last = {tensor for node in _decoding(calibration, parts) for tensor in node.inputs}
    last |= {part.source for index in range(len(graph.outputs)) for part in sources(graph, index)}
    nodes: list[Node] = []
    for node in graph.nodes:
        is_last = is_float_layer(node) and node.output in last and activation_of(node) == "none"
        if is_last and _is_uneven(seen[node.output], -1):
            nodes += _balanced(node, *seen[node.output].standardization(node.output.shape[-1]))
        else:
            nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def protect_outputs(calibration: Calibration, parts: Sequence[Part], recipe: Recipe) -> Recipe:
    """Parts keep their own scales until they are float. The arithmetic that decodes them is int16,
    whose headroom a single large box needs, or float if it makes channels uneven."""
    decoding = [n for n in _decoding(calibration, parts) if rules.role_of(n) is Role.COMPUTES]
    scaling = [node for node in decoding if _makes_uneven(calibration, node)]
    joined = {calibration.graph.outputs[part.output].tensor for part in parts if not part.is_whole}
    return (
        replace(recipe, apart=recipe.apart | joined)
        .at_least(decoding, "int16")
        .at_least(scaling, "float32", "its channels differ too much in size to share a scale")
    )


def _decoding(calibration: Calibration, parts: Iterable[Part]) -> list[Node]:
    """The elementwise arithmetic and the moves between the last layers and an uneven output."""
    graph = calibration.graph
    copied = {part.source for i in range(len(graph.outputs)) for part in sources(graph, i)}
    pending = {part.source for part in parts if not part.is_whole}
    found = []
    for node in reversed(graph.nodes):
        is_start = node.outputs[0] in copied and _makes_uneven(calibration, node)
        is_wanted = is_start or node.outputs[0] in pending
        if is_wanted and (traits_of(node).elementwise or is_fixed_move(node)):
            found.append(node)
            pending.update(node.inputs)
    return found


def _makes_uneven(calibration: Calibration, node: Node) -> bool:
    """A constant factor or term is the designer's way to say what size a channel has."""
    seen = calibration.statistics.get(node.outputs[0])
    axes = channel_axes(node.outputs[0])
    return bool(seen and as_affine(node) and any(_is_uneven(seen, axis) for axis in axes))


def channel_axes(tensor: Tensor) -> set[int]:
    """Those on which an output may have its channels: the last, or the one after the batch."""
    rank = tensor.type.rank
    return {min(1, rank - 1), rank - 1} if rank else set()


def _is_uneven(seen: Seen, axis: int) -> bool:
    lows, highs = seen.channels(axis)
    widths = (highs - lows)[highs > lows]
    is_known = seen.count * seen.total.size >= _ENOUGH_VALUES * len(lows)
    if not (is_known and widths.size and np.isfinite(seen.range.peak)):
        return False
    return bool(widths.max() > _UNEVEN * widths.min() or seen.range.span > _OFFSET * widths.min())


def _balanced(layer: Node, centres: Array, sizes: Array) -> list[Node]:
    sizes = np.where(sizes > 1e-7 * np.abs(centres), sizes, sizes.max())  # for a constant channel
    even = Tensor(f"{layer.output.name}/balanced", layer.output.type)
    layer, output = channels.with_outputs_scaled(layer, 1 / sizes, centres), layer.output
    emit = Emitter(Draft([replace(layer, outputs=(even,))]), layer.name, layer.origins)
    scaled = emit(ops.Binary("mul"), even, emit.constant(sizes, "float32"))
    emit(ops.Add(), scaled, emit.constant(centres, "float32"))
    return [*emit.draft.nodes[:-1], replace(emit.draft.nodes[-1], outputs=(output,))]
