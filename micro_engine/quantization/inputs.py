"""Protects the inputs of a model whose values are too different in size for one int8 scale.

Raw features may be anything from 1 to 10,000, and are comparable only once the model has
normalised them. The *front* is all that a graph computes before its first layers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Graph, Node, Port, Tensor
from micro_engine.graph.attributes import subgraphs
from micro_engine.ops.traits import data_inputs, traits_of
from micro_engine.passes.nesting import expand_nodes
from micro_engine.passes.prune import prune
from micro_engine.passes.small_weights import is_float_layer
from micro_engine.quantization import channels
from micro_engine.quantization.calibration import REACH, Calibration, Seen
from micro_engine.quantization.noise import layer_noise
from micro_engine.quantization.recipe import Recipe
from micro_engine.quantization.rewriting import rewrite
from micro_engine.quantization.rules import Role
from micro_engine.quantization.survey import Survey

_WORTH_FLOATS = 8  # in the power of the noise, for which float arithmetic is added before a layer
_TOLERATED = 8  # a front's noise, over that of rounding its result to int8 once
_TRIAL_SAMPLES = 64


class Front(NamedTuple):
    nodes: Sequence[Node]
    ends: Sequence[Tensor]  # what the rest of the graph reads


class _Balance(NamedTuple):
    """A layer's input becomes `(x - centres) * factors`."""

    centres: Tensor
    factors: Tensor
    filters: Tensor  # for that input


def find_front(graph: Graph) -> Front:
    raw, ends = set(graph.arguments), []
    for node in graph.nodes:
        is_raw = all(tensor in raw or tensor.data is not None for tensor in node.inputs)
        if is_raw and not (traits_of(node).has_filters or subgraphs(node)):
            raw.update(node.outputs)
        else:
            ends += [t for t in data_inputs(node) if t in raw and t.dtype == "float32"]
    ends = list(dict.fromkeys(ends))
    return Front(_up_to(replace(graph, states=()), ends).nodes, ends)


def balance_inputs(calibration: Calibration) -> Graph:
    """Where a first layer's own weights normalise its input, takes that out of them again.
    Layers that share filters, as the steps of an unrolled RNN do, get the factors of the first."""
    graph, ends = calibration.graph, find_front(calibration.graph).ends
    balances: dict[Tensor, _Balance | None] = {}

    def rewritten(node: Node) -> list[Node]:
        seen = calibration.statistics.get(node.inputs[0]) if is_float_layer(node) else None
        if not (seen and node.inputs[0] in ends and 0 < seen.range.peak < np.inf):
            return [node]
        source, filters, *_ = node.inputs
        if filters not in balances:
            balances[filters] = _balance(node, seen)
        balance = balances[filters]
        fits = balance and source.shape[-1:] == balance.factors.shape
        return _balanced(node, balance) if balance and fits else [node]

    return expand_nodes(rewritten, graph)


def protect_inputs(survey: Survey, recipe: Recipe) -> Recipe:
    """The front stays float where it would leave much more noise than quantising after it."""
    computing = [n for n in find_front(survey.graph).nodes if survey.roles[n] is Role.COMPUTES]
    noisy = {
        tensor: ratio
        for tensor, ratio in (front_noise(survey, recipe) if computing else {}).items()
        if ratio > _TOLERATED * _rounding_noise(survey, tensor)
    }
    # Floats are no help where the noise is that of an integer input, or of a scale that is shared.
    left = front_noise(survey, recipe.at_least(computing, "float32")) if noisy else {}
    helped = [tensor for tensor, ratio in noisy.items() if ratio > 2 * left.get(tensor, 0)]
    feeding = set(_up_to(replace(survey.graph, states=()), helped).nodes)
    reason = "it prepares an input, which is quantised after it"
    return recipe.at_least(feeding.intersection(computing), "float32", reason)


def front_noise(survey: Survey, recipe: Recipe) -> dict[Tensor, float]:
    """For each end of the front that a node computes, its noise over its signal."""
    graph, layers = rewrite(survey, recipe)
    ends = find_front(survey.graph).ends
    layers = [layer for layer in layers if layer.node.outputs[0] in ends]
    if not layers:
        return {}
    right = _up_to(survey.graph, [layer.node.outputs[0] for layer in layers])
    given = _up_to(graph, [layer.output for layer in layers])
    samples = survey.calibration.samples.thinned(_TRIAL_SAMPLES)
    ratios = layer_noise(right, given, layers, samples, unbroken=False)
    return {layer.node.outputs[0]: ratio for layer, ratio in ratios.items()}


def _up_to(graph: Graph, tensors: Iterable[Tensor]) -> Graph:
    return prune(replace(graph, outputs=tuple(Port(tensor.name, tensor) for tensor in tensors)))


def _rounding_noise(survey: Survey, tensor: Tensor) -> float:
    """Over the tensor's signal."""
    seen = survey.statistics[tensor]
    power = seen.squares.mean() / seen.count
    return float((survey.ranges[tensor].span / 255) ** 2 / 12 / power) if power else np.inf


def _balance(layer: Node, seen: Seen) -> _Balance | None:
    """None if it would gain too little."""
    window, gains = traits_of(layer).window, channels.input_gains(layer)
    pads = window and any(axis.before or axis.after for axis in (window.y, window.x))
    centres, sizes = seen.standardization(len(gains), keeps_zero=bool(pads))
    # A channel that has hardly varied, and weighs little, keeps room to vary more.
    whole, typical = seen.range.span / 2 / REACH, np.sqrt(np.mean(np.square(sizes * gains)))
    sizes = np.maximum(sizes, np.minimum(typical / 2 / (gains + 1e-300), whole))
    before, after = (np.square(each * gains).sum() for each in (whole, sizes))
    if not before > _WORTH_FLOATS * after > 0:
        return None
    centres, factors = centres.astype(np.float32), (1 / sizes).astype(np.float32)
    return _Balance(
        Tensor.constant(f"{layer.name}/centres", centres),
        Tensor.constant(f"{layer.name}/factors", factors),
        channels.with_inputs_scaled(layer, factors).inputs[1],
    )


def _balanced(layer: Node, balance: _Balance) -> list[Node]:
    emit, source = Emitter(Draft(), layer.name, layer.origins), layer.inputs[0]
    if balance.centres.value.any():
        source = emit(ops.Binary("sub"), source, balance.centres)
    source = emit(ops.Binary("mul"), source, balance.factors)
    scaled = channels.with_inputs_scaled(layer, balance.factors.value, balance.centres.value)
    return [*emit.draft.nodes, replace(layer, inputs=(source, balance.filters, scaled.inputs[2]))]
