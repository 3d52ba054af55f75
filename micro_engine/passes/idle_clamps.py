"""Drops the clamps to the finite floats that can change no result.

A clamp is idle if the value cannot be infinite. That is proved from the tensors that are bounded
whatever the input: those after a ReLU6, a sigmoid, a softmax or a dequantisation, for example.
It is idle too if all that reads it gives the same for infinity as for the largest float.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.ops.activation import FLOAT_MAX, activation_of, is_finite, real_bounds
from micro_engine.ops.fixed_point import single
from micro_engine.ops.product import biases
from micro_engine.ops.traits import data_inputs, dequantizes, quantizes, traits_of, with_fields
from micro_engine.passes.small_weights import real_filters

_SLACK = 2.0  # a factor that covers a kernel's approximations, and the rounding of a long sum
_LONGEST_SUM = 1 << 23  # for which it does


def drop_idle_clamps(graph: Graph) -> Graph:
    if not any(map(is_finite, graph.nodes)):
        return graph
    exact, peaks, nodes = _needed_exactly(graph), defaultdict[Tensor, float](lambda: math.inf), []
    for node in graph.nodes:
        for tensor in data_inputs(node):
            if tensor.data is not None and tensor.dtype == "float32":
                peaks[tensor] = float(np.fmax.reduce(np.abs(tensor.data), None, initial=0))
        if len(node.outputs) == 1 and node.output.dtype == "float32":
            peak = single(_peak(node, peaks))
            peak = math.inf if math.isnan(peak) else peak  # as for infinity times a peak of 0
            if is_finite(node) and (peak <= FLOAT_MAX or node.output not in exact):
                node = with_fields(node, finite=False)
            low, high = real_bounds(activation_of(node), is_finite(node))
            peaks[node.output] = min(peak, max(-low, high))
        nodes.append(node)
    return graph if tuple(nodes) == graph.nodes else replace(graph, nodes=tuple(nodes))


def _needed_exactly(graph: Graph) -> set[Tensor]:
    """The tensors in which infinity and the largest float may lead to different results."""
    exact = set(graph.results)
    for node in reversed(graph.nodes):
        traits = traits_of(node)
        is_flat = traits.function in ("logistic", "tanh")
        is_flat |= quantizes(node) and node.output.type.scale < FLOAT_MAX / 2**32
        if not is_flat and (not traits.moves_data or not exact.isdisjoint(node.outputs)):
            exact.update(node.inputs)
    return exact


def _peak(node: Node, peaks: Mapping[Tensor, float]) -> float:
    """A bound on the magnitude of each result that is not NaN, before the node's own clamp.

    Rounding is monotone, so one addition or multiplication needs no slack.
    """
    traits, source = traits_of(node), node.inputs[0].type if node.inputs else None
    given = [peaks[tensor] for tensor in data_inputs(node) if tensor.dtype == "float32"]
    if source and dequantizes(node) and source.quantization:
        low, high = source.limits
        return _SLACK * (high - low) * max(source.quantization.scales)
    if traits.function in ("logistic", "tanh", "sin", "cos") or isinstance(node.op, ops.Softmax):
        return _SLACK
    if not given or not source:
        return math.inf
    if traits.moves_data or isinstance(node.op, ops.Relu):
        return float(np.nanmax([*given, abs(traits.fill_value or 0)]))
    if traits.has_filters and given[0] < math.inf:
        filters = node.inputs[1]
        weights = np.abs(real_filters(filters), dtype=float)
        if filters.type.quantization:  # their products are summed before they are scaled
            weights = np.maximum(weights, np.abs(filters.value, dtype=float))
        weights = weights.reshape(len(weights), -1)
        sums = given[0] * weights.sum(1).max() + np.abs(biases(node)).max().item()
        return _SLACK * float(sums) if weights.shape[1] <= _LONGEST_SUM else math.inf
    if traits.function in ("sum", "mean") or isinstance(node.op, ops.AveragePool2D):
        return _SLACK * source.size * given[0] if source.size <= _LONGEST_SUM else math.inf
    match traits.function:
        case "add" | "sub":
            return sum(given)
        case "mul":
            return math.prod(given)
        case "minimum" | "maximum" | "abs" | "neg":
            return max(given)
        case "hard_swish":  # a kernel may multiply by up to 6 before it divides
            return _SLACK * 6 * given[0]
    return math.inf
