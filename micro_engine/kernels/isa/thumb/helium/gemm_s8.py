"""Int8 GEMM: VMLADAVA adds 16 products to one of the eight even core registers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb import gemm_loop
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant
from micro_engine.kernels.isa.thumb.fallback import fallback, with_fallback
from micro_engine.kernels.isa.thumb.gemm_loop import OUTPUT, PIXELS, WEIGHTS
from micro_engine.kernels.isa.thumb.helium import moves, requantize
from micro_engine.kernels.isa.thumb.helium.moves import MAX_OFFSET, VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.layers import Gemm, GemmShape, Im2col
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm, Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.kernels.source import Lines, RegisterMap
from micro_engine.program import Code

_ACCUMULATORS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_INPUTS, _FILTERS = ("q0", "q1"), ("q2", "q3")
_MAX_GATHERED = 32  # segments, whose copies are unrolled
_LEAST_GROUP_DEPTH = 4  # each tap of a group takes a whole vector of weights in flash


def microkernels(layer: Gemm) -> Iterator[Microkernel | Im2colGemm]:
    # The gates of an LSTM are dense layers with a plain int16 result.
    is_plain = layer.is_pointwise and layer.activation == "none" and layer.output.zero_point == 0
    if not layer.has_dtype("int8") and not (layer.dtypes == ("int8", "int8", "int16") and is_plain):
        return
    if layer.is_pointwise:
        shape, last_bytes = Im2col(layer, 1).shape, (layer.depth - 1) % VECTOR + 1
        for epilogue in requantize.epilogues(layer.requantization):
            pair = _Tile(2, LANES, epilogue, last_bytes, element=layer.output.element_bytes)
            tile = _best_tile(pair, shape, layer.pixels)
            yield Microkernel(
                _code(tile, shape, True),
                _cycles(tile, shape, layer.pixels),
                partial(_pack, layer, tile, shape),
                tile=tile.pixels,
                value_dependent=epilogue.value_dependent,
            )
    elif layer.groups == 1 or layer.depth >= _LEAST_GROUP_DEPTH:
        yield Im2colGemm(_on_buffer, 2, moves.COPY_BYTES, moves.FILL_BYTES, copy_cycles=0.25)


def _on_buffer(buffer: Im2col) -> Iterator[BufferedMicrokernel]:
    layer, shape, gather, copying = buffer.layer, buffer.shape, None, 0
    if layer.groups == 1 and shape.length < VECTOR and shape.segments <= _MAX_GATHERED:
        joined = shape._replace(segments=1, length=shape.segments * shape.length, pitch=0)
        if (_steps(shape) - _steps(joined)) * 2 * shape.outputs > 4 * shape.segments:
            gather, shape, copying = _Gather(shape, buffer.bytes), joined, 4 * shape.segments
    # A gather's copies lie at a fixed offset from the line that the call is for.
    lower_lines = (buffer.lines - 1) * buffer.y.stride * buffer.input_pitch
    lines = layer.groups * layer.pixels // buffer.line_pixels
    for epilogue in requantize.epilogues(layer.requantization):
        tile = _best_tile(_Tile(2, LANES, epilogue, gather=gather), shape, buffer.line_pixels)
        yield BufferedMicrokernel(
            _code(tile, shape, buffer.has_remainder(2)),
            lines * _cycles(tile, shape, buffer.line_pixels) + layer.pixels * copying,
            partial(_pack, layer, tile, shape),
            tile=tile.pixels,
            value_dependent=epilogue.value_dependent,
            spare_bytes=VECTOR + (lower_lines + 2 * gather.spacing if gather else 0),
        )


def _best_tile(pair: "_Tile", shape: GemmShape, pixels: int) -> "_Tile":
    tiles = (replace(pair, pixels=1, filters=filters) for filters in (LANES, 2 * LANES))
    return pair if pixels > 1 else min(tiles, key=lambda tile: _cycles(tile, shape, pixels))


def _steps(shape: GemmShape) -> int:
    return shape.segments * -(-shape.length // VECTOR)


def _cycles(tile: "_Tile", shape: GemmShape, count: int) -> float:
    def one_tile(pixels: int) -> float:
        outputs = pixels * tile.filters
        step = 2 * max(outputs, pixels + tile.filters)
        block = _steps(shape) * step + outputs * (2 + tile.epilogue.value / LANES) + 10
        return 12 + -(-shape.outputs // tile.output_bytes) * block

    return count // tile.pixels * one_tile(tile.pixels) + count % tile.pixels * one_tile(1)


def _pack(layer: Gemm, tile: "_Tile", shape: GemmShape) -> Array:
    """For each group, its size and the zero point. Then for each block of filters: the biases,
    16 weights of each filter for each step, and the constants of `requantize`."""
    requant, blocks = layer.requantization, block_filters(layer.filters, tile.filters, layer.groups)
    weights = requant.filters.reshape(-1, shape.segments, shape.length)
    weights = np.pad(weights, ((0, 0), (0, 0), (0, -shape.length % VECTOR)))
    steps = weights[blocks].reshape(*blocks.shape, -1, VECTOR).swapaxes(1, 2)
    columns = as_bytes(requant.bias[blocks]), as_bytes(steps, "i1")
    constants = requantize.constants(tile.epilogue, requant, blocks)
    return pack_blocks([requant.zero_point], *columns, constants, groups=layer.groups)


@cache
def _code(tile: "_Tile", shape: GemmShape, remainder: bool) -> Code:
    source, k = tile.gather.source if tile.gather else shape, shape.segments * shape.length
    title = f"gemm_s{8 * tile.element}_{tile.pixels}x{tile.filters}_k{k}_helium"
    return with_fallback(
        gemm_loop.gemm_function(title, tile, shape, remainder),
        "helium",
        fallback("helium", "fallback/gemm_s8", requantize.FALLBACK),
        **source._asdict(),
        block=tile.filters,
        spacing=source.length if tile.gather else -(-shape.length // VECTOR) * VECTOR,
        element=tile.element,
        left=tile.epilogue.shifts_left,
    )


class _Gather(NamedTuple):
    """Segments shorter than a vector are first copied end to end, so that there are fewer steps."""

    source: GemmShape
    offset: int  # of the copies, from the call's input

    @property
    def spacing(self) -> int:
        """From one pixel's copy to the next."""
        return -(-self.source.segments * self.source.length // 4) * 4


@dataclass(frozen=True)
class _Tile:
    """A `gemm_loop.Tile` of two pixels by four filters, or of one by four or eight."""

    pixels: int
    filters: int
    epilogue: Epilogue
    last_bytes: int = VECTOR  # bytes that the last step may load; over-reading scratch is safe
    gather: _Gather | None = None
    element: int = 1  # the bytes of an output

    step_bytes = VECTOR
    unrolled = 9
    saves_vectors = False

    @property
    def output_bytes(self) -> int:
        return self.filters * self.element

    def registers(self) -> RegisterMap:
        yield PIXELS[: self.pixels], "pixel", "the next input of each pixel"
        yield _ACCUMULATORS, "", "accumulators, pixel by pixel; outside a block, temporaries"
        yield _INPUTS, "x", "16 inputs of each pixel; in the epilogue, the accumulators"
        yield _FILTERS, "w", "16 weights of two filters; in the epilogue, their constants"

    def prepare(self, stack: Stack) -> Lines:
        yield f"ldr r4, [{WEIGHTS}, #4]"
        yield f"str r4, {stack['zero_point']}"
        yield f"adds {WEIGHTS}, #8"
        yield from moves.limit_lanes(self.last_bytes, VECTOR, "r4")
        if self.gather:
            yield from add_constant("r4", "r0", self.gather.offset)
            yield f"str r4, {stack['gathered']}"

    def point(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
        if not self.gather:
            yield from gemm_loop.point_at_neighbours(pixels, shape)
            return
        source, spacing = self.gather.source, self.gather.spacing
        places = [
            (pixel * source.step + row * source.pitch, pixel * spacing + row * source.length)
            for pixel in range(pixels)
            for row in range(source.segments)
        ]
        yield f"ldr r0, {stack['gathered']}"
        for (at, copy), (next_at, next_copy) in pairwise([*places, (places[-1][0], 0)]):
            yield from _move("vldrb.8", "q0", PIXELS[0], next_at - at)
            yield from _move("vstrb.8", "q0", "r0", next_copy - copy)
        for pixel in range(pixels):
            yield from add_constant(PIXELS[pixel], "r0", pixel * spacing)

    def start(self, pixels: int) -> Lines:
        for pixel in range(pixels):
            accumulators = ", ".join(self._of_pixel(pixel))
            yield f"ldm {WEIGHTS}{'!' * (pixel == pixels - 1)}, {{{accumulators}}}"

    def steps(self, pixels: int, offsets: Sequence[int], advance: int, partial: bool) -> Lines:
        """Each multiplication is delayed until after the next load, so that the two alternate."""
        waiting: list[str] = []
        for index, (offset, following) in enumerate(pairwise([*offsets, advance])):
            limited = partial and self.last_bytes < VECTOR and index == len(offsets) - 1
            for number in range(self.filters):
                weights = _FILTERS[number % 2]
                yield f"vldrb.8 {weights}, [{WEIGHTS}], #16"
                for pixel in range(pixels):
                    yield from waiting
                    if number == 0:
                        yield from ["vpst"] * limited
                        load = "vldrbt.8" if limited else "vldrb.8"
                        yield from _move(load, _INPUTS[pixel], PIXELS[pixel], following - offset)
                    total = self._of_pixel(pixel)[number]
                    waiting = [f"vmladava.s8 {total}, {_INPUTS[pixel]}, {weights}"]
        yield from waiting if offsets else gemm_loop.advance_pixels(pixels, advance)

    def convert(self, pixels: int, stack: Stack) -> Lines:
        vectors, kind = self.filters // LANES, self.epilogue
        lanes = [
            self._of_pixel(pixel)[n::vectors] for pixel in range(pixels) for n in range(vectors)
        ]
        values = _INPUTS[: len(lanes)]
        for value, totals in zip(values, lanes, strict=True):
            for low in (0, 1):
                yield f"vmov {value}[{low + 2}], {value}[{low}], {totals[low]}, {totals[low + 2]}"
        yield f"ldr r0, {stack['zero_point']}"
        for vector in range(vectors):
            yield from requantize.rescale(kind, values[vector::vectors], _FILTERS, WEIGHTS, "r0")
        yield from requantize.narrow(kind, values, "r0", self.element)

    def store(self, pixels: int, shape: GemmShape) -> Lines:
        """The second pixel's outputs lie two bytes above the first one's, in each lane."""
        size, lane = "bh"[self.element - 1], VECTOR // self.filters
        if shape.outputs < self.output_bytes:
            for pixel in range(pixels):
                yield from add_constant("r2", OUTPUT, pixel * shape.output_step)
                for index in range(shape.outputs // self.element):
                    yield f"vmov.u16 r0, q0[{index * lane // 2 + pixel}]"
                    yield f"str{size} r0, [r2, #{index * self.element}]"
            yield f"add {OUTPUT}, #{shape.outputs}"
            return
        yield f"vstr{size}.{8 * lane} q0, [{OUTPUT}], #{self.output_bytes}"
        if pixels == 2:
            yield "vrev32.16 q0, q0"
            if (below := shape.output_step - self.output_bytes) <= MAX_OFFSET:
                yield f"vstr{size}.32 q0, [{OUTPUT}, #{below}]"
            else:
                yield from add_constant("r0", OUTPUT, below)
                yield f"vstr{size}.32 q0, [r0]"

    def _of_pixel(self, pixel: int) -> Sequence[str]:
        return _ACCUMULATORS[pixel * self.filters :][: self.filters]


def _move(mnemonic: str, vector: str, pointer: str, advance: int) -> Lines:
    if 0 < abs(advance) <= MAX_OFFSET:
        yield f"{mnemonic} {vector}, [{pointer}], #{advance}"
    else:
        yield f"{mnemonic} {vector}, [{pointer}]"
        yield from add_constant(pointer, pointer, advance)
