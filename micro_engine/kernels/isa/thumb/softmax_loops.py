"""What the softmax microkernels share: their loops over a row, and the steps between those."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from micro_engine.kernels.isa.thumb.assembly import add_constant, set_constant
from micro_engine.kernels.layers.reduction import Softmax
from micro_engine.kernels.source import Lines, note
from micro_engine.ops.softmax import SUM_INTEGER_BITS

INPUT, OUTPUT, ROWS, CONSTANTS = "r0", "r1", "r2", "r3"
ROW_REGISTERS = (
    (INPUT, "input", "logits"),
    (OUTPUT, "output", "probabilities"),
    (ROWS, "rows", "those that are left"),
)
FROM, TO = "r4", "r5"  # what a vector loop reads and writes next
TABLE_END = 4 * 255  # for int8: the offset of the greatest element's exponential
EXPONENTIALS_AT, INVERSES_AFTER = 24, 2 * 513  # for int16: the offset of one table, and the next
_NEWTON_STEPS = 3
_FEW_ELEMENTS = 64
_MAX_LEFT_SHIFT = 14  # of a difference of two int16, so that the reference does not cap it


def group_size(layer: Softmax, most: int) -> int:
    """The elements in a turn of a scalar loop. A small layer's code is kept small."""
    return most if layer.input.size > _FEW_ELEMENTS else 1


def in_groups(
    depth: int, group: int, step: Callable[[int], Iterable[str]], sizes: dict[str, int]
) -> Lines:
    """Runs `step` for a count of elements at a time, and leaves the pointers as they were.

    `sizes` has the bytes of an element, by each pointer that `step` uses.
    """
    turns, rest = divmod(depth, group) if depth >= 2 * group else (0, depth)
    done = 0
    for count, repeats in (
        (group, turns),
        *((min(group, rest - at), 1) for at in range(0, rest, group)),
    ):
        if repeats:
            yield from [*set_constant("lr", repeats), "2:"] * (repeats > 1)
            yield from step(count)
            if repeats > 1 or done + count < depth:
                yield from (f"adds {pointer}, #{count * size}" for pointer, size in sizes.items())
                done += count * repeats
            yield from ["subs lr, #1", "bne 2b"] * (repeats > 1)
    for pointer, size in sizes.items():
        yield from add_constant(pointer, pointer, -done * size)


def in_vectors(depth: int, source: str, body: Iterable[str]) -> Lines:
    """A tail-predicated loop of four lanes."""
    yield from [f"mov {FROM}, {source}", f"mov {TO}, {OUTPUT}", *set_constant("lr", depth)]
    yield from ["dlstp.32 lr, lr", "2:", *body, "letp lr, 2b"]


def next_row(input_bytes: int, output_bytes: int) -> Lines:
    yield from add_constant(INPUT, INPUT, input_bytes)
    yield from [*add_constant(OUTPUT, OUTPUT, output_bytes), f"subs {ROWS}, #1", "bne 1b"]


def reciprocal(total: str, shift: str, inverse: str, spare: str, output_bits: int) -> Lines:
    """From a row's `total`, which it destroys: its `inverse` in Q31, and the output's `shift`.

    This is `me_inverse_of_one_plus`. The normalised total is twice `half` there, less 2^32 as a
    signed number, so SMMLAR has to add the other factor back.
    """
    yield note("The sum's reciprocal, by Newton's method from 48/17 - 32/17 x:")
    yield from [f"clz {shift}, {total}", f"lsl {total}, {total}, {shift}"]
    yield from [f"lsr {inverse}, {total}, #1", *set_constant(spare, 2 * -1010580540)]
    yield from [f"smmulr {inverse}, {inverse}, {spare}", *set_constant(spare, 1515870810)]
    yield from [f"add {inverse}, {spare}", f"bic {total}, #1"]
    for _ in range(_NEWTON_STEPS):
        yield from [f"smmlar {spare}, {inverse}, {total}, {inverse}", f"rsb {spare}, #{1 << 29}"]
        yield from [f"add {spare}, {spare}", f"smmulr {spare}, {inverse}, {spare}"]
        yield f"add {inverse}, {inverse}, {spare}, lsl #2"
    yield f"qadd {inverse}, {inverse}, {inverse}"
    yield f"rsb {shift}, #{SUM_INTEGER_BITS + 31 - output_bits}"


def keep_greatest(greatest: str, values: Sequence[str]) -> Lines:
    for value in values:
        yield from [f"cmp {value}, {greatest}", "it gt", f"movgt {greatest}, {value}"]


class TablePlace(NamedTuple):
    """Where an int16's difference to the maximum lies in the table of exponentials.

    That is `(multiply_q31(difference << left, mantissa) + addend) >> right`, but at least 0.
    """

    left: int
    mantissa: int
    addend: int
    right: int

    @classmethod
    def of(cls, layer: Softmax) -> "TablePlace | None":
        """The addend rounds halves down, and moves 0 to the table's end."""
        mantissa, shift = layer.op.multiplier(layer.input)
        right = max(-shift, 0)
        addend = (65535 << right) + max((1 << right >> 1) - 1, 0)
        return cls(max(shift, 0), mantissa, addend, right) if shift <= _MAX_LEFT_SHIFT else None


def interpolate(value: str, table: str, pair: str) -> Lines:
    """`me_interpolate`, of a `value` from 0 to 65535. One load gets both points."""
    yield from [f"lsr {pair}, {value}, #7", f"ldr {pair}, [{table}, {pair}, lsl #1]"]
    yield from [
        f"and {value}, #127",
        f"rsb {value}, {value}, {value}, lsl #16",
        f"add {value}, #128",
    ]
    yield from [
        f"smuad {value}, {value}, {pair}",
        f"asrs {value}, {value}, #7",
        f"adc {value}, {value}, #0",
    ]


def reciprocal_int16(total: str, shift: str, table: str, spare: str) -> Lines:
    """Replaces a row's `total` by its inverse, and gives the output's `shift`."""
    yield from [f"clz {shift}, {total}", f"lsl {total}, {total}, {shift}", f"lsrs {total}, #15"]
    yield from [f"adc {total}, {total}, #0", f"sub {total}, #65536", f"usat {total}, #16, {total}"]
    yield from [f"add {table}, #{INVERSES_AFTER}", *interpolate(total, table, spare)]
    yield from [f"sub {table}, #{INVERSES_AFTER}", f"rsb {shift}, #31"]
