"""Protects the outputs of a model whose values are too different in size for one int8 scale.

A detector joins boxes in pixels with scores from 0 to 1, and a regression may give a pressure in
pascals beside a ratio. Nothing says which of them matter, so all do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Draft, Emitter, Graph, Node, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.activation import activation_of
from micro_engine.ops.traits import traits_of
from micro_engine.passes.nesting import expand_nodes
from micro_engine.passes.small_weights import is_float_layer
from micro_engine.quantization import channels, rules
from micro_engine.quantization.calibration import Calibration, Seen
from micro_engine.quantization.parts import Part, find_parts, is_fixed_move, sources
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.rules import Role

_UNEVEN = 16  # times the width of the narrowest channel, which is then left with four bits
_NARROW = 64  # times that width: a span that leaves a channel four steps
_OFFSET = 4  # times the width of the whole range: a span that is mostly its distance from 0
_ENOUGH_VALUES = 12  # of a channel, to know its width
_FEW_CHANNELS = 16  # more, after a ReLU, are features, of which a faint one matters less
_ARITHMETIC = ("add", "sub", "mul", "div")


def balance_outputs(calibration: Calibration) -> Graph:
    """Makes a last layer's uneven channels even, and restores them with a factor and a term."""
    graph, seen = calibration.graph, calibration.statistics
    parts = find_parts(graph, {tensor: each.range for tensor, each in seen.items()})
    decoding = _decoding(graph, parts, _scaling(calibration))
    last = {tensor for node in decoding for tensor in node.inputs}
    last |= {part.source for index in range(len(graph.outputs)) for part in sources(graph, index)}

    def rewritten(node: Node) -> list[Node]:
        if not (is_float_layer(node) and node.output in last):
            return [node]
        activations = ("none", "relu") if node.output.shape[-1] <= _FEW_CHANNELS else ("none",)
        is_uneven = activation_of(node) in activations and _is_uneven(seen[node.output], -1)
        return _balanced(node, seen[node.output]) if is_uneven else [node]

    return expand_nodes(rewritten, graph)


def protect_outputs(calibration: Calibration, parts: Sequence[Part], recipe: Recipe) -> Recipe:
    """Parts keep their own scales until they are float. The arithmetic that decodes them is int16,
    whose headroom a single large box needs, or float where channels are uneven. An int8 output
    would undo the latter."""
    graph, scaling = calibration.graph, [] if recipe.io == "int8" else _scaling(calibration)
    decoding = [n for n in _decoding(graph, parts, scaling) if rules.role_of(n) is Role.COMPUTES]
    joined = {graph.outputs[part.output].tensor for part in parts if not part.is_whole}
    # What follows stays float too. An anomaly score, for one, is meant to leave the range seen.
    following, reached = [], {node.output for node in scaling}
    for node in graph.nodes:
        if reached.intersection(node.inputs) and not (
            traits_of(node).has_filters or subgraphs(node)
        ):
            reached.update(node.outputs)
            following += [node] * (rules.role_of(node) is Role.COMPUTES)
    return (
        replace(recipe, apart=recipe.apart | joined)
        .at_least(decoding, "int16")
        .at_least(scaling, "float32", "its channels differ too much in size to share a scale")
        .at_least(following, "float32")
    )


def channel_axes(tensor: Tensor) -> set[int]:
    """Those on which an output may have its channels: the last, or the one after the batch."""
    rank = tensor.type.rank
    return {min(1, rank - 1), rank - 1} if rank else set()


def _scaling(calibration: Calibration) -> list[Node]:
    """The arithmetic after the last layers that gives uneven channels, or that reads them from an
    input or from more such arithmetic. A sigmoid or a softmax ends the search: it says itself
    which sizes matter."""
    graph, seen = calibration.graph, calibration.statistics

    def is_uneven(tensor: Tensor) -> bool:
        return tensor in seen and any(_is_uneven(seen[tensor], a) for a in channel_axes(tensor))

    tail, read = [], {tensor for _, tensor in graph.outputs}
    for node in reversed(graph.nodes):
        traits = traits_of(node)
        is_simple = traits.elementwise or traits.moves_data or traits.axes is not None
        if is_simple and node.outputs[0] in read and traits.function not in rules.BOUNDS:
            tail.append(node)
            read.update(node.inputs)
    found, exact = [], {tensor for _, tensor in graph.inputs}
    for node in reversed(tail):
        reads_uneven = any(tensor in exact and is_uneven(tensor) for tensor in node.inputs)
        if traits_of(node).function in _ARITHMETIC and (reads_uneven or is_uneven(node.output)):
            found.append(node)
            exact.add(node.output)
        elif is_fixed_move(node) and reads_uneven:
            exact.add(node.output)
    return found


def _decoding(graph: Graph, parts: Iterable[Part], scaling: Iterable[Node]) -> list[Node]:
    """The elementwise arithmetic and the moves from the last layers up to those parts and nodes."""
    pending = {part.source for part in parts if not part.is_whole} | {n.output for n in scaling}
    found = []
    for node in reversed(graph.nodes):
        if node.outputs[0] in pending and (traits_of(node).elementwise or is_fixed_move(node)):
            found.append(node)
            pending.update(node.inputs)
    return found


def _is_uneven(seen: Seen, axis: int) -> bool:
    lows, highs = seen.channels(axis)
    widths = (highs - lows)[_have_sizes(seen, axis)]
    is_known = seen.elements >= _ENOUGH_VALUES * len(lows)
    if not (is_known and widths.size and np.isfinite(seen.range.peak)):
        return False
    span, width = seen.range.span, seen.range.high - seen.range.low
    return bool(
        max(widths.max() / _UNEVEN, span / _NARROW) > widths.min() or span > _OFFSET * width
    )


def _have_sizes(seen: Seen, axis: int) -> Array:
    """A channel that is constant, or that a ReLU nearly always cuts off, has shown no size."""
    lows, highs = seen.channels(axis)
    means = np.moveaxis(np.atleast_1d(seen.mean), axis, 0).reshape(len(lows), -1).mean(axis=1)
    return np.asarray((highs > lows) & ((lows != 0) | (means > highs / _UNEVEN)))


def _balanced(layer: Node, seen: Seen) -> list[Node]:
    is_rectified = activation_of(layer) == "relu"  # which a positive factor passes, and no term
    centres, sizes = seen.standardization(layer.output.shape[-1], keeps_zero=is_rectified)
    sizes = np.where(_have_sizes(seen, -1), sizes, sizes.max())
    even = Tensor(f"{layer.output.name}/balanced", layer.output.type)
    layer, output = channels.with_outputs_scaled(layer, 1 / sizes, centres), layer.output
    emit = Emitter(Draft([replace(layer, outputs=(even,))]), layer.name, layer.origins)
    scaled = emit(ops.Binary("mul"), even, emit.constant(sizes, "float32"))
    if centres.any():
        emit(ops.Add(), scaled, emit.constant(centres, "float32"))
    return [*emit.draft.nodes[:-1], replace(emit.draft.nodes[-1], outputs=(output,))]
