"""The int16 FFT of a power of two, with a complex number in each word.

Each stage goes over all rows before the next one starts, so only one stage's loop has to be in the
cache. The sums of SADD16 and its relatives wrap, as KissFFT's do.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.layers.fixed_spectrum import POINT_BYTES, FixedFftPlan, Segment
from micro_engine.kernels.layers.spectrum import Fft
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_AT, _SPARE, _END, _TABLE = REGISTERS[:4]
_X, _W = REGISTERS[4:8], REGISTERS[8:11]
_FACTOR, _HALF, _TURN_HALF = REGISTERS[11:]
_FRAME = Stack("output", "rows", "rows_left", "blocks_left")
_UNROLLED = 4  # butterflies


def is_aligned(layer: Fft) -> bool:
    return True


def microkernels(layer: Fft) -> Iterator[RowwiseMicrokernel]:
    if plan := FixedFftPlan.of(layer):
        yield RowwiseMicrokernel(_code(plan), layer.rows * plan.cycles(32, 46, 25), plan.pack)


def _factor(divisor: int) -> Lines:
    """KissFFT divides by multiplying with 32767 // divisor. Doubled, that gives a top half."""
    return set_constant(_FACTOR, 32767 // divisor * 2)


def _divide(x: str, imaginary_from: str = "") -> Lines:
    yield f"smlabb {_SPARE}, {x}, {_FACTOR}, {_HALF}"
    yield f"smlatb {x}, {imaginary_from or x}, {_FACTOR}, {_HALF}"
    yield f"pkhtb {x}, {x}, {_SPARE}, asr #16"


def _turn(x: str, twiddle: str) -> Lines:
    yield f"smlsd {_SPARE}, {x}, {twiddle}, {_TURN_HALF}"
    yield f"smladx {x}, {x}, {twiddle}, {_TURN_HALF}"
    yield f"lsls {x}, {x}, #1"
    yield f"pkhtb {x}, {x}, {_SPARE}, asr #15"


def _butterfly(radix: int, to: str, offset: int, leg_bytes: int) -> Lines:
    a, b, c, d = _X
    if radix == 2:
        yield from [f"sadd16 {c}, {a}, {b}", f"ssub16 {d}, {a}, {b}"]
        outputs = [c, d]
    else:
        yield from [f"ssub16 {_SPARE}, {a}, {c}", f"sadd16 {a}, {a}, {c}"]
        yield from [f"sadd16 {c}, {b}, {d}", f"ssub16 {d}, {b}, {d}"]
        yield from [f"ssax {b}, {_SPARE}, {d}", f"sasx {d}, {_SPARE}, {d}"]
        yield from [f"sadd16 {_SPARE}, {a}, {c}", f"ssub16 {c}, {a}, {c}"]
        outputs = [_SPARE, b, c, d]
    yield from (f"str {x}, [{to}, #{offset + leg * leg_bytes}]" for leg, x in enumerate(outputs))


def _each_row(body: Iterable[str], *starts: str) -> Lines:
    yield from [f"ldr {_SPARE}, {_FRAME['rows']}", f"str {_SPARE}, {_FRAME['rows_left']}"]
    yield from [*starts, "1:", *body]
    yield from _FRAME.count_down("rows_left", _SPARE, 1)


def _first_stage(plan: FixedFftPlan) -> Lines:
    (row,), (to,) = named("row", _W[0]), named("to", _W[1])
    leg_bytes = POINT_BYTES * plan.leg_points

    def butterflies(count: int, legs: int) -> Lines:
        for n in range(count):
            yield f"ldrh {to}, [{_TABLE}, #{2 * n}]"
            for leg, x in enumerate(_X[:legs]):
                yield f"ldr {x}, [{_AT}, #{POINT_BYTES * n + leg * leg_bytes}]"
            yield f"add {to}, {row}"
            for leg, x in enumerate(_X[: plan.first_radix]):
                yield from _divide(x) if leg < legs else [f"movs {x}, #0"]
            yield from _butterfly(plan.first_radix, to, 0, POINT_BYTES)
        yield from add_constant(_AT, _AT, POINT_BYTES * count)
        yield from add_constant(_TABLE, _TABLE, 2 * count)

    def segment(each: Segment, unrolled: int) -> Lines:
        odd = each.butterflies % unrolled
        yield from butterflies(odd, each.legs)
        if each.butterflies > odd:
            yield from [*add_constant(_END, _TABLE, 2 * (each.butterflies - odd)), "2:"]
            yield from [*butterflies(unrolled, each.legs), f"cmp {_TABLE}, {_END}", "bne 2b"]

    def one_row() -> Lines:
        for each in plan.segments:
            yield from segment(each, 2)
        yield from add_constant(_AT, _AT, POINT_BYTES * plan.filled - leg_bytes)
        yield from add_constant(_TABLE, _TABLE, -2 * plan.leg_points)
        yield from add_constant(row, row, POINT_BYTES * (plan.points + 1))

    yield note(f"The first stage, of radix {plan.first_radix}, from the input to the output.")
    yield from _factor(plan.first_radix)
    yield from _each_row(one_row(), f"ldr {row}, {_FRAME['output']}")
    yield from add_constant(_TABLE, _TABLE, 2 * plan.leg_points)


def _later_stage(plan: FixedFftPlan, span: int) -> Lines:
    leg_bytes, row_bytes = POINT_BYTES * span, POINT_BYTES * plan.points

    def butterfly(n: int, has_twiddles: bool = True) -> Lines:
        yield from (f"ldr {x}, [{_AT}, #{4 * n + leg * leg_bytes}]" for leg, x in enumerate(_X))
        turned = list(zip(_X[1:], _W, strict=True)) * has_twiddles
        yield from (f"ldr {w}, [{_TABLE}, #{12 * n + 4 * at}]" for at, (_, w) in enumerate(turned))
        for x in _X:
            yield from _divide(x)
        for x, twiddle in turned:
            yield from _turn(x, twiddle)
        yield from _butterfly(4, _AT, 4 * n, leg_bytes)

    def short_blocks() -> Lines:
        """The first butterfly of a block has twiddles of 32767, which change nothing."""
        yield from [*add_constant(_END, _AT, row_bytes), "2:"]
        for n in range(span):
            yield from butterfly(n, has_twiddles=n > 0)
        yield from [f"adds {_AT}, #{4 * leg_bytes}", f"cmp {_AT}, {_END}", "bne 2b"]

    def long_blocks() -> Lines:
        yield from set_constant(_SPARE, plan.points // (4 * span))
        yield from [f"str {_SPARE}, {_FRAME['blocks_left']}", "2:"]
        yield from [*add_constant(_END, _AT, leg_bytes), "3:"]
        for n in range(_UNROLLED):
            yield from butterfly(n)
        yield from [f"adds {_AT}, #{4 * _UNROLLED}", f"adds {_TABLE}, #{12 * _UNROLLED}"]
        yield from [f"cmp {_AT}, {_END}", "bne 3b", *add_constant(_AT, _AT, 3 * leg_bytes)]
        yield from add_constant(_TABLE, _TABLE, -plan.table_bytes(span))
        yield from _FRAME.count_down("blocks_left", _SPARE, 2)

    yield note(f"Blocks of {4 * span} points.")
    blocks = short_blocks() if span <= _UNROLLED else long_blocks()
    yield from _each_row([*blocks, f"adds {_AT}, #4"], f"ldr {_AT}, {_FRAME['output']}")
    yield from add_constant(_TABLE, _TABLE, plan.table_bytes(span))


def _split(plan: FixedFftPlan) -> Lines:
    a, b, even, odd = _X
    twiddle, (high,), (zero,) = _W[0], named("high", _W[1]), named("zero", _W[2])
    half_bytes = POINT_BYTES * plan.points // 2

    def pair(n: int) -> Lines:
        """The bin in the middle is its own partner, and KissFFT keeps its second result."""
        low_at, high_at = f"[{_AT}, #{4 + 4 * n}]", f"[{high}, #{4 * (_UNROLLED - 1 - n)}]"
        yield from [f"ldr {twiddle}, [{_TABLE}, #{4 * n}]", f"ldr {a}, {low_at}"]
        yield from [f"ldr {b}, {high_at}", f"ssub16 {odd}, {zero}, {b}"]
        yield from [*_divide(a), *_divide(b, imaginary_from=odd)]
        yield from [f"sadd16 {even}, {a}, {b}", f"ssub16 {odd}, {a}, {b}", *_turn(odd, twiddle)]
        yield from [f"shadd16 {a}, {even}, {odd}", f"shsub16 {b}, {even}, {odd}"]
        yield from [f"shsub16 {odd}, {odd}, {even}", f"pkhbt {b}, {b}, {odd}"]
        yield from [f"str {a}, {low_at}", f"str {b}, {high_at}"]

    def one_row() -> Lines:
        yield from [*add_constant(high, _AT, 2 * half_bytes), f"ldr {a}, [{_AT}]", *_divide(a)]
        for mnemonic, to in (("ssax", _AT), ("sasx", high)):
            yield from [f"{mnemonic} {b}, {a}, {a}", f"uxth {b}, {b}", f"str {b}, [{to}]"]
        yield from ["2:", f"sub {high}, #{4 * _UNROLLED}"]
        for n in range(_UNROLLED):
            yield from pair(n)
        yield from (f"adds {each}, #{4 * _UNROLLED}" for each in (_AT, _TABLE))
        yield from [f"cmp {_AT}, {high}", "bne 2b", *add_constant(_TABLE, _TABLE, -half_bytes)]
        yield from add_constant(_AT, _AT, half_bytes + POINT_BYTES)

    yield note("The split into bins, from both ends to the middle.")
    yield from [*_factor(2), f"mov {zero}, #0"]
    yield from _each_row(one_row(), f"ldr {_AT}, {_FRAME['output']}")


@cache
def _code(plan: FixedFftPlan) -> Code:
    def body() -> Lines:
        yield from [f"str r1, {_FRAME['output']}", f"str r2, {_FRAME['rows']}"]
        yield from [f"mov {_HALF}, #32768", f"mov {_TURN_HALF}, #16384"]
        yield from [*_first_stage(plan), *_factor(4)]
        for span in plan.spans:
            yield from _later_stage(plan, span)
        yield from _split(plan)

    return asm_function(
        f"{plan.name}_dsp",
        ROWWISE,
        f"The real FFT of each row, through a complex one of {plan.points} points.",
        [
            (_AT, "at", "the first leg of the next butterfly"),
            (_SPARE, "spare", ""),
            (_END, "end", "of the inner loop"),
            (_TABLE, "table", "where the first stage writes, and then the twiddles"),
            (_X, "x", "the legs"),
            (_W, "w", "their twiddles"),
            (_FACTOR, "factor", "the reciprocal of the radix, with 16 fractional bits"),
            (_HALF, "half", "rounds a division"),
            (_TURN_HALF, "turn_half", "rounds a product with a twiddle"),
        ],
        _FRAME.around(body()),
    )
