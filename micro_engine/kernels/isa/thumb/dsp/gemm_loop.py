"""The loop nest that the GEMM microkernels share, and its SMLAD steps. `NOTE` has the layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, product

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp.requantize import (
    Epilogue,
    ToInt16,
    ToInt32,
    requantize_block,
)
from micro_engine.kernels.layers.im2col import GemmShape
from micro_engine.kernels.prototypes.gemm import GEMM
from micro_engine.kernels.source import Lines, asm_function, named, note, unroll
from micro_engine.program import Code

NOTE = """
A panel of a GEMM's packed weights opens with three words: its size, the bytes of an output pixel,
and the output's zero point. Then each block of filters has each accumulator's first value, its
weights, the epilogue's two words for each filter, and the distance to the next block's outputs.

For SMLAD, a step takes two inputs as int16. SXTB16 widens a word of int8 to inputs 0 and 2, and
then 1 and 3, and where it is used the weights are in that order too. A word of weights holds a
step's two for two filters, a and b, whose accumulators are A and B, in one of two ways:
  plain     a and b are bytes. Two SXTB16 unpack them, and any weights will do.
  overlaid  each halfword is 256 * b + a. SMLAD on the word as it is loaded sums 256 * B + A, one
            SXTB16 and a second SMLAD sum A, and a subtraction at the end leaves 256 * B. That saves
            an SXTB16 in each step. The compiler has checked that 256 * B fits an int32.
