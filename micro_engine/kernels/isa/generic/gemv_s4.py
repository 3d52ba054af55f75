"""One pixel by eight filters in plain C, on four-bit weights as they come from flash.

A word has a weight of eight filters, each plus 8. Masked, it has two of them in SWAR lanes of 16
bits, which share a multiplication. A lane has room for the sum of `CHUNK` products.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.microkernel import FourBitGemv
from micro_engine.kernels.packing import as_bytes, two_to_a_byte
from micro_engine.kernels.prototypes.gemm import GEMV
from micro_engine.kernels.source import c_function
from micro_engine.program import Code

_BLOCK = 8
CHUNK = 16  # 16 * 128 * 15 is below 2^15
_OUTPUT_CYCLES = 100


class Assembly(NamedTuple):
    """What a core has in assembly, to take the place of some of the C."""

    name: str
    sums: Code  # the loop over a block's inputs
    requantize: Code | None = None  # it saturates to int8, by three words of `channels`
    channels: Array | None = None


def microkernels(layer: FourBitGemm) -> Iterator[FourBitGemv]:
    if layer.panels == 1 and layer.input.dtype == "int8":
        yield gemv(layer)


def gemv(layer: FourBitGemm, assembly: Assembly | None = None) -> FourBitGemv:
    requant, depth = layer.requantization, layer.k
    name, sums, requantize, channels = assembly or ("c", None, None, None)
    # Filters beyond the last whole block are taken singly, unless a few of zero would fill it.
    blocks = (layer.filters + min(layer.filters // 7, _BLOCK // 2)) // _BLOCK
    singles = max(layer.filters - _BLOCK * blocks, 0)
    header = layer.filters, _BLOCK * blocks, depth, requant.zero_point, *layer.bounds
    channels = requant.channels if channels is None else channels
    each_input = 4 + (23 if assembly else 25) * blocks + 7 * singles
    return FourBitGemv(
        c_function(
            "generic/gemv_s4",
            f"gemv_s4_1x{_BLOCK}_{name}",
            GEMV,
            *filter(None, (sums, requantize)),
            chunk=CHUNK,
            output=layer.output.dtype,
            add_to_sums=sums and sums.name,
            requantize=requantize and requantize.name,
        ),
        layer.pixels * (depth * each_input + _OUTPUT_CYCLES * layer.filters),
        partial(_pack, requant, blocks),
        clamps=not requantize,
        has_pitch=True,
        pack_constants=partial(as_bytes, [[*header, *channels.flat]]),
        constant_bytes=12 * layer.filters,
        layout="s4_swar",
    )


def _pack(requant: Requantization, blocks: int) -> Array:
    """For each block a word for each input, and then a row of nibbles for each other filter."""
    whole, singles = np.split(requant.filters, [_BLOCK * blocks])
    whole = np.pad(whole, ((0, _BLOCK * blocks - len(whole)), (0, 0)))
    by_input = whole.reshape(blocks, _BLOCK, whole.shape[1]).swapaxes(1, 2)
    return np.concatenate([two_to_a_byte(each).ravel() for each in (by_input, singles)])
