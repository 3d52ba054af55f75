"""The loop nest of a GEMM on the FPU or Helium: for each tile of pixels, each block of filters."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, loop_length, set_constant
from micro_engine.kernels.layers.im2col import GemmShape
from micro_engine.kernels.prototypes.gemm import GEMM
from micro_engine.kernels.source import Lines, RegisterMap, asm_function, note
from micro_engine.program import Code

# Tiles of up to two pixels leave all even registers free, which Helium's VMLADAVA adds into.
WEIGHTS, OUTPUT = "r1", "r7"
PIXELS = ("r3", "r5", "r6", "r8")
BLOCKS, ITERATIONS = "r9", "r11"
_COUNTERS = (
    (OUTPUT, "output", "the first pixel's next outputs"),
    (BLOCKS, "blocks", "the blocks of filters that are left"),
    (ITERATIONS, "iterations", "those that are left of the innermost loop"),
)

MAX_OFFSET = 1016  # of VLDR and LDRD


class Tile(Protocol):
    """The instructions for one block of filters on `pixels` pixels, or on one."""

    @property
    def pixels(self) -> int: ...
    @property
    def output_bytes(self) -> int: ...  # what a block of filters gives a pixel
    @property
    def step_bytes(self) -> int: ...  # what one step reads of a pixel's input
    @property
    def unrolled(self) -> int: ...  # the most steps in a loop's body
    @property
    def saves_vectors(self) -> bool: ...

    def registers(self) -> RegisterMap:
        """Those of its own, and `PIXELS` as far as it uses them."""

    def prepare(self, stack: Stack) -> Lines:
        """Once a call: steps `WEIGHTS` over their header. The input is in r0."""

    def point(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
        """Once a tile: sets `PIXELS`, of which the first holds the first pixel's address."""

    def start(self, pixels: int) -> Lines:
        """Sets the accumulators to the biases."""

    def steps(self, pixels: int, offsets: Sequence[int], advance: int, partial: bool) -> Lines:
        """Takes a step at each offset, and advances `PIXELS`. Only the last can be `partial`."""

    def convert(self, pixels: int, stack: Stack) -> Lines:
        """The epilogue, from accumulators to outputs."""

    def store(self, pixels: int, shape: GemmShape) -> Lines:
        """Advances `OUTPUT` past the first pixel's outputs, and leaves the flags alone."""


class TileLoop(NamedTuple):
    """A loop over a call's whole tiles, to be used in place of the plain one.

    It leaves `OUTPUT`, and the frame's "input" and "count", ready for the remaining pixels.
    """

    lines: Callable[[Stack], Lines]
    registers: RegisterMap  # the roles of `OUTPUT`, `BLOCKS` and `ITERATIONS`
    note: str


def next_tile(tile: Tile, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
    """Points `PIXELS` to the next tile, and `WEIGHTS` to the first block. Clobbers r0."""
    yield f"ldrd {PIXELS[0]}, {WEIGHTS}, {stack['input']}"
    yield from add_constant("r0", PIXELS[0], pixels * shape.step)
    yield f"str r0, {stack['input']}"
    yield from tile.point(pixels, shape, stack)


def point_at_neighbours(pixels: int, shape: GemmShape) -> Lines:
    for index in range(1, pixels):
        yield from add_constant(PIXELS[index], PIXELS[0], index * shape.step)


def gemm_function(
    title: str,
    tile: Tile,
    shape: GemmShape,
    remainder: bool,
    loop: TileLoop | None = None,
    slots: Sequence[str] = (),
) -> Code:
    """With `remainder`, it takes counts that are no multiple of the tile. A last block of filters
    that is not whole steps back, as `packing.block_filters` lays it out. `slots` are further words
    of the frame, for the tile.
    """
    stack = Stack("input", "weights", "count", "segments", "zero_point", "gathered", *slots)
    blocks = -(-shape.outputs // tile.output_bytes)

    def one_tile(pixels: int) -> Lines:
        yield from next_tile(tile, pixels, shape, stack)
        yield from set_constant(BLOCKS, blocks)
        yield note("For each block of filters:")
        yield "2:"
        yield from tile.start(pixels)
        yield from _accumulate(tile, pixels, shape, stack)
        yield from tile.convert(pixels, stack)
        yield f"subs {BLOCKS}, #1"
        if blocks > 1 and (repeated := -shape.outputs % tile.output_bytes):
            yield "it eq"
            yield f"subeq {OUTPUT}, #{repeated}"
        yield from tile.store(pixels, shape)
        yield "bne 2b"
        yield from add_constant(OUTPUT, OUTPUT, pixels * shape.output_step - shape.outputs)

    def body() -> Lines:
        yield from tile.prepare(stack)
        yield f"strd r0, {WEIGHTS}, {stack['input']}"
        yield f"str r3, {stack['count']}"
        yield f"mov {OUTPUT}, r2"
        for pixels in dict.fromkeys((tile.pixels, 1) if remainder else (tile.pixels,)):
            yield note(f"For each tile of {pixels}:")
            if loop and pixels == tile.pixels:
                yield from loop.lines(stack)
                continue
            yield "b 5f"
            yield "1:"
            yield f"str r0, {stack['count']}"
            yield from one_tile(pixels)
            yield "5:"
            yield f"ldr r0, {stack['count']}"
            yield f"subs r0, #{pixels}"
            yield "bge 1b"

    return asm_function(
        title,
        GEMM,
        f"`count` pixels of {shape.outputs} bytes, each from {shape.segments} x {shape.length}.",
        [
            (WEIGHTS, "weights", "the next packed weights"),
            *(loop.registers if loop else _COUNTERS),
            *tile.registers(),
        ],
        stack.around(body(), tile.saves_vectors),
        loop.note if loop else "",
    )


def _accumulate(tile: Tile, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
    """All the steps of one block. Leaves `PIXELS` where it found them."""
    offsets, partial = range(0, shape.length, tile.step_bytes), shape.length % tile.step_bytes != 0
    if shape.segments * len(offsets) <= tile.unrolled:
        everything = [row * shape.pitch + at for row in range(shape.segments) for at in offsets]
        if everything[-1] <= MAX_OFFSET:
            yield from tile.steps(pixels, everything, 0, partial)
            return

    def repeat(iterations: int, count: int, advance: int, partial: bool) -> Lines:
        yield from set_constant(ITERATIONS, iterations)
        yield "4:"
        yield from tile.steps(pixels, offsets[:count], advance, partial)
        yield f"subs {ITERATIONS}, #1"
        yield "bne 4b"

    if len(offsets) <= tile.unrolled:
        yield from repeat(shape.segments, len(offsets), shape.pitch, partial)
    else:
        length = loop_length(len(offsets) - partial, tile.unrolled)
        iterations = (len(offsets) - partial) // length
        if shape.segments > 1:
            yield from set_constant(ITERATIONS, shape.segments)
            yield f"str {ITERATIONS}, {stack['segments']}"
            yield "3:"
        yield from repeat(iterations, length, length * tile.step_bytes, False)
        rest = offsets[: len(offsets) - iterations * length]
        yield from tile.steps(
            pixels, rest, shape.pitch - iterations * length * tile.step_bytes, partial
        )
        if shape.segments > 1:
            yield from stack.count_down("segments", ITERATIONS, 3)
    yield from tile.steps(pixels, (), -shape.segments * shape.pitch, False)


def advance_pixels(pixels: int, distance: int) -> Lines:
    for pointer in PIXELS[:pixels]:
        yield from add_constant(pointer, pointer, distance)
