"""The loop of microkernels that take one element at a time, in a register of its own."""

from collections.abc import Callable, Iterable

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, count_off
from micro_engine.kernels.isa.thumb.dsp.binary_loop import SPARE, VALUE
from micro_engine.kernels.isa.thumb.elementwise import (
    COUNT,
    OUTPUT,
    A,
    B,
    Held,
    elementwise_function,
)
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines

OTHER = "r5"
LOADS = {"int8": "ldrsb", "uint8": "ldrb", "int16": "ldrsh"}

_UNROLLED = 4


def element_loop(
    formula: Formula,
    element: Callable[[Held], Iterable[str]],
    *notes: str,
    clamps: bool = True,
    value_dependent: bool = True,
) -> Microkernel:
    """`element` takes the operands in VALUE and OTHER to an output in VALUE. It may use SPARE,
    unless it holds seven constants."""
    layer, held = formula.layer, Held(formula, (*REGISTERS[6:12], SPARE))
    steps, stored = list(element(held)), layer.output.element_bytes
    first, *others = (tensor.type for tensor in layer.operands)

    def elements(count: int) -> Lines:
        for index in range(count):
            yield f"{LOADS[first.dtype]} {VALUE}, [{A}, #{index * first.element_bytes}]"
            yield from (f"{LOADS[b.dtype]} {OTHER}, [{B}], #{b.element_bytes}" for b in others)
            yield from (*steps, f"str{' bh'[stored]} {VALUE}, [{OUTPUT}], #{stored}")
        yield f"adds {A}, #{count * first.element_bytes}"

    loops = [line for size in (_UNROLLED, 1) for line in count_off(COUNT, size, elements(size))]
    registers = [((VALUE, OTHER), "value", "an element of each operand"), *held.registers]
    title, body = f"{formula.title}_x{_UNROLLED}_dsp", [*held.setup, *loops]
    code = elementwise_function(title, formula.comment, registers, body, *notes)
    cycles = layer.output.size * (len(steps) + len(others) + 4.25)
    return Microkernel(code, cycles, formula.pack, value_dependent=value_dependent, clamps=clamps)
