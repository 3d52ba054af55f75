"""The loop that int8 microkernels for arithmetic on two tensors share."""

from collections.abc import Sequence

from micro_engine.kernels.isa.thumb.assembly import BINARY_REGISTERS, REGISTERS, Stack, count_off
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings
from micro_engine.kernels.prototypes.elementwise import BINARY
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

A, B = REGISTERS[4:6]  # an element of each operand
CONSTANTS = REGISTERS[6:]
_UNROLLED = 8


def binary_function(
    title: str, comment: str, constants: Sequence[tuple[str, str]], element: Sequence[str]
) -> Code:
    """`element` takes A and B to an output in B. `constants` has the name and the role of each
    word that the microkernel packs, and those words are in CONSTANTS throughout."""
    (a, b, output, count), stack = REGISTERS[:4], Stack()

    def elements(number: int) -> Lines:
        for index in range(number):
            yield from (f"ldrsb {A}, [{a}, #{index}]", f"ldrsb {B}, [{b}, #{index}]")
            yield from (*element, f"strb {B}, [{output}], #1")
        yield from (f"adds {pointer}, #{number}" for pointer in (a, b))

    body = [
        f"ldr {A}, {stack.argument(4)}",
        f"ldm {A}, {{{', '.join(CONSTANTS[: len(constants)])}}}",
    ]
    body += [line for size in (_UNROLLED, 1) for line in count_off(count, size, elements(size))]
    held = [(register, *each) for register, each in zip(CONSTANTS, constants, strict=False)]
    registers = [*BINARY_REGISTERS, ((A, B), "value", "an element of each"), *held]
    title, lines = f"{title}_x{_UNROLLED}_dsp", stack.around(body)
    return asm_function(title, BINARY, comment, registers, lines, TwoRoundings.note)
