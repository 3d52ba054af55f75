"""GEMM by SMLAD, two pixels by four filters, on an im2col buffer of int16.

Weights are int8. Inputs and outputs are int8 or int16. It shares with `gemv_s8` its instructions,
in `gemm_loop`, and its variants and their packing, in `smlad_weights`.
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

_UNROLLED_STEPS = {2: 24, 1: 8}  # by the tile's pixels: for two, a loop of about 1 KiB
_MAX_PIXEL_DISTANCE = 3600  # with the offsets of unrolled steps on top, within LDR's 4095 bytes


def microkernels(layer: Gemm) -> Iterator[Im2colGemm]:
    if not (accepted := variants(layer)):
        return
    is_int8 = layer.input.dtype == "int8"
    shuffled = is_int8 and layer.depth % 4 == 0
    yield Im2colGemm(
        partial(_on_buffer, accepted, shuffled),
        tile=2,
        copy=im2col.widen(shuffled) if is_int8 else im2col.copy_int16(),
        fill=im2col.fill(counts_bytes=not is_int8),
        copy_cycles=1.7 if shuffled else 2.6,
        widening=2 if is_int8 else 1,
    )


def _on_buffer(
    accepted: list[Variant], shuffled: bool, buffer: Im2col
) -> Iterator[BufferedMicrokernel]:
    layer, shape, elements = (
        buffer.layer,
        buffer.shape,
        buffer.shape.length // 2,
    )  # int16 in a segment
    # The k of each int16 as it is read. Two segments of three are 0 1 2 -1 3 4 5 -1, where -1 is
    # beyond the window, and gets a weight of zero.
    places = np.arange(elements + elements % 2)
    places = places.reshape(-1, 4)[:, SHUFFLE].ravel() if shuffled else places
    order = np.where(places < elements, elements * np.arange(shape.segments)[:, None] + places, -1)

    pixels = 2 if buffer.line_pixels > 1 and shape.step <= _MAX_PIXEL_DISTANCE else 1
    singles = layer.pixels // buffer.line_pixels * (buffer.line_pixels % pixels)
    for variant in accepted:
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
    """Of one block of filters on one tile. A step loads, and each filter unpacks and multiplies."""
    loops = BufferEmitter(tile, shape, _UNROLLED_STEPS[tile.pixels])
    each = 1 + tile.pixels + tile.filters * (1 + tile.pixels + (0 if tile.overlaid else 0.75))
    return shape.segments * loops.words * each + 8 * (loops.iterations - 1) + tile.overhead


@cache
def _code(tile: Tile, shape: GemmShape) -> Code:
    k = shape.segments * shape.length // 2
    return BufferEmitter(tile, shape, _UNROLLED_STEPS[tile.pixels]).function(
        f"gemm_s{8 * tile.output_bytes}_{tile.pixels}x{tile.filters}_k{k}_dsp",
        f"All filters for `count` tiles of {tile.pixels}, from int16 in the im2col buffer. {tile}",
        tile.pixels * shape.step,
    )
