"""GEMM by SMLAD, two pixels by four filters, on an im2col buffer of int16.

Weights are int8. Inputs and outputs are int8 or int16.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.kernels.isa.thumb.dsp import im2col
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import BufferEmitter, Tile
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE, Variant, variants
from micro_engine.kernels.layers import Gemm, GemmShape, Im2col
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm
from micro_engine.program import Code

_UNROLLED = {2: 24, 1: 8}  # steps, by the tile's pixels: for two, a body of about 1 KiB
_MAX_STEP = 3600  # keeps a second pixel within reach of an immediate offset


def microkernels(layer: Gemm) -> Iterator[Im2colGemm]:
    if not (found := variants(layer)):
        return
    is_int8 = layer.input.dtype == "int8"
    shuffled = is_int8 and layer.depth % 4 == 0
    yield Im2colGemm(
        partial(_on_buffer, found, shuffled),
        tile=2,
        copy=im2col.widen(shuffled) if is_int8 else im2col.copy_int16(),
        fill=im2col.fill(counts_bytes=not is_int8),
        copy_cycles=1.7 if shuffled else 2.6,
        widening=2 if is_int8 else 1,
    )


def _on_buffer(
    found: list[Variant], shuffled: bool, buffer: Im2col
) -> Iterator[BufferedMicrokernel]:
    layer, shape, length = buffer.layer, buffer.shape, buffer.shape.length // 2
    # The weights follow the buffer's order, with a zero after a segment of odd length.
    order = np.arange(length + length % 2)
    order = order.reshape(-1, 4)[:, SHUFFLE].ravel() if shuffled else order
    order = np.where(order < length, length * np.arange(shape.segments)[:, None] + order, -1)

    pixels = 2 if buffer.line_pixels > 1 and shape.step <= _MAX_STEP else 1
    singles = layer.pixels // buffer.line_pixels * (buffer.line_pixels % pixels)
    for variant in found:
        tile, single = variant.tile(pixels, 4), variant.tile(1, 4)
        cycles = (layer.pixels - singles) // pixels * _cycles(tile, shape)
        cycles += singles * _cycles(single, shape)
        yield BufferedMicrokernel(
            _code(tile, shape),
            layer.groups * -(-layer.group_filters // tile.filters) * cycles,
            partial(variant.pack, tile, order),
            tile=pixels,
            value_dependent=variant.value_dependent,
            counts_tiles=True,
            remainder=_code(single, shape) if pixels == 2 and buffer.has_remainder(2) else None,
        )


def _cycles(tile: Tile, shape: GemmShape) -> float:
    """Of one block of filters on one tile."""
    loops = BufferEmitter(tile, shape, _UNROLLED[tile.pixels])
    step = 1 + tile.pixels + tile.filters * (1 + tile.pixels + (0 if tile.overlaid else 0.75))
    return shape.segments * loops.words * step + 8 * (loops.iterations - 1) + tile.overhead


@cache
def _code(tile: Tile, shape: GemmShape) -> Code:
    k = shape.segments * shape.length // 2
    return BufferEmitter(tile, shape, _UNROLLED[tile.pixels]).function(
        f"gemm_s{8 * tile.output_bytes}_{tile.pixels}x{tile.filters}_k{k}_dsp",
        f"All filters for `count` tiles of {tile.pixels}, from int16 in the im2col buffer. {tile}",
        tile.pixels * shape.step,
    )