"""
_NINE_BITS_NOTE = """
Where a GEMM's weights have nine bits, each filter's are stored plus a zero point. A tile first sums
each pixel's inputs. In a block, the first values are followed by a factor for each accumulator,
which takes the zero point off again: the accumulator starts at its first value + factor * sum.
"""

INPUT, WEIGHTS = "r0", "r1"  # these and SPARE are low registers, whose loads are half the size
SPARE, ACCUMULATORS = REGISTERS[2:6], REGISTERS[6:]
(OUTPUT,), (DISTANCE,) = named("output", SPARE[0]), named("distance", SPARE[1])
SLOTS = "output", "stride", "zero_point", "weights", "count", "end", "iterations"
_SUMS = "sum0", "sum1"  # further slots, for nine-bit weights
_SUMMED_WORDS = 4  # in a turn of the loop that makes them
_MOST_OFFSET = 4000  # of a segment, so that its words are within reach of LDR
HEADER_WORDS = 3
OVERLAID_BITS = 8  # by which the second accumulator of overlaid weights is scaled


@dataclass(frozen=True)
class Tile:
    """What is computed at once, in at most eight accumulators."""

    pixels: int
    filters: int  # an even number
    stored: int  # fewer than `filters` only if the layer has no more
    overlaid: bool
    epilogue: Epilogue
    has_nine_bits: bool = False

    @property
    def output_bytes(self) -> int:
        return {ToInt16: 2, ToInt32: 4}.get(type(self.epilogue), 1)

    @property
    def store(self) -> str:
        return {1: "strb", 2: "strh", 4: "str"}[self.output_bytes]

    @property
    def accumulators(self) -> list[Sequence[str]]:
        """For each filter, one for each pixel."""
        return [ACCUMULATORS[n * self.pixels :][: self.pixels] for n in range(self.filters)]

    @property
    def overhead(self) -> float:
        """The cycles of one block of filters, beside its steps."""
        zero_points = (self.filters + 1) * (self.pixels + 1) * self.has_nine_bits
        return 14 + self.filters * (3.5 + self.pixels * (self.epilogue.cycles + 1.5)) + zero_points

    def summing_cycles(self, words: int) -> float:
        """Those of a tile, beside its blocks, if each pixel has so many words of int16."""
        return (12 + words * (1.25 + 2 * self.pixels)) * self.has_nine_bits

    def panel_bytes(self, filters: int, steps: int) -> int:
        block = self.filters * (12 + 4 * self.has_nine_bits + 2 * steps) + 4
        return 4 * HEADER_WORDS + -(-filters // self.filters) * block

    def __str__(self) -> str:
        weights = "overlaid" if self.overlaid else "plain"
        return f"It has {weights} weights, and requantises by {self.epilogue.name}."


class Emitter:
    """Writes one block of filters. Offsets stay immediate, and pointers move only in loops."""

    accumulator_roles = "accumulators: filter by filter, one for each pixel"
    stack = Stack(*SLOTS)

    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        # Of the next packed word, from WEIGHTS.
        self.offset = 4 * tile.filters * (1 + tile.has_nine_bits)
        if tile.has_nine_bits:
            self.stack = Stack(*SLOTS, *_SUMS)
        self.moved = 0  # how far INPUT is from the tile's first input
        self.end: int | None = None  # where the outermost loop leaves INPUT

    def accumulate(self) -> Lines:
        """Sets the accumulators, and takes all the steps."""
        raise NotImplementedError

    def initialize(self, all_pixels: bool) -> Lines:
        """Without `all_pixels`, the first step takes a second pixel's value from the first's."""
        if self.tile.has_nine_bits:
            yield from self._initialize_less_zero_points()
            return
        for number, accumulators in enumerate(self.tile.accumulators):
            for accumulator in accumulators if all_pixels else accumulators[:1]:
                yield f"ldr {accumulator}, [{WEIGHTS}, #{4 * number}]"

    def _initialize_less_zero_points(self) -> Lines:
        tile, sums, factors = self.tile, named("sum", *SPARE[:2]), named("factor", *SPARE[2:])
        for total, slot in zip(sums[: tile.pixels], _SUMS, strict=False):
            yield f"ldr {total}, {self.stack[slot]}"
        for first in range(0, tile.filters, 2):
            pair = list(zip(tile.accumulators[first:], factors, strict=False))
            for number, (accumulators, factor) in enumerate(pair, first):
                yield f"ldr {accumulators[0]}, [{WEIGHTS}, #{4 * number}]"
                yield f"ldr {factor}, [{WEIGHTS}, #{4 * (tile.filters + number)}]"
            for accumulators, factor in pair:
                for accumulator, total in reversed(list(zip(accumulators, sums, strict=False))):
                    yield f"mla {accumulator}, {factor}, {total}, {accumulators[0]}"

    def sum_inputs(self) -> Lines:
        """For nine-bit weights: `sum_words` on all that the steps read."""
        raise NotImplementedError

    def sum_words(self, shape: GemmShape, are_bytes: bool = False) -> Lines:
        """Stores each pixel's sum of the int16, or the int8, in the words that cover `shape`.

        A last, partial word of int8 is read from the end of its segment.
        """
        pixels, words = self.tile.pixels, shape.length // 4 if are_bytes else -(-shape.length // 4)
        totals, (at,) = named("sum", *SPARE[:2])[:pixels], named("at", SPARE[2])
        (ones,), (spare,) = named("ones", SPARE[3]), named("even", ACCUMULATORS[0])
        (inner, outer), values = (
            named("left", *ACCUMULATORS[1:3]),
            named("word", *ACCUMULATORS[3:7]),
        )
        straight, iterations, length = unroll(words, _SUMMED_WORDS)

        def add(offsets: Sequence[int]) -> Lines:
            places = list(product(offsets, range(pixels)))
            for first in range(0, len(places), len(values)):
                run = list(zip(places[first:], values, strict=False))
                for (offset, pixel), value in run:
                    yield f"ldr {value}, [{at}, #{offset + pixel * shape.step}]"
                for (_, pixel), value in run:
                    if are_bytes:
                        yield f"sxtb16 {spare}, {value}"
                        yield f"sxtab16 {value}, {spare}, {value}, ror #8"
                    yield f"smlad {totals[pixel]}, {value}, {ones}, {totals[pixel]}"

        yield note("Sum each pixel's inputs:")
        yield from (f"movs {total}, #0" for total in totals)
        yield f"mov {at}, {INPUT}"
        yield f"mov {ones}, #0x00010001"
        if shape.segments > 1:
            yield from set_constant(outer, shape.segments)
            yield "7:"
        yield from add(range(0, 4 * straight, 4))
        if iterations:
            yield from set_constant(inner, iterations)
            yield "8:"
            yield from add(range(4 * straight, 4 * (straight + length), 4))
            yield from (f"adds {at}, #{4 * length}", f"subs {inner}, #1", "bne 8b")
        moved = 4 * length * iterations
        yield from add([shape.length - 4 - moved] * (4 * words < shape.length))
        if shape.segments > 1:
            yield from add_constant(at, at, shape.pitch - moved)
            yield from (f"subs {outer}, #1", "bne 7b")
        for total, slot in zip(totals, _SUMS, strict=False):
            yield f"str {total}, {self.stack[slot]}"

    def next_word(self, to: str) -> str:
        self.offset += 4
        return f"ldr {to}, [{WEIGHTS}, #{self.offset - 4}]"

    def multiply(self, a: int, inputs: Sequence[str], word: str, other: str, first: bool) -> Lines:
        """Adds one `word` of weights to filters `a` and `a + 1`. Plain weights need `other`."""

        def add_to(number: int, weights: str) -> Lines:
            accumulators = self.tile.accumulators[number]
            for accumulator, value in reversed(list(zip(accumulators, inputs, strict=True))):
                addend = accumulators[0] if first else accumulator
                yield f"smlad {accumulator}, {value}, {weights}, {addend}"

        if not self.tile.overlaid:
            yield f"sxtb16 {other}, {word}, ror #8"
        yield from add_to(a + 1, word if self.tile.overlaid else other)
        yield f"sxtb16 {word}, {word}"
        yield from add_to(a, word)

    def step(self, inputs: Sequence[str], free: Sequence[str], first: bool) -> Lines:
        """One step for all filters, with as many loads in a run as there are `free` registers."""
        free = named("w", *free)
        words, filters = free if self.tile.overlaid else free[:-1], self.tile.filters
        for start in range(0, filters, 2 * len(words)):
            run = list(zip(range(start, filters, 2), words, strict=False))
            yield from [self.next_word(word) for _, word in run]
            for a, word in run:
                yield from self.multiply(a, inputs, word, free[-1], first)

    def store(self) -> Lines:
        """The epilogue. Sets OUTPUT to the block's address, and DISTANCE to how far the next is."""
        tile, (second,), (stride,) = self.tile, named("second", SPARE[2]), named("stride", SPARE[3])
        accumulators = tile.accumulators[: tile.stored]
        scaled = [OVERLAID_BITS * tile.overlaid * (number % 2) for number in range(tile.stored)]
        yield from [note("Odd filters have 256 * B + A, so take A off:")] * any(scaled)
        for number in range(1, tile.stored, 2) if tile.overlaid else ():
            for both, low in zip(accumulators[number], accumulators[number - 1], strict=True):
                yield f"sub {both}, {both}, {low}"
        pairs, zero_point = (WEIGHTS, self.offset), self.stack["zero_point"]
        yield from requantize_block(tile.epilogue, accumulators, scaled, pairs, SPARE, zero_point)
        self.offset += 8 * tile.filters
        yield f"ldr {OUTPUT}, {self.stack['output']}"
        yield f"ldr {stride}, {self.stack['stride']}"
        yield self.next_word(DISTANCE)
        if tile.pixels == 2:
            yield f"adds {second}, {OUTPUT}, {stride}"
        for pixel, pointer in enumerate((OUTPUT, second)[: tile.pixels]):
            for number, values in enumerate(accumulators):
                yield f"{tile.store} {values[pixel]}, [{pointer}, #{number * tile.output_bytes}]"

    def next_tile(self) -> Lines:
        (stride,) = named("stride", SPARE[3])
        yield f"add {OUTPUT}, {OUTPUT}, {stride}, lsl #{self.tile.pixels - 1}"

    def repeat(
        self, count: int, most: int, stride: int, step: Callable[[int], Lines], outermost: bool
    ) -> Lines:
        """Takes `count` steps, `stride` bytes of input apart, in a loop of at most `most`.

        `step` is given its input's offset. If the steps do not fill the iterations, the first one
        is entered part of the way through, so a remainder takes no code.
        """
        iterations, length = iterations_of(count, most)
        skipped = iterations * length - count
        offset, moved, spare = self.offset, self.moved, SPARE[0]
        label, body = 3 if outermost else 4, [list(step(stride * n)) for n in range(length)]
        if iterations == 1:
            yield from chain(*body)
            return
        if not outermost:
            yield from set_constant(spare, iterations)
            yield f"str {spare}, {self.stack['iterations']}"
        weight_bytes, own_move = self.offset - offset, self.moved - moved
        if skipped:
            assert not own_move, "a step that moves the input is a loop's whole body"
            yield from add_constant(INPUT, INPUT, -skipped * stride)
            yield from add_constant(WEIGHTS, WEIGHTS, -skipped * weight_bytes // length)
            yield f"b {label + 2}f"
            body[skipped].insert(0, f"{label + 2}:")
        yield note(f"{count} steps, each {stride} bytes further on in the input:")
        yield f"{label}:"
        yield from chain(*body)
        if outermost:
            yield f"ldr {spare}, {self.stack['end']}"
        yield from add_constant(INPUT, INPUT, length * stride - own_move)
        yield from add_constant(WEIGHTS, WEIGHTS, weight_bytes)
        self.offset, self.moved = offset, moved + count * stride
        if outermost:
            self.end = self.moved
            yield f"cmp {INPUT}, {spare}"
            yield f"bne {label}b"
        else:
            yield from self.stack.count_down("iterations", spare, label)

    def function(self, title: str, comment: str, tile_bytes: int, *notes: str) -> Code:
        """The loops over tiles, `tile_bytes` of input apart, and over blocks of filters."""
        steps, (count,) = list(self.accumulate()), named("count", "r3")

        def body() -> Lines:
            yield f"str {OUTPUT}, {self.stack['output']}"
            yield f"str {count}, {self.stack['count']}"
            yield note("The header of the packed weights, of which an epilogue may not need all:")
            for offset, name in ((4, "stride"), (8, "zero_point")):
                yield f"ldr r2, [{WEIGHTS}, #{offset}]"
                yield f"str r2, {self.stack[name]}"
            yield f"adds {WEIGHTS}, #{4 * HEADER_WORDS}"
            yield f"str {WEIGHTS}, {self.stack['weights']}"
            yield note("For each tile:")
            yield "1:"
            if self.tile.has_nine_bits:
                yield from self.sum_inputs()
            if self.end is not None:
                yield from add_constant(SPARE[0], INPUT, self.end)
                yield f"str {SPARE[0]}, {self.stack['end']}"
            yield note("For each block of filters, start the accumulators and take every k:")
            yield "2:"
            yield from steps
            yield from add_constant(INPUT, INPUT, -self.moved)
            yield note("Requantise and store:")
            yield from self.store()
            yield note(
                "The distance to the next block's outputs is positive, except after the last:"
            )
            yield from add_constant(WEIGHTS, WEIGHTS, self.offset)
            yield f"adds {OUTPUT}, {OUTPUT}, {DISTANCE}"
            yield f"str {OUTPUT}, {self.stack['output']}"
            yield f"cmp {DISTANCE}, #0"
            yield "bgt 2b"
            yield from self.next_tile()
            yield f"str {OUTPUT}, {self.stack['output']}"
            yield from add_constant(INPUT, INPUT, tile_bytes)
            yield f"ldr {WEIGHTS}, {self.stack['weights']}"
            yield from self.stack.count_down("count", SPARE[0], 1)

        used = self.tile.pixels * self.tile.filters
        registers = [
            (INPUT, "input", "the tile's first window"),
            (WEIGHTS, "weights", "this block of the packed weights"),
            ((*SPARE, *ACCUMULATORS[used:]), "tmp", "temporaries: x is input, w is weights"),
            (ACCUMULATORS[:used], "acc", self.accumulator_roles),
        ]
        notes += (_NINE_BITS_NOTE,) * self.tile.has_nine_bits
        lines, notes = self.stack.around(body()), (NOTE, *notes, self.tile.epilogue.note)
        return asm_function(title, GEMM, comment, registers, lines, *notes)


class BufferEmitter(Emitter):
    """For windows in an im2col buffer, whose words are ready to multiply."""

    def __init__(self, tile: Tile, shape: GemmShape, unrolled: int) -> None:
        """`unrolled` is the most steps in a loop's body."""
        super().__init__(tile)
        self.shape, self.unrolled, self.words = shape, unrolled, -(-shape.length // 4)
        reach = (_MOST_OFFSET - shape.step) // max(shape.pitch, 1)
        self.together = max(min(unrolled // self.words, reach), 1)  # segments in a loop's body

    @property
    def loop_cycles(self) -> int:
        """What its loops add to one block of filters."""
        outer = iterations_of(self.shape.segments, self.together)[0]
        inner = iterations_of(self.words, self.unrolled)[0]
        if min(outer, inner) == 1:
            return 8 * outer * inner * (outer * inner > 1)
        return outer * (8 + 9 * inner)

    def accumulate(self) -> Lines:
        shape = self.shape
        if self.words <= self.unrolled and shape.segments <= self.together:
            yield from self.initialize(all_pixels=False)
            for segment, word in product(range(shape.segments), range(self.words)):
                is_first = not (segment or word or self.tile.has_nine_bits)
                yield from self._step(segment * shape.pitch + 4 * word, is_first)
            return
        yield from self.initialize(all_pixels=True)
        if shape.segments == 1:
            yield from self._segment(0, outermost=True)
        else:
            yield from self.repeat(shape.segments, self.together, shape.pitch, self._segment, True)

    def sum_inputs(self) -> Lines:
        return self.sum_words(self.shape)

    def inputs(self) -> list[str]:
        return named("x", *SPARE[: self.tile.pixels])

    def _segment(self, start: int, outermost: bool = False) -> Lines:
        return self.repeat(
            self.words, self.unrolled, 4, lambda at: self._step(start + at), outermost
        )

    def _step(self, offset: int, first: bool = False) -> Lines:
        for pixel, value in enumerate(self.inputs()):
            yield f"ldr {value}, [{INPUT}, #{offset + pixel * self.shape.step}]"
        yield from self.step(self.inputs(), SPARE[self.tile.pixels :], first)


def iterations_of(steps: int, most: int) -> tuple[int, int]:
    """The fewest iterations of at most `most` steps, and the shortest body that takes them all."""
    iterations = -(-steps // most)
    return iterations, -(-steps // iterations)
