"""The loop that int8 microkernels with two operands share. It loads four elements in a word, and
spreads them over the halves of two registers, where the DSP extension's multiplications take them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, count_off
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
    load_constants,
)
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines, named
from micro_engine.program import Code

VALUE, SPARE = "r4", "lr"
HELD = REGISTERS[9:13]  # the constants

_WORDS, _EVENS = REGISTERS[5:7], REGISTERS[7:9]  # of a and of b; a word becomes its odd elements

# Takes the operand (0 or 1), a destination, a word, and whether its odd bytes are wanted.
Spread = Callable[[int, str, str, bool], Iterable[str]]
# Takes a register of each operand, and "b" or "t" for their halves. It leaves the output in VALUE.
Element = Callable[[str, str, str], Iterable[str]]


class Loop(NamedTuple):
    """The loop's form for one layer."""

    unrolled: int
    clamps: bool  # a second pass applies the activation, to four outputs at a time

    @classmethod
    def of(cls, layer: Binary) -> "Loop":
        return cls(4 if layer.is_short else 8, layer.needs_clamp)

    def microkernel(
        self, layer: Binary, code: Code, words: list[int], cycles: float
    ) -> Microkernel:
        """`words` are the constants, and `cycles` those of an element's first pass."""
        words = words + [(bound & 0xFF) * 0x01010101 for bound in layer.bounds if self.clamps]
        total, pack = (cycles + 2.8 * self.clamps) * layer.output.size, np.array(words).astype
        return Microkernel(code, total, partial(pack, np.int32), value_dependent=True, clamps=True)


def binary_function(
    title: str,
    comment: str,
    constants: Sequence[tuple[str, str]],
    spread: Spread,
    element: Element,
    loop: Loop,
    *notes: str,
) -> Code:
    """`constants` has the name and the role of each packed word, and those are in HELD."""

    def words(elements: int) -> Lines:
        for first in range(0, elements, 4):
            # A load that does not write its address back lets the next one overlap it.
            yield from (f"ldr {_WORDS[0]}, [{A}, #{first}]", f"ldr {_WORDS[1]}, [{B}], #4")
            for operand, (word, evens) in enumerate(zip(_WORDS, _EVENS, strict=True)):
                yield from spread(operand, evens, word, False)
                yield from spread(operand, word, word, True)
            for half in "bt":
                for a, b in (_EVENS, _WORDS):
                    yield from (*element(a, b, half), f"strb {VALUE}, [{OUTPUT}], #1")
        yield f"adds {A}, #{elements}"

    def one() -> Lines:
        yield from (f"ldrb {word}, [{at}], #1" for word, at in zip(_WORDS, (A, B), strict=True))
        for operand, (word, evens) in enumerate(zip(_WORDS, _EVENS, strict=True)):
            yield from spread(operand, evens, word, False)
        yield from (*element(_EVENS[0], _EVENS[1], "b"), f"strb {VALUE}, [{OUTPUT}], #1")

    def clamped(suffix: str, size: int) -> Lines:
        yield f"ldr{suffix} {VALUE}, [{OUTPUT}]"
        low, high = named("bound", *_WORDS)
        yield from (f"ssub8 {SPARE}, {VALUE}, {low}", f"sel {VALUE}, {VALUE}, {low}")
        yield from (f"ssub8 {SPARE}, {high}, {VALUE}", f"sel {VALUE}, {VALUE}, {high}")
        yield f"str{suffix} {VALUE}, [{OUTPUT}], #{size}"

    unrolled, arguments = loop.unrolled, f"{{{OUTPUT}, {COUNT}, {CONSTANTS}}}"
    body = [f"push {arguments}"] * loop.clamps + [load_constants(HELD[: len(constants)])]
    body += [*count_off(COUNT, unrolled, words(unrolled)), "beq 4f"]
    body += ["3:", *one(), f"subs {COUNT}, #1", "bne 3b", "4:"]
    if loop.clamps:
        bounds = ", ".join(named("bound", *_WORDS))
        body += [f"pop {arguments}", f"ldrd {bounds}, [{CONSTANTS}, #{4 * len(constants)}]"]
        body += [*count_off(COUNT, 4, clamped("", 4)), *count_off(COUNT, 1, clamped("b", 1))]
    registers = [
        (VALUE, "value", "an output"),
        (_WORDS, "odds", "four elements of each operand, and then the second and the fourth"),
        (_EVENS, "evens", "the first and the third"),
        *((register, *each) for register, each in zip(HELD, constants, strict=False)),
    ]
    return elementwise_function(f"{title}_x{unrolled}_dsp", comment, registers, body, *notes)
