"""The part of an int8 softmax that is done once for each row, with the DSP extension."""

from collections.abc import Sequence

from micro_engine.kernels.isa.thumb.assembly import set_constant
from micro_engine.kernels.source import Lines, note
from micro_engine.ops.softmax import SUM_INTEGER_BITS

TABLE_END = 4 * 255  # the offset of the greatest element's exponential
_NEWTON_STEPS = 3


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
