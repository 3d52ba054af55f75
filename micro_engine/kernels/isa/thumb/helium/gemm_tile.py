"""The instructions of an integer GEMM's tile. VMLADAVA adds a vector's products to an even core
register: 16 of int8 inputs, or 8 of int16, for which the load widens the weights.

Nine-bit weights are stored plus their filter's zero point. A tile first sums each pixel's inputs,
and each block then takes the zero points times that sum off its accumulators.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from micro_engine.kernels.isa.thumb import gemm_loop
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.gemm_loop import OUTPUT, PIXELS, WEIGHTS
from micro_engine.kernels.isa.thumb.helium import moves, requantize
from micro_engine.kernels.isa.thumb.helium.moves import MAX_OFFSET, VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.layers.im2col import GemmShape
from micro_engine.kernels.source import Lines, RegisterMap, note, unroll

_ACCUMULATORS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
INPUTS, FILTERS = ("q0", "q1"), ("q2", "q3")
_SUMS = _ACCUMULATORS[:2]  # before a block and after it: each pixel's summed inputs, negated
_SUMMED_STEPS = 4  # in a turn of the loop that makes them


class Gather(NamedTuple):
    """Segments shorter than a vector are first copied end to end, so that there are fewer steps."""

    source: GemmShape
    offset: int  # of the copies, from the call's input

    @property
    def spacing(self) -> int:
        """From one pixel's copy to the next."""
        return -(-self.source.segments * self.source.length // 4) * 4


@dataclass(frozen=True)
class Tile:
    """A `gemm_loop.Tile` of two pixels by four filters, or of one by four or eight."""

    pixels: int
    filters: int
    epilogue: Epilogue
    last_bytes: int = VECTOR  # bytes that the last step may load; over-reading scratch is safe
    gather: Gather | None = None
    element: int = 1  # the bytes of an output. With 4, it is the accumulator.
    source: int = 1  # those of an input
    is_overlapped: bool = False  # its whole tiles run in `gemm_overlap`'s loop
    is_uniform: bool = False  # then, for one pixel: all blocks use the constants in the header
    has_nine_bits: bool = False

    step_bytes = VECTOR
    unrolled = 9

    @property
    def saves_vectors(self) -> bool:
        return self.is_overlapped

    @property
    def value_dependent(self) -> bool:
        return self.epilogue.value_dependent or self.source == 2

    @property
    def output_bytes(self) -> int:
        return self.filters * self.element

    @property
    def constant_bytes(self) -> int:
        """What `requantize` reads for a block."""
        return self.filters * (5 + self.epilogue.shifts_left) * (self.element < 4)

    @property
    def slots(self) -> Sequence[str]:
        return ("sum0", "sum1") * self.has_nine_bits

    @property
    def header_bytes(self) -> int:
        return 8 + self.constant_bytes * self.is_overlapped

    def registers(self) -> RegisterMap:
        yield PIXELS[: self.pixels], "pixel", "the next input of each pixel"
        yield _ACCUMULATORS, "", "accumulators, pixel by pixel; outside a block, temporaries"
        yield INPUTS, "x", "a step's inputs of a pixel; after the last step, the accumulators"
        yield FILTERS, "w", "those of a filter; after the last step, the epilogue's constants"

    def prepare(self, stack: Stack) -> Lines:
        yield f"ldr r4, [{WEIGHTS}, #4]"
        yield f"str r4, {stack['zero_point']}"
        yield f"adds {WEIGHTS}, #{self.header_bytes}"
        yield from moves.limit_lanes(self.last_bytes, VECTOR, "r4")
        if self.gather:
            yield from add_constant("r4", "r0", self.gather.offset)
            yield f"str r4, {stack['gathered']}"

    def point(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
        yield from self._point(pixels, shape, stack)
        if self.has_nine_bits:
            yield from self._sum_inputs(pixels, shape, stack)

    def _sum_inputs(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
        """It sums all the lanes that the steps load, since padding has a zero point too."""
        outer, inner, *pointers = "r4", "lr", *("r10", "r12")[:pixels]
        steps, is_limited = -(-shape.length // VECTOR), self.last_bytes < VECTOR
        straight, iterations, length = unroll(steps - is_limited, _SUMMED_STEPS)

        def step(limited: bool = False) -> Lines:
            for total, vector, pointer in zip(_SUMS, INPUTS, pointers, strict=False):
                yield from ["vpst"] * limited
                yield from _move("vldrbt.8" if limited else "vldrb.8", vector, pointer, VECTOR)
                yield f"vaddva.s8 {total}, {vector}"

        yield note("Sum each pixel's inputs:")
        yield from (f"movs {total}, #0" for total in _SUMS)
        yield from (f"mov {copy}, {pixel}" for copy, pixel in zip(pointers, PIXELS, strict=False))
        if shape.segments > 1:
            yield from (*set_constant(outer, shape.segments), "7:")
        yield from [*step()] * straight
        if iterations:
            yield from (*set_constant(inner, iterations), "8:", *[*step()] * length)
            yield from (f"subs {inner}, #1", "bne 8b")
        yield from [*step(limited=True)] * is_limited
        if shape.segments > 1:
            for pointer in pointers:
                yield from add_constant(pointer, pointer, shape.pitch - steps * VECTOR)
            yield from (f"subs {outer}, #1", "bne 7b")
        yield from (f"negs {total}, {total}" for total in _SUMS[:pixels])
        yield f"strd {', '.join(_SUMS)}, {stack['sum0']}"

    def _point(self, pixels: int, shape: GemmShape, stack: Stack) -> Lines:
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
        for index, (offset, following) in enumerate(pairwise([*offsets, advance]), 1):
            inputs = INPUTS[:pixels]
            yield from self.load(inputs, following - offset, partial and index == len(offsets))
            yield from self.multiply(inputs, FILTERS)
        if not offsets:
            yield from gemm_loop.advance_pixels(pixels, advance)

    def load(self, inputs: Sequence[str], advance: int, is_last: bool) -> Lines:
        """Loads a step's inputs, a vector for each pixel, and advances `PIXELS`."""
        limited = is_last and self.last_bytes < VECTOR
        for vector, pointer in zip(inputs, PIXELS, strict=False):
            yield from ["vpst"] * limited
            yield from _move("vldrbt.8" if limited else "vldrb.8", vector, pointer, advance)

    def multiply(self, inputs: Sequence[str], spare: Sequence[str]) -> Lines:
        """One step. Each filter's weights pass through one of the `spare` vectors."""
        load, multiply = ("vldrb.8", "vldrb.s16")[self.source - 1], f"vmladava.s{8 * self.source}"
        for number in range(self.filters):
            weights = spare[number % len(spare)]
            yield f"{load} {weights}, [{WEIGHTS}], #{VECTOR // self.source}"
            for pixel, vector in enumerate(inputs):
                yield f"{multiply} {self._of_pixel(pixel)[number]}, {vector}, {weights}"

    def convert(self, pixels: int, stack: Stack) -> Lines:
        values = INPUTS[: pixels * self.filters // LANES]
        yield from self.to_vectors(values, stack)
        if self.element == 4:
            return
        yield f"ldr r0, {stack['zero_point']}"
        yield from self.requantize(values, FILTERS, "r0", into=values)

    def to_vectors(self, values: Sequence[str], stack: Stack) -> Lines:
        """Moves the accumulators to `values`, pixel by pixel, less the weights' zero points."""
        vectors = self.filters // LANES
        for index, value in enumerate(values):
            totals = self._of_pixel(index // vectors)[index % vectors :: vectors]
            for low in (0, 1):
                yield f"vmov {value}[{low + 2}], {value}[{low}], {totals[low]}, {totals[low + 2]}"
        if self.has_nine_bits:
            yield f"ldrd {', '.join(_SUMS)}, {stack['sum0']}"
            for vector in range(vectors):
                yield f"vldrb.s32 {FILTERS[1]}, [{WEIGHTS}], #{LANES}"
                for value, total in zip(values[vector::vectors], _SUMS, strict=False):
                    yield f"vmla.s32 {value}, {FILTERS[1]}, {total}"

    def requantize(
        self, values: Sequence[str], spare: Sequence[str], zero_point: str, into: Sequence[str]
    ) -> Lines:
        vectors, kind = self.filters // LANES, self.epilogue
        for vector in range(vectors):
            yield from requantize.rescale(kind, values[vector::vectors], spare, WEIGHTS, zero_point)
        yield from requantize.narrow(kind, values, into, zero_point, self.element)

    def store(self, pixels: int, shape: GemmShape) -> Lines:
        """The second pixel's outputs lie two bytes above the first one's, in each lane."""
        if self.element == 4:
            if pixels == 2:
                yield from add_constant("r0", OUTPUT, shape.output_step)
                yield "vstrw.32 q1, [r0]"
            yield f"vstrw.32 q0, [{OUTPUT}], #{VECTOR}"
            return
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
