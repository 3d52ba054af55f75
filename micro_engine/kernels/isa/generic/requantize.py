"""The constants of `generic/epilogue.jinja`, which requantises integers of any type."""

from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.fixed_point import short_mantissa
from micro_engine.ops.product import biases, is_wide, multipliers

MOST_IN_32_BITS = 511  # products of an int16 and an int8 whose sum always fits an int32


class Types(NamedTuple):
    """Those of C."""

    input: str
    weight: str
    output: str
    is_wide: bool

    @classmethod
    def of(cls, layer: Layer) -> "Types":
        source, weight, output = (C_TYPES[dtype] for dtype in layer.dtypes)
        return cls(source, weight, output, is_wide(layer.node.inputs))


def filters(layer: Layer) -> Array:
    """The weights that go with the constants of `pack`."""
    wide = is_wide(layer.node.inputs)
    return layer.node.inputs[1].value if wide else layer.requantization.filters


def packed_bytes(layer: Layer, filters: int) -> int:
    """What `pack` gives for a row of so many filters."""
    weights = layer.node.inputs[1].type
    each = (16 if is_wide(layer.node.inputs) else 12) + weights.bytes // weights.shape[0]
    return 16 + -(-filters * each // 4) * 4


def pack(layer: Layer, weights: Array) -> Array:
    """For each row of `weights`, which is a group's: its size, the output's zero point and bounds,
    each filter's `me_channel` or `me_split_channel`, and the row."""
    node, groups = layer.node, len(weights)
    if is_wide(node.inputs):
        sums = filters(layer).reshape(node.inputs[1].shape[0], -1).sum(1, np.int64)
        bias = biases(node) - layer.input.zero_point * sums
        mantissa, shift = multipliers(node.op, node.inputs, layer.output)
        channels = np.stack([bias, bias >> 32, short_mantissa(mantissa), shift], 1)
    else:
        channels = layer.requantization.channels
    rows = as_bytes(weights, layer.dtypes[1])
    columns = as_bytes(channels.reshape(groups, -1)), np.pad(rows, ((0, 0), (0, -len(rows.T) % 4)))
    return pack_blocks([layer.output.zero_point, *layer.bounds], *columns, groups=groups)
