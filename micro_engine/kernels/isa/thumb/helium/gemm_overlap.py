"""A software-pipelined loop for the GEMM: a block is requantised while the next is multiplied.

The epilogue is a chain of slow instructions on the integer unit, which VMLADAVA leaves idle.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from micro_engine.kernels.isa.thumb import gemm_loop
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant
from micro_engine.kernels.isa.thumb.gemm_loop import (
    BLOCKS,
    ITERATIONS,
    OUTPUT,
    PIXELS,
    WEIGHTS,
    TileLoop,
)
from micro_engine.kernels.isa.thumb.helium import requantize
from micro_engine.kernels.isa.thumb.helium.gemm_tile import FILTERS, INPUTS, Tile
from micro_engine.kernels.isa.thumb.helium.moves import MAX_OFFSET, VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.layers.im2col import GemmShape
from micro_engine.kernels.source import Lines, named, note

_MOST_STEPS = 18  # of a block, which has to be straight-line code. That is about 1 KiB.
_PENDING, _CONSTANTS = ("q4", "q5"), ("q6", "q7")
(_MULTIPLIER,) = named("multiplier", PIXELS[1])  # of a uniform tile, which has no second pixel
_NOTE = """
In an overlapped GEMM, each turn of the loop multiplies one block of filters, and requantises and
stores the block before it. A call's first turn has no such block: it stores arbitrary bytes where
the second turn then stores the first results. The last block is finished after the loop. An odd
pixel takes a plain loop, in which `left` counts blocks.
"""


def accepts(tile: Tile, shape: GemmShape) -> bool:
    """The zero point and the bytes that are left share a register, so each has only 16 bits."""
    fits = tile.output_bytes <= shape.outputs <= (0x7FFF if _is_ragged(tile, shape) else 0xFFFF)
    return fits and len(_offsets(shape)) <= _MOST_STEPS and tile.epilogue is not Epilogue.ANY


def loop(tile: Tile, shape: GemmShape) -> TileLoop:
    registers = [
        (OUTPUT, "output", "where the first pixel's pending outputs go"),
        (BLOCKS, "left", "bytes of output after this block, << 16; below them, the zero point"),
        (ITERATIONS, "", "where the first pixel's last block of outputs goes"),
        (_PENDING, "pending", "the accumulators of the block before"),
        (_CONSTANTS, "scale", "their multipliers and shifts; then their outputs"),
    ]
    return TileLoop(partial(_lines, tile, shape), registers, _NOTE)


def _is_ragged(tile: Tile, shape: GemmShape) -> bool:
    return shape.outputs % tile.output_bytes != 0


def _offsets(shape: GemmShape) -> list[int]:
    rows = range(shape.segments)
    return [row * shape.pitch + at for row in rows for at in range(0, shape.length, VECTOR)]


def _lines(tile: Tile, shape: GemmShape, stack: Stack) -> Lines:
    pixels, before_last = tile.pixels, shape.outputs - tile.output_bytes
    pending, (last,) = _PENDING[: pixels * tile.filters // LANES], named("last", ITERATIONS)
    epilogue = list(_epilogue(tile, pending))
    once, steps = _steps(tile, _offsets(shape))
    yield f"subs r0, r3, #{pixels}"
    yield "blt 6f"
    yield from add_constant(last, OUTPUT, before_last)
    yield "1:"
    yield f"str r0, {stack['count']}"
    yield from gemm_loop.next_tile(tile, pixels, shape, stack)
    if tile.is_uniform:
        yield f"ldr {_MULTIPLIER}, [{WEIGHTS}, #-20]"
        yield f"vldrb.s32 {_CONSTANTS[1]}, [{WEIGHTS}, #-4]"
    else:
        yield f"subs {WEIGHTS}, #{tile.constant_bytes}"
    yield from once
    yield f"ldr {BLOCKS}, {stack['zero_point']}"
    yield f"movt {BLOCKS}, #{before_last}"
    yield note("For each block of filters:")
    yield "2:"
    yield from epilogue
    yield from tile.start(pixels)
    yield from steps
    yield from _store(tile, shape)
    yield from tile.to_vectors(pending, stack)
    if _is_ragged(tile, shape):
        yield note("The last block steps back, since a negative `left` counts as 0:")
        yield f"bic {OUTPUT}, {BLOCKS}, {BLOCKS}, asr #31"
        yield f"cmp {BLOCKS}, #{1 << 16}"
        yield f"sub {BLOCKS}, #{tile.output_bytes << 16}"
        yield f"sub {OUTPUT}, {last}, {OUTPUT}, lsr #16"
        yield "bge 2b"
    else:
        yield f"sub {OUTPUT}, {last}, {BLOCKS}, lsr #16"
        yield f"subs {BLOCKS}, #{tile.output_bytes << 16}"
        yield "bcs 2b"
    yield from add_constant(last, last, pixels * shape.output_step)
    yield f"ldr r0, {stack['count']}"
    yield f"subs r0, #{pixels}"
    yield "bge 1b"
    yield note("The last block:")
    yield from epilogue
    yield from _store(tile, shape)
    yield from add_constant(OUTPUT, last, -before_last)
    yield "6:"


def _epilogue(tile: Tile, pending: Sequence[str]) -> Lines:
    """Leaves the outputs in the first of `_CONSTANTS`."""
    kind, (outputs, shift) = tile.epilogue, _CONSTANTS
    if tile.is_uniform:
        yield from requantize.rescale_by(kind, pending, _MULTIPLIER, shift, outputs, BLOCKS)
        yield from requantize.narrow(kind, pending, _CONSTANTS, BLOCKS, tile.element)
    else:
        yield from tile.requantize(pending, _CONSTANTS, BLOCKS, into=_CONSTANTS)


def _steps(tile: Tile, offsets: Sequence[int]) -> tuple[list[str], list[str]]:
    """What runs once a tile, and once a block. Inputs stay in the vectors that are to spare."""
    vectors, count = [*INPUTS, *FILTERS], len(offsets)
    weights = FILTERS if tile.pixels == 2 else FILTERS[1:]
    sets = [vectors[at : at + tile.pixels] for at in range(0, 4 - len(weights), tile.pixels)]
    held = count if count <= len(sets) else len(sets) - 1
    once, steps = list[str](), list[str]()
    again = offsets[min(held, count - 1)]  # where the next block's first load reads
    for index, (offset, following) in enumerate(pairwise([*offsets, again])):
        inputs = sets[min(index, held)]
        loads = once if index < held else steps
        loads += tile.load(inputs, following - offset, is_last=index == count - 1)
        steps += tile.multiply(inputs, weights)
    return once, steps


def _store(tile: Tile, shape: GemmShape) -> Lines:
    """As `Tile.store`, but it needs no accumulator's register, and may leave `OUTPUT` anywhere."""
    outputs, size, lane_bits = _CONSTANTS[0], "bh"[tile.element - 1], 8 * VECTOR // tile.filters
    yield f"vstr{size}.{lane_bits} {outputs}, [{OUTPUT}]"
    if tile.pixels == 2:
        offset = shape.output_step if shape.output_step <= MAX_OFFSET else 0
        yield from add_constant(OUTPUT, OUTPUT, shape.output_step - offset)
        yield f"vrev32.16 {outputs}, {outputs}"
        yield f"vstr{size}.{lane_bits} {outputs}, [{OUTPUT}, #{offset}]"
