"""The three transforms of Winograd's F(4, 3), scaled to integers. `NOTE` has the arithmetic."""

from collections.abc import Sequence
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.staging import PANEL, STAGED, WORDS
from micro_engine.kernels.prototypes.gemm import TRANSFORM
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

NOTE = """
Winograd's F(4, 3) gives four neighbouring outputs, y0 to y3, of three weights, g0 to g2, on six
inputs, d0 to d5. It takes six multiplications instead of twelve, one at each of these points:

    point  weight               input
    0      g0 + g1 + g2         16 * (d1 + d2) - 4 * (d3 + d4)
    1      g0 - g1 + g2         16 * (d2 - d1) - 4 * (d4 - d3)
    2      g0 + 2*g1 + 4*g2     d4 - d2 + 2 * (d3 - d1)
    3      g0 - 2*g1 + 4*g2     d4 - d2 - 2 * (d3 - d1)
    4      g0                   6 * (4*d0 - 5*d2 + d4)
    5      g2                   24 * (4*d1 - 5*d3 + d5)

All fit an int16, so SMLAD sums the products over the window's lines and channels, to m0 to m5:

    24 * y0 = m0 + m1 + m2 + m3 + m4         24 * y2 = m0 + m1 + 4 * (m2 + m3)
    24 * y1 = m0 - m1 + 2 * (m2 - m3)        24 * y3 = m0 - m1 + 8 * (m2 - m3) + m5

The accumulators are not cleared between points, so they give s0 = m0, s1 = m0 + m1 and so on, and
their first value reaches each output once. All sums may wrap. A multiplication by the inverse of 3
modulo 2^32 leaves 8 * y, and the compiler has checked on these weights that it fits an int32.

A tile is two such halves of four pixels. A step has two channels in each word: of inputs a word for
each point and half, and of staged weights one for each point and filter.
"""

PIXELS, FILTERS, POINTS = 8, 4, 6
INPUT_STEP_BYTES, WEIGHT_STEP_BYTES = 4 * POINTS * 2, 4 * POINTS * FILTERS
INPUT_STEP_CYCLES, WEIGHT_STEP_CYCLES = 2 * 50, 82


def transform_weights() -> Lines:
    """One step. Flash has three words for each two filters: g0, g1 and g2 of two channels."""
    words, (g0, g1, g2) = named("word", *WORDS[:3]), named("g", *WORDS[3:6])
    (total,), (result,) = named("total", WORDS[6]), named("result", WORDS[7])

    def store(value: str, point: int, number: int) -> str:
        return f"str {value}, [{STAGED}, #{4 * (FILTERS * point + number)}]"

    for number in range(FILTERS):
        if number % 2 == 0:
            yield f"ldm {PANEL}!, {{{', '.join(words)}}}"
        for weight, word in zip((g0, g1, g2), words, strict=True):
            yield f"sxtb16 {weight}, {word}" + ", ror #8" * (number % 2)
        yield from (store(g0, 4, number), store(g2, 5, number))
        yield f"sadd16 {total}, {g0}, {g2}"
        yield from (f"sadd16 {result}, {total}, {g1}", store(result, 0, number))
        yield from (f"ssub16 {result}, {total}, {g1}", store(result, 1, number))
        yield f"sadd16 {total}, {total}, {g2}"
        yield f"sadd16 {g2}, {g2}, {g2}"
        yield f"sadd16 {total}, {total}, {g2}"
        yield f"sadd16 {g1}, {g1}, {g1}"
        yield from (f"sadd16 {result}, {total}, {g1}", store(result, 2, number))
        yield from (f"ssub16 {result}, {total}, {g1}", store(result, 3, number))
    yield f"adds {STAGED}, #{WEIGHT_STEP_BYTES}"


def transform_output(sums: Sequence[str]) -> tuple[list[str], list[str]]:
    """The instructions that take s0 to s5 to the four outputs times 24, and where those are."""
    s0, s1, s2, s3, s4, s5 = sums
    lines = [
        f"rsb {s0}, {s1}, {s0}, lsl #1 /* m0 - m1 */",
        f"rsb {s2}, {s3}, {s2}, lsl #1",
        f"subs {s2}, {s2}, {s1} /* m2 - m3 */",
        f"subs {s3}, {s3}, {s1} /* m2 + m3 */",
        f"subs {s5}, {s5}, {s4} /* m5 */",
        f"add {s5}, {s0}",
        f"add {s0}, {s0}, {s2}, lsl #1",
        f"add {s1}, {s1}, {s3}, lsl #2",
        f"add {s5}, {s5}, {s2}, lsl #3",
    ]
    return lines, [s4, s0, s1, s5]


