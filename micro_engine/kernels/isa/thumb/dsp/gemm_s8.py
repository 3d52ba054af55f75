"""GEMM by SMLAD, two pixels by four filters, on an im2col buffer of int16.

Weights are bytes. Inputs are int8 or int16, and outputs those or int32. It shares with `gemv_s8`
its instructions, in `gemm_loop`, and its variants and their packing, in `smlad_weights`.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.kernels.code_size import code_bytes, unrolling_that_fits
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.dsp import im2col
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import BufferEmitter, Tile
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE, Variant, variants
from micro_engine.kernels.isa.thumb.dsp.unpack_s4 import unpacker
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.im2col import GemmShape, Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import (
    PANEL_LOOP_BYTES,
    BufferedMicrokernel,
    Im2colGemm,
    Microkernel,
)
from micro_engine.program import Code

_FILTERS = 4
_UNROLLED_STEPS = {2: 12, 1: 4}  # at most, by the tile's pixels
_MAX_PIXEL_DISTANCE = 3600  # with the offsets of unrolled steps on top, within LDR's 4095 bytes


def microkernels(layer: Gemm) -> Iterator[Microkernel | Im2colGemm]:
    is_channelwise = layer.depth == 1 < layer.groups  # half of each step would be wasted
    if is_channelwise or not (accepted := variants(layer)):
        return
    is_int8 = layer.input.dtype == "int8"
    shuffled = is_int8 and layer.depth % 4 == 0
    if not is_int8 and layer.is_pointwise and layer.pixels == 1 and layer.depth % 2 == 0:
        for each in _on_buffer(accepted, False, Im2col(layer, 1)):  # whole words, read in place
            yield Microkernel(
                each.code,
                each.cycles,
                each.pack,
                value_dependent=True,
                has_pitch=True,
                unpacker=each.unpacker,
                panel_bytes=each.panel_bytes,
            )
    yield Im2colGemm(
        partial(_on_buffer, accepted, shuffled),
        tile=2,
        copy=im2col.widen(shuffled) if is_int8 else im2col.copy_int16(),
        fill=im2col.fill(counts_bytes=not is_int8),
        copy_cycles=1.7 if shuffled else 2.6,
        widening=2 if is_int8 else 1,
        block=_FILTERS,
        has_pitch=True,
    )


def _on_buffer(
    accepted: list[Variant], shuffled: bool, buffer: Im2col
) -> Iterator[BufferedMicrokernel]:
    layer, shape = buffer.layer, buffer.shape
    elements = shape.length // 2  # int16 in a segment
    # The k of each int16 as it is read. Two segments of three are 0 1 2 -1 3 4 5 -1, where -1 is
    # beyond the window, and gets a weight of zero.
    places = np.arange(elements + elements % 2)
    places = places.reshape(-1, 4)[:, SHUFFLE].ravel() if shuffled else places
    order = np.where(places < elements, elements * np.arange(shape.segments)[:, None] + places, -1)

    pixels = 2 if buffer.line_pixels > 1 and shape.step <= _MAX_PIXEL_DISTANCE else 1
    singles = layer.pixels // buffer.line_pixels * (buffer.line_pixels % pixels)
    stage = unpacker().code if isinstance(layer, FourBitGemm) else staging.COPY
    beside = (PANEL_LOOP_BYTES + code_bytes(stage)) * (buffer.panels > 1)
    for variant in accepted:
        tile, single = variant.tile(pixels, _FILTERS), variant.tile(1, _FILTERS)
        cycles = (layer.pixels - singles) // pixels * _cycles(tile, shape, beside)
        cycles += singles * _cycles(single, shape, beside)
        summing = layer.pixels / pixels * buffer.panels * tile.summing_cycles(order.size // 2)
        panel_bytes = tile.panel_bytes(buffer.panel, order.size // 2)
        yield BufferedMicrokernel(
            _code(tile, shape, beside),
            layer.panels * -(-layer.group_filters // tile.filters) * cycles + summing,
            partial(variant.pack, tile, order, buffer.panel),
            tile=pixels,
            value_dependent=variant.value_dependent,
            staging=staging.copying(panel_bytes, buffer.panels),
            unpacker=unpacker(tile.overlaid),
            panel_bytes=panel_bytes,
            counts_tiles=True,
            remainder=_code(single, shape, beside)
            if pixels == 2 and buffer.has_remainder(2)
            else None,
        )


@cache
def _cycles(tile: Tile, shape: GemmShape, beside: int) -> float:
    """Of one block of filters on one tile. A step loads, and each filter unpacks and multiplies."""
    loops = BufferEmitter(tile, shape, _unrolled(tile, shape, beside))
    each = 1 + tile.pixels + tile.filters * (1 + tile.pixels + (0 if tile.overlaid else 0.75))
    return shape.segments * loops.words * each + loops.loop_cycles + tile.overhead


@cache
def _unrolled(tile: Tile, shape: GemmShape, beside: int) -> int:
    return unrolling_that_fits(partial(_write, tile, shape), _UNROLLED_STEPS[tile.pixels], beside)


def _code(tile: Tile, shape: GemmShape, beside: int) -> Code:
    return _write(tile, shape, _unrolled(tile, shape, beside))


@cache
def _write(tile: Tile, shape: GemmShape, unrolled: int) -> Code:
    k = shape.segments * shape.length // 2
    return BufferEmitter(tile, shape, unrolled).function(
        f"gemm_s{8 * tile.output_bytes}_{tile.pixels}x{tile.filters}_k{k}_dsp",
        f"A panel's filters for `count` tiles of {tile.pixels}, from a buffer of int16. {tile}",
        tile.pixels * shape.step,
    )
