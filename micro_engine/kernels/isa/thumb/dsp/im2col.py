"""Fills an im2col buffer with int16, which is what SMLAD multiplies."""

from functools import cache

from micro_engine.kernels.isa.thumb.assembly import count_off
from micro_engine.kernels.prototypes.gemm import COPY, FILL
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_BUFFER, _COUNT = ("r0", "buffer", "the next int16"), ("r2", "count", "what is left")
_COPYING = _BUFFER, ("r1", "input", "the next inputs"), _COUNT


@cache
def widen(shuffled: bool) -> Code:
    """`shuffled` is faster: it leaves each four in the order 0 2 1 3, and takes only fours."""
    comment = "Copies int8 to int16" + (", each four in the order 0 2 1 3." if shuffled else ".")
    title = f"widen_s8_x{4 if shuffled else 1}_dsp"
    return asm_function(title, COPY, comment, _COPYING, _widen(shuffled))


def _widen(shuffled: bool) -> Lines:
    buffer, source, count, *values, spare = "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r12"

    def words(number: int) -> Lines:
        for index in range(number):
            yield f"ldr {values[index]}, [{source}, #{4 * index}]"
        for value in values[:number]:
            yield f"sxtb16 {spare}, {value}"
            yield f"sxtb16 {value}, {value}, ror #8"
            yield f"str {spare}, [{buffer}], #4"
            yield f"str {value}, [{buffer}], #4"
        yield f"adds {source}, #{4 * number}"

    def singles(number: int) -> Lines:
        for first in range(0, number, len(values)):
            run = list(enumerate(values[:number], first))
            yield from (f"ldrsb {value}, [{source}, #{index}]" for index, value in run)
            yield from (f"strh {value}, [{buffer}], #2" for _, value in run)
        yield f"adds {source}, #{number}"

    def copy(elements: int) -> Lines:
        return words(elements // 4) if shuffled else singles(elements)

    yield "push {r4-r6, lr}"
    yield f"subs {count}, #16"
    yield "blt 2f"
    yield "1:"
    yield from copy(16)
    yield f"subs {count}, #16"
    yield "bge 1b"
    yield "2:"
    for elements in (8, 4) if shuffled else (8, 4, 2, 1):
        yield f"tst {count}, #{elements}"
        yield "beq 3f"
        yield from copy(elements)
        yield "3:"
    yield "pop {r4-r6, pc}"


@cache
def copy_int16() -> Code:
    buffer, source, count, *values = "r0", "r1", "r2", "r3", "r12"

    def move(size: int, suffix: str, run: list[str]) -> Lines:
        for index, value in enumerate(run):
            yield f"ldr{suffix} {value}, [{source}, #{size * index}]"
        yield from (f"str{suffix} {value}, [{buffer}], #{size}" for value in run)
        yield f"adds {source}, #{size * len(run)}"

    lines = [
        *count_off(count, 8, move(4, "", values)),
        *count_off(count, 2, move(2, "h", values[:1])),
        "bx lr",
    ]
    return asm_function("copy_s16_dsp", COPY, "Copies `count` bytes of int16.", _COPYING, lines)


@cache
def fill(counts_bytes: bool) -> Code:
    """For an int8 input each byte becomes an int16, and for an int16 input each two do."""
    comment = f"Sets `count`{' bytes of' * counts_bytes} int16 to `value`."
    registers = _BUFFER, ("r1", "value", "the padding, in both halves"), _COUNT
    lines = ["lsrs r2, #1"] * counts_bytes + [*_fill()]
    return asm_function("fill_s16_dsp", FILL, comment, registers, lines)


def _fill() -> Lines:
    buffer, value, count = "r0", "r1", "r2"
    yield f"pkhbt {value}, {value}, {value}, lsl #16"
    yield "b 2f"
    yield "1:"
    yield from [f"str {value}, [{buffer}], #4"] * 4
    yield "2:"
    yield f"subs {count}, #8"
    yield "bge 1b"
    yield f"lsls {count}, #30"  # the bits for 4 and 2 elements go to the carry and the sign
    yield "itt cs"
    yield from [f"strcs {value}, [{buffer}], #4"] * 2
    yield "it mi"
    yield f"strmi {value}, [{buffer}], #4"
    yield f"lsls {count}, #1"
    yield "it mi"
    yield f"strhmi {value}, [{buffer}]"
    yield "bx lr"
