"""Int8 GEMM, three pixels by two filters in two SMLALs: 0.75 cycles a multiply-accumulate."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise, product

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, count_off
from micro_engine.kernels.isa.thumb.dsp import gemm_loop, requantize
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import ACCUMULATORS, SPARE, BufferEmitter, Tile
from micro_engine.kernels.isa.thumb.dsp.requantize import Fitted, Int8Epilogue
from micro_engine.kernels.isa.thumb.dsp.unpack_s4 import unpacker
from micro_engine.kernels.isa.thumb.staging import PANEL, STAGED, WORDS
from micro_engine.kernels.layers.im2col import GemmShape, Im2col
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm, Staging
from micro_engine.kernels.packing import as_bytes, block_steps, pack_blocks, panel_blocks
from micro_engine.kernels.prototypes.gemm import COPY, COPY_PAIRS
from micro_engine.kernels.source import Lines, asm_function, named, note, unroll
from micro_engine.program import Code

_NOTE = """
The 3x4 GEMM multiplies in SWAR lanes. An input word x01 holds two pixels, x0 + (x1 << 21), and a
word of weights two filters, a + (b << 22). Flash has the weights as bytes, and they are widened as
they are staged. With Ai for the accumulator of filter a at pixel i, and Bi for b's, two SMLALs a
step make the 64-bit sums

    lo01, hi01 = A0 + ((A1 + 2 * B0) << 21) + (B1 << 43)
    lo12, hi12 = A1 + ((A2 + 2 * B1) << 21) + (B2 << 43)

