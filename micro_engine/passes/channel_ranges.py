"""For each channel of an int8 tensor, the least and the greatest value that it can ever hold."""

from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Graph, Node, Tensor
from micro_engine.ops.activation import activate, activation_of, stored_bounds
from micro_engine.ops.fixed_point import rescale
from micro_engine.ops.product import biases, multipliers
from micro_engine.ops.traits import OutputScale, traits_of


class Range(NamedTuple):
    """Bounds on the stored values, with an element for each channel."""

    low: Array
    high: Array

    @classmethod
    def anything(cls, tensor: Tensor) -> "Range":
        return cls(np.full(tensor.shape[-1], -128), np.full(tensor.shape[-1], 127))

    @property
    def is_constant(self) -> Array:
        return np.asarray(self.low == self.high)


def _is_int8_layer(node: Node) -> bool:
    """Whether it is a convolution or a dense layer whose input and output are int8."""
    dtypes = {tensor.dtype for tensor in (*node.inputs[:1], *node.outputs)}
    return traits_of(node).has_filters and dtypes == {"int8"}


def mixes_channels(node: Node) -> bool:
    """Whether it is an int8 layer in which every filter reads every channel."""
    return _is_int8_layer(node) and node.inputs[0].shape[-1:] == node.inputs[1].shape[-1:]


def keeps_channels(node: Node) -> bool:
    """Whether the range of each int8 output channel follows from that of the same input channel.

    That holds for a depthwise layer. It also holds for a monotone operator that does not rescale,
    such as a pool, whose results lie between the least and the greatest of its inputs.
    """
    traits = traits_of(node)
    if not (traits.channelwise and node.inputs[0].dtype == "int8" and node.inputs[0].shape):
        return False
    if traits.has_filters:
        return _is_int8_layer(node) and not mixes_channels(node)
    return traits.monotone and traits.output_scale is OutputScale.KEPT


def channel_ranges(graph: Graph) -> dict[Tensor, Range]:
    """The ranges of the outputs of all nodes that mix or keep channels."""
    ranges: dict[Tensor, Range] = {}
    for node in graph.nodes:
        if not (mixes_channels(node) or keeps_channels(node)):
            continue
        seen = seen_by(node, ranges)
        if traits_of(node).has_filters:
            ranges[node.output] = _requantized(node, accumulator_range(node, seen))
        elif (activation := activation_of(node)) != "none":
            limits = stored_bounds(activation, node.output.type)
            ranges[node.output] = Range(*(np.clip(end, *limits) for end in seen))
        else:
            ranges[node.output] = seen
    return ranges


def seen_by(node: Node, ranges: dict[Tensor, Range]) -> Range:
    """The range of the node's input, widened to the zero point if its filters read padding."""
    source, traits = node.inputs[0], traits_of(node)
    low, high = ranges.get(source) or Range.anything(source)
    axes = (traits.window.y, traits.window.x) if traits.window else ()
    if traits.has_filters and any(axis.before or axis.after for axis in axes):
        padding = source.type.zero_point
        return Range(np.minimum(low, padding), np.maximum(high, padding))
    return Range(low, high)


def accumulator_range(node: Node, seen: Range) -> Range:
    """The range of each filter's accumulator, bias included, for inputs within `seen`."""
    weights = node.inputs[1].value.astype(np.int64)
    weights = weights.reshape(len(weights), -1, weights.shape[-1])
    ends = [end - node.inputs[0].type.zero_point for end in seen]
    first, second = (
        weights * (end if mixes_channels(node) else end[:, None, None]) for end in ends
    )
    bias = biases(node)
    return Range(
        np.minimum(first, second).sum((1, 2)) + bias, np.maximum(first, second).sum((1, 2)) + bias
    )


def _requantized(node: Node, accumulators: Range) -> Range:
    """The range of a layer's output. Requantisation is monotone unless it overflows 32 bits."""
    output = node.output.type
    mantissa, shift = multipliers(node.op, node.inputs, output)
    peak = np.maximum(-accumulators.low, accumulators.high)
    rises = peak < ((1 << 31) - 256) >> np.maximum(shift, 0)
    low, high = (
        activate(rescale(end, mantissa, shift), activation_of(node), output) for end in accumulators
    )
    return Range(np.where(rises, low, -128).astype(int), np.where(rises, high, 127).astype(int))
