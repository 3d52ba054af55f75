"""Rescales the channels that a float layer reads or writes, by changing its filters and bias."""

from dataclasses import replace

import numpy as np

from micro_engine.graph import Array, Node, Tensor
from micro_engine.ops.product import biases
from micro_engine.ops.traits import traits_of


def input_channels(layer: Node) -> int:
    return (layer.inputs[0] if traits_of(layer).window else layer.inputs[1]).shape[-1]


def input_gains(layer: Node) -> Array:
    """For each channel that the layer reads, the norm of all its weights."""
    return np.asarray(np.sqrt(np.square(_by_group(layer)).sum(axis=(1, 2))).ravel())


def with_inputs_scaled(layer: Node, factors: Array, centres: Array | float = 0) -> Node:
    """The layer that gives the same from `(x - centres) * factors`. Centres rule out padding."""
    filters = _by_group(layer)
    shape = len(filters), 1, 1, -1
    shifts = (filters * np.broadcast_to(centres, factors.shape).reshape(shape)).sum(axis=(2, 3))
    return _with(layer, filters / factors.reshape(shape), biases(layer) + shifts.ravel())


def with_outputs_scaled(layer: Node, factors: Array, centres: Array | float = 0) -> Node:
    """The layer that gives `(y - centres) * factors` before its activation."""
    filters = layer.inputs[1].value.reshape(len(factors), -1) * factors[:, None]
    return _with(layer, filters, (biases(layer).astype(np.float64) - centres) * factors)


def _by_group(layer: Node) -> Array:
    """The filters as [groups, filters of a group, taps, channels of a group]."""
    filters, depth = layer.inputs[1].value.astype(np.float64), layer.inputs[1].shape[-1]
    groups = input_channels(layer) // depth
    return filters.reshape(groups, len(filters) // groups, -1, depth)


def _with(layer: Node, filters: Array, bias: Array) -> Node:
    source, old, *_ = layer.inputs
    new = Tensor.constant(old.name, filters.reshape(old.shape).astype(np.float32))
    name = layer.inputs[2].name if layer.inputs[2:] else f"{layer.name}/bias"
    return replace(layer, inputs=(source, new, Tensor.constant(name, bias.astype(np.float32))))