The second sum's lowest lane is A1. Without that, the first has a lane each for A0, B0 and B1, and
then without B1 the second has one for A2 and B2. Each accumulator starts at an offset that keeps it
positive, and the compiler has checked on these weights that no input takes it past 21 bits. In the
packed weights, two filters have one 64-bit first value for both their sums, and the distance to the
next block follows the constants of the first two filters.
"""

PIXELS, FILTERS = 3, 4
LANE_BITS = 21
_UNROLLED = 20  # steps, at most
_K = range(9, 400)  # with a smaller K, unpacking the lanes costs more than they save
_MOST_CHANNELS = 400  # keeps a tile's other pixels within reach of immediate offsets

_Constants = tuple[Array, Array]  # each filter's first value, and the words of its epilogue


def microkernels(layer: Gemm) -> Iterator[Im2colGemm]:
    least = Im2col(layer, PIXELS)
    if (
        layer.takes_int8_to("int8")
        and layer.groups == least.line_segments == 1
        and layer.taps * layer.depth in _K
        and least.line_pixels >= PIXELS
        and FILTERS <= layer.filters <= _MOST_CHANNELS
        and least.step <= _MOST_CHANNELS
    ):
        lowest, highest = layer.requantization.extremes
        if (highest - lowest).max() >> LANE_BITS:
            return
        copy, cycles = (_pair_pixels(layer.depth), 2.75) if layer.is_pointwise else (_pair(), 4.9)
        yield Im2colGemm(
            partial(_on_buffer, cache(partial(_constants, layer.requantization))),
            PIXELS,
            copy,
            None,
            cycles,
            widening=4,
            is_paired=True,
            block=FILTERS,
            staged_widening=2,
            has_pitch=True,
        )


def _on_buffer(
    constants: Callable[[Int8Epilogue], _Constants | None], buffer: Im2col
) -> Iterator[BufferedMicrokernel]:
    layer, shape, k = buffer.layer, buffer.shape, buffer.layer.taps * buffer.layer.depth
    tiles = layer.pixels // buffer.line_pixels * -(-buffer.line_pixels // PIXELS)
    blocks = -(-layer.filters // FILTERS)
    # A pointwise tile is two words for each channel. Elsewhere, each pixel has a word.
    tile_bytes = shape.step * (2 if layer.is_pointwise else PIXELS)

    def pack(epilogue: Int8Epilogue) -> Array | None:
        found = constants(epilogue)
        return _pack(layer, *found, buffer.panel) if found else None

    for epilogue in requantize.epilogues(layer.requantization)[:-1]:
        write = partial(_code, shape, tile_bytes, epilogue)
        unrolled = unrolling_that_fits(write, _UNROLLED)
        steps = 9 * k + _Emitter(shape, epilogue, unrolled).loop_cycles
        block = steps + 12 * epilogue.cycles + (58 if isinstance(epilogue, Fitted) else 82)
        after = FILTERS * (2 if isinstance(epilogue, Fitted) else 3) + 1  # words of constants
        in_panel = -(-buffer.panel // FILTERS)
        panel_bytes = 4 * (gemm_loop.HEADER_WORDS + in_panel * (4 + k + after))
        staged_bytes = panel_bytes + 4 * in_panel * k
        stage = _stage(k, after, layer.has_nine_bits)
        yield BufferedMicrokernel(
            write(unrolled),
            tiles * blocks * block,
            partial(pack, epilogue),
            tile=PIXELS,
            value_dependent=True,
            staging=Staging(stage, staged_bytes, blocks * (10.5 * k + 40), True),
            unpacker=unpacker(),
            panel_bytes=panel_bytes,
            counts_tiles=True,
        )


def _constants(requant: Requantization, epilogue: Int8Epilogue) -> _Constants | None:
    least, greatest = requant.extremes
    if not (constants := epilogue.constants(requant, near=-least, span=1 << 18)):
        return None
    initial, words = constants.initial, constants.pairs
    if not isinstance(epilogue, Fitted):  # a third word then turns the offset into the bias
        initial, words = -least, np.column_stack([initial + least, words])
    return None if (greatest + initial).max() >> LANE_BITS else (initial, words)


def _pack(layer: Gemm, initial: Array, words: Array, panel: int) -> Array:
    requant = layer.requantization
    weights = requant.stored(requant.filters)

    def zero_points(blocks: Array) -> Array:
        """What takes them off each word of two nine-bit weights, as it is staged."""
        a, b = (requant.weight_zero_points[blocks[:, first::2]] for first in (0, 1))
        return as_bytes(-a - (b << LANE_BITS + 1))

    def one_panel(blocks: Array) -> Array:
        a, b = (initial[blocks[:, first::2]].astype(np.uint64) for first in (0, 1))
        return pack_blocks(
            [layer.output_pixel_bytes, requant.zero_point],
            as_bytes(a + (a + 2 * b << LANE_BITS) + (b << 2 * LANE_BITS + 1), "<u8"),
            *([zero_points(blocks)] if layer.has_nine_bits else []),
            as_bytes(weights[blocks].swapaxes(1, 2), "i1"),
            as_bytes(words[blocks[:, :2]]),
            as_bytes(block_steps(blocks)),
            as_bytes(words[blocks[:, 2:]]),
        )

    return np.concatenate([*map(one_panel, panel_blocks(len(initial), FILTERS, panel))])


@cache
def _stage(k: int, after: int, has_nine_bits: bool) -> Code:
    held = WORDS[6:8] if has_nine_bits else ()

    def widen(steps: int) -> Lines:
        words, (low,), (high,) = WORDS[2:][:steps], named("a", WORDS[0]), named("b", WORDS[1])
        yield from (f"ldr {word}, [{PANEL}, #{4 * step}]" for step, word in enumerate(words))
        for step, word in enumerate(words):
            for pair, rotation in enumerate(("", ", ror #16")):
                if held:
                    yield f"sxtab {low}, {held[pair]}, {word}{rotation}"
                else:
                    yield f"sxtb {low}, {word}{rotation}"
                yield f"sxtb {high}, {word}, ror #{8 + 16 * pair}"
                yield f"add {low}, {low}, {high}, lsl #{LANE_BITS + 1}"
                yield f"str {low}, [{STAGED}, #{8 * step + 4 * pair}]"
        yield from (f"adds {PANEL}, #{4 * steps}", f"adds {STAGED}, #{8 * steps}")

    return staging.expanding(
        f"stage_s8_{PIXELS}x{FILTERS}_k{k}_dsp",
        f"Widens each two weights of a panel, a and b, to the word a + (b << {LANE_BITS + 1})."
        + " A word for each two filters takes their zero points off." * has_nine_bits,
        widen,
        header=gemm_loop.HEADER_WORDS,
        before=FILTERS,
        steps=k,
        unrolled=4,
        after=after,
        held=held,
    )


@cache
def _code(shape: GemmShape, tile_bytes: int, epilogue: Int8Epilogue, unrolled: int) -> Code:
    return _Emitter(shape, epilogue, unrolled).function(
        f"gemm_s8_{PIXELS}x{FILTERS}_k{shape.segments * shape.length // 4}_dsp",
        f"A panel's filters for `count` tiles of {PIXELS}. It requantises by {epilogue.name}.",
        tile_bytes,
        _NOTE,
    )


class _Emitter(BufferEmitter):
    """It steps as a tile of two pixels does, since three pixels make two words of input."""

    accumulator_roles = "lo01, lo12, hi01 and hi12 of filters a and b, and then of c and d"

    def __init__(self, shape: GemmShape, epilogue: Int8Epilogue, unrolled: int) -> None:
        super().__init__(Tile(2, FILTERS, FILTERS, True, epilogue), shape, unrolled)
        self.epilogue = epilogue

    def initialize(self, all_pixels: bool) -> Lines:
        return super().initialize(all_pixels=True)

    def inputs(self) -> list[str]:
        return [*named("x01", SPARE[0]), *named("x12", SPARE[1])]

    def multiply(self, a: int, inputs: Sequence[str], word: str, other: str, first: bool) -> Lines:
        lo01, lo12, hi01, hi12 = self._sums(a)
        yield f"smlal {lo01}, {hi01}, {inputs[0]}, {word}"
        yield f"smlal {lo12}, {hi12}, {inputs[1]}, {word}"

    def _sums(self, a: int) -> list[str]:
        places = zip(("lo01", "lo12", "hi01", "hi12"), ACCUMULATORS[2 * a :], strict=False)
        return [named(f"{'abcd'[a : a + 2]}_{name}", register)[0] for name, register in places]

    def store(self) -> Lines:
        output, distance = gemm_loop.OUTPUT, gemm_loop.DISTANCE
        for pair, letters in enumerate(("AB", "CD")):
            lo01, lo12, hi01, hi12 = self._sums(2 * pair)
            places = zip(
                product(letters, "012"), (lo01, SPARE[2], lo12, SPARE[3], hi01, hi12), strict=True
            )
            a0, a1, a2, b0, b1, b2 = (named("".join(name), at)[0] for name, at in places)
            yield note(f"Separate the lanes of filters {' and '.join(letters)}, and requantise:")
            yield f"ubfx {a1}, {lo12}, #0, #21"
            yield f"subs {lo01}, {lo01}, {a1}, lsl #21"
            yield f"sbc {hi01}, {hi01}, {a1}, lsr #11"
            yield f"lsrs {b0}, {lo01}, #22"
            yield f"bfi {b0}, {hi01}, #10, #11"
            yield f"ubfx {a0}, {lo01}, #0, #21"
            yield f"lsr {b1}, {hi01}, #11"
            yield f"subs {lo12}, {lo12}, {b1}, lsl #22"
            yield f"sbc {hi12}, {hi12}, {b1}, lsr #10"
            yield f"lsr {a2}, {lo12}, #21"
            yield f"bfi {a2}, {hi12}, #11, #10"
            yield f"lsr {b2}, {hi12}, #11"
            filters = (a0, a1, a2), (b0, b1, b2)
            if pair:  # the first pair's registers are free by now
                yield self.next_word(distance)
                yield from self._requantize(filters, ACCUMULATORS[:4])
            else:
                yield from self._requantize(filters, (output, distance))
                yield f"ldr {output}, {self.stack['output']}"
            for number, values in enumerate(filters, 2 * pair):
                for pixel, value in enumerate(values):
                    offset = pixel * self.shape.output_step + number
                    yield f"strb {value}, [{output}, #{offset}]"

    def _requantize(self, filters: Sequence[Sequence[str]], spare: Sequence[str]) -> Lines:
        epilogue, pair = self.epilogue, named("constant", *spare[:2])
        if isinstance(epilogue, Fitted):
            pairs, scaled = (gemm_loop.WEIGHTS, self.offset), [0, 0]
            yield from requantize.requantize_block(epilogue, filters, scaled, pairs, spare, "")
            self.offset += 8 * len(filters)
            return
        for values in filters:
            yield self.next_word(pair[0])
            yield from (f"add {value}, {pair[0]}" for value in values)
            yield from map(self.next_word, pair)
            yield from epilogue.in_two_registers(values, pair, self.stack["zero_point"])

    def next_tile(self) -> Lines:
        return add_constant(gemm_loop.OUTPUT, gemm_loop.OUTPUT, PIXELS * self.shape.output_step)


@cache
def _pair() -> Code:
    buffer, low, high, count, *values = REGISTERS[:12]

    def elements(number: int) -> Lines:
        for first in range(0, number, 4):
            run = list(zip(range(first, number), values[0::2], values[1::2], strict=False))
            for index, x0, x1 in run:
                yield f"ldrsb {x0}, [{low}, #{index}]"
                yield f"ldrsb {x1}, [{high}, #{index}]"
            for _, x0, x1 in run:
                yield f"add {x0}, {x0}, {x1}, lsl #{LANE_BITS}"
            yield from (f"str {x0}, [{buffer}, #{4 * index}]" for index, x0, _ in run)
        for pointer, size in ((low, 1), (high, 1), (buffer, 4)):
            yield f"adds {pointer}, #{size * number}"

    def body() -> Lines:
        yield "push {r4-r11}"
        for number in (16, 4, 1):
            yield from count_off(count, number, elements(number))
        yield "pop {r4-r11}"
        yield "bx lr"

    registers = [
        (buffer, "buffer", "the next words"),
        ((low, high), "lane", "the next inputs for the low and the high lane"),
        (count, "count", "the words that are left"),
    ]
    comment = f"Sets buffer[i] to low[i] + (high[i] << {LANE_BITS})."
    return asm_function("pair_s8_dsp", COPY_PAIRS, comment, registers, body())


@cache
def _pair_pixels(channels: int) -> Code:
    buffer, source, count, end, *values = REGISTERS[:13]
    straight, iterations, length = unroll(channels, 8)

    def elements(indices: range) -> Lines:
        for first in range(0, len(indices), 3):
            run = list(zip(indices[first:], (values[:3], values[3:6], values[6:]), strict=False))
            for index, pixels in run:
                for pixel, value in enumerate(pixels):
                    yield f"ldrsb {value}, [{source}, #{pixel * channels + index}]"
            for index, pixels in run:
                for pixel, (x0, x1) in enumerate(pairwise(pixels)):
                    yield f"add {x0}, {x0}, {x1}, lsl #{LANE_BITS}"
                    yield f"str {x0}, [{buffer}, #{4 * (pixel * channels + index)}]"

    def body() -> Lines:
        moved = iterations * length
        yield "1:"
        yield from elements(range(straight))
        if iterations:
            yield from add_constant(end, source, moved)
            yield "2:"
            yield from elements(range(straight, straight + length))
            yield f"adds {source}, #{length}"
            yield f"adds {buffer}, #{4 * length}"
            yield f"cmp {source}, {end}"
            yield "bne 2b"
        yield from add_constant(source, source, PIXELS * channels - moved)
        yield from add_constant(buffer, buffer, 8 * channels - 4 * moved)
        yield f"subs {count}, #1"
        yield "bne 1b"

    return asm_function(
        f"pair_s8_3x{channels}_dsp",
        COPY,
        f"For each of `count` tiles of 3 pixels: {channels} words of x0 + (x1 << {LANE_BITS}), "
        f"and then as many of x1 + (x2 << {LANE_BITS}).",
        [
            (buffer, "buffer", "the next words"),
            (source, "input", "the next channels of the tile's first pixel"),
            (count, "count", "the tiles that are left"),
            (end, "end", "where the loop over channels leaves `input`"),
        ],
        Stack().around(body()),
    )