@cache
def transform_input(channels: int, tile_bytes: int) -> Code:
    """It works on both halfwords with 32-bit instructions, which can shift an operand for free.

    Flipping bit 15 adds 2^15 to the lower halfword, so that it never borrows from the upper. Each
    result is brought back to that offset, and then has the bit flipped again.
    """
    buffer, segment, halves, end, *rest = REGISTERS
    (d0, d1, d2, d3, d4, d5), (even, odd, offset) = rest[:6], rest[6:9]

    def step() -> Lines:
        for column, value in enumerate(rest[:6]):
            yield f"ldr {value}, [{segment}, #{2 * channels * column}]"
        yield from (f"eor {value}, {offset}" for value in rest[:6])
        yield from (f"sub {even}, {d4}, {d2}", f"sub {odd}, {d3}, {d1}")
        yield note("Point 4, in d0:")
        yield from (f"subs {d0}, {d0}, {d2}", f"add {d0}, {even}, {d0}, lsl #2")
        yield from (f"add {d0}, {d0}, {d0}, lsl #1", f"add {d0}, {offset}, {d0}, lsl #1")
        yield note("Point 5, in d5:")
        yield from (f"sub {d5}, {d5}, {d3}", f"sub {d5}, {d5}, {odd}, lsl #2")
        yield from (f"add {d5}, {d5}, {d5}, lsl #1", f"add {d5}, {offset}, {d5}, lsl #3")
        yield note("Points 0 and 1, in d1 and d2. The offsets of point 0's inputs add up to 24:")
        yield from (f"sub {d4}, {d4}, {d2}, lsl #2", f"sub {d3}, {d3}, {d1}, lsl #2")
        yield from (f"add {d1}, {d4}, {d3}", f"sub {d1}, {offset}, {d1}, lsl #2")
        yield f"sub {d1}, {d1}, #{24 << 15}"
        yield from (f"sub {d2}, {d4}, {d3}", f"sub {d2}, {offset}, {d2}, lsl #2")
        yield note("Points 2 and 3, in d3 and d4:")
        yield f"add {even}, {offset}"
        yield from (f"add {d3}, {even}, {odd}, lsl #1", f"sub {d4}, {even}, {odd}, lsl #1")
        for point, value in enumerate((d1, d2, d3, d4, d0, d5)):
            yield from (f"eor {value}, {offset}", f"str {value}, [{buffer}, #{8 * point}]")

    def body() -> Lines:
        yield from set_constant(offset, 1 << 15)
        yield f"adds {halves}, {halves}, {halves}"
        yield note("For each half of a tile, and each two channels:")
        yield "1:"
        yield from add_constant(end, segment, 2 * channels)
        yield "2:"
        yield from step()
        yield from (f"adds {segment}, #4", f"adds {buffer}, #{INPUT_STEP_BYTES}")
        yield from (f"cmp {segment}, {end}", "bne 2b")
        yield from add_constant(segment, segment, 3 * 2 * channels)
        yield from add_constant(buffer, buffer, 4 - channels // 2 * INPUT_STEP_BYTES)
        yield from (f"subs {halves}, #1", f"tst {halves}, #1", "bne 1b")
        yield from add_constant(buffer, buffer, tile_bytes - 8)
        yield from (f"cmp {halves}, #0", "bne 1b")

    return asm_function(
        f"transform_s16_winograd_c{channels}_dsp",
        TRANSFORM,
        f"Transforms `count` tiles of {PIXELS} pixels, and stores them {tile_bytes} bytes apart.",
        [
            (buffer, "buffer", "this step of this half of the tile"),
            (segment, "segment", "these two channels of the half's first input"),
            (halves, "halves", "those that are left"),
            (end, "end", "where the loop over channels leaves `segment`"),
            (rest[:6], "d", "six inputs, each of two channels"),
            (even, "even", "d4 - d2"),
            (odd, "odd", "d3 - d1"),
            (offset, "offset", "2^15, which keeps a lower halfword from borrowing from the upper"),
        ],
        Stack().around(body()),
        NOTE,
    )
