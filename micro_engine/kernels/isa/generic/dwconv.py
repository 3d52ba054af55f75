"""Depthwise convolution in plain C for int16 inputs, or with a fan-in or a fan-out: four groups of
channels at a time, with their accumulators in registers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic import requantize
from micro_engine.kernels.isa.generic.requantize import MOST_IN_32_BITS, Types
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import block_filters
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import c_function

_LANES = 4


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if not layer.has_weights or not layer.input.quantization:
        return
    if layer.function == "dwconv" and layer.takes_int8_to("int8"):  # all targets have better
        return
    types, products = Types.of(layer), layer.taps * layer.depth
    if types.is_wide and (layer.dtypes[1] != "int8" or products > MOST_IN_32_BITS):
        return
    groups = layer.filters // layer.multiplier
    lanes = min(groups, _LANES)
    code = c_function(
        "generic/dwconv",
        f"dwconv_s{8 * layer.input.element_bytes}_{layer.taps}p{lanes}c_c",
        WINDOW,
        types=types,
        filters=layer.filters,
        lanes=lanes,
        taps=layer.taps,
        stride=layer.stride_bytes,
        depth=layer.depth,
        multiplier=layer.multiplier,
    )
    block = layer.taps * (8 + 4 * lanes * layer.depth) + 40 * lanes
    cycles = layer.pixels * -(-groups // lanes) * layer.multiplier * block
    yield Microkernel(code, cycles, partial(_pack, layer, lanes), clamps=True)


def _pack(layer: Window, lanes: int) -> Array:
    """The weights go by block, by filter of a group, by tap, by lane and by channel."""
    groups = requantize.filters(layer).reshape(-1, layer.multiplier, layer.taps, layer.depth)
    blocks = groups[block_filters(len(groups), lanes)]
    return requantize.pack(layer, np.moveaxis(blocks, 1, 3).reshape(1, -1))
