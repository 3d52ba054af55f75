"""The loop nest of a depthwise convolution or a pool on the FPU or Helium: for each pixel, each
block of channels."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, loop_length, set_constant
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, RegisterMap, asm_function, note
from micro_engine.program import Code

WEIGHTS, OUTPUT = "r1", "r2"
FREE = ("r11", "r12", "lr")
_TABLE, _COUNT, _AT, _ENTRY, _BLOCKS, _ITERATIONS, _FIRST = (
    "r0",
    "r3",
    "r4",
    "r7",
    "r8",
    "r9",
    "r10",
)
_POINTERS = ("r5", "r6")


class WindowShape(NamedTuple):
    taps: int
    pixel_bytes: int
    stride_bytes: int
    is_padded: bool

    @classmethod
    def of(cls, layer: Window) -> "WindowShape":
        return cls(layer.taps, layer.pixel_bytes, layer.stride_bytes, layer.is_padded)


def window_function(
    title: str,
    shape: WindowShape,
    block: int,
    registers: RegisterMap,
    *,
    unrolled: int,
    prepare: Iterable[str],
    start: Iterable[str],
    accumulate: Callable[[Sequence[str]], Lines],
    epilogue: Iterable[str],
    output_bytes: int = 0,
) -> Code:
    """A `WINDOW` function over blocks of `block` bytes of channels. The last block steps back.

    `prepare` runs once, and steps `WEIGHTS` over any header. `accumulate` is given the addresses of
    two taps, or of the last; up to `unrolled` pairs run straight. `epilogue` stores at `OUTPUT`,
    and advances it by `output_bytes`, or else by `block`.
    """
    block = min(block, shape.pixel_bytes)
    blocks, repeated = -(-shape.pixel_bytes // block), -shape.pixel_bytes % block
    output_bytes = output_bytes or block
    pairs, odd = divmod(shape.taps, 2)
    length = loop_length(pairs, unrolled) if pairs > unrolled else 0

    def step(pointers: Sequence[str]) -> Lines:
        yield f"{'ldrd' if len(pointers) == 2 else 'ldr'} {', '.join(pointers)}, [{_ENTRY}], #8"
        yield from (f"add {pointer}, {_AT}" for pointer in pointers)
        yield from accumulate(pointers)

    def body() -> Lines:
        yield from prepare
        yield f"mov {_FIRST}, {WEIGHTS}"
        yield f"movs {_AT}, #0"
        yield note("For each pixel, and each block of channels:")
        yield "1:"
        yield f"mov {WEIGHTS}, {_FIRST}"
        yield from set_constant(_BLOCKS, blocks)
        yield "2:"
        if repeated:
            yield f"cmp {_BLOCKS}, #1"
            yield "itt eq"
            yield f"subeq {_AT}, #{repeated}"
            yield f"subeq {OUTPUT}, #{repeated * output_bytes // block}"
        yield f"mov {_ENTRY}, {_TABLE}"
        yield from start
        if length:
            yield from set_constant(_ITERATIONS, pairs // length)
            yield "3:"
            yield from list(step(_POINTERS)) * length
            yield f"subs {_ITERATIONS}, #1"
            yield "bne 3b"
        yield from list(step(_POINTERS)) * (pairs % length if length else pairs)
        yield from list(step(_POINTERS[:1])) * odd
        yield from epilogue
        yield f"adds {_AT}, #{block}"
        yield f"subs {_BLOCKS}, #1"
        yield "bne 2b"
        yield from add_constant(_AT, _AT, shape.stride_bytes - shape.pixel_bytes)
        yield f"subs {_COUNT}, #1"
        yield "bne 1b"

    return asm_function(
        title,
        WINDOW,
        f"`count` pixels of {shape.pixel_bytes} bytes, each from {shape.taps} taps.",
        [
            (_TABLE, "indirection", "a pointer to each tap of the first pixel"),
            (WEIGHTS, "weights", "the next packed weights; for a pool, the padding"),
            (OUTPUT, "output", "the next outputs"),
            (_COUNT, "count", "the pixels that are left"),
            (_AT, "offset", "of this pixel and block, from each pointer"),
            (_POINTERS, "tap", "two taps of this pixel and block"),
            (_ENTRY, "entry", "the next pointer in `indirection`"),
            (_BLOCKS, "blocks", "the blocks of channels that are left"),
            (_ITERATIONS, "iterations", "those that are left of the loop over taps"),
            (_FIRST, "first_weights", "those of the first block"),
            *registers,
        ],
        Stack().around(body(), saves_vectors=True),
    )


def count_inside(register: str, shape: WindowShape) -> Lines:
    """For a pool's `prepare`: counts the taps that do not point to the padding."""
    yield from set_constant(register, shape.taps)
    if shape.is_padded:
        yield f"mov {_ITERATIONS}, {register}"
        yield f"mov {_ENTRY}, {_TABLE}"
        yield "1:"
        yield f"ldr {_AT}, [{_ENTRY}], #4"
        yield f"cmp {_AT}, {WEIGHTS}"
        yield "it eq"
        yield f"subeq {register}, #1"
        yield f"subs {_ITERATIONS}, #1"
        yield "bne 1b"


def reciprocal_of_taps(register: str, spare: str, shape: WindowShape) -> Lines:
    """2^30 over `count_inside`. It is slightly too large, which rounds halves away from zero."""
    yield from count_inside(spare, shape)
    yield f"mov {register}, #{1 << 30}"
    yield f"udiv {register}, {register}, {spare}"
    yield f"add {register}, #1"
