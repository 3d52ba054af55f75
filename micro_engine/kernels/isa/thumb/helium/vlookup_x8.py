"""Any function from one byte to another: one gather takes sixteen outputs from the table."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.program import Code


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if layer.function == "lookup":
        formula = Formula.of(layer)
        code = or_formula(_code(), "helium", formula)
        yield Microkernel(code, layer.output.size, formula.pack, clamps=True)


@cache
def _code() -> Code:
    body = [f"dlstp.8 lr, {COUNT}", "1:", f"vldrb.u8 q0, [{A}], #16"]
    body += [f"vldrb.u8 q1, [{CONSTANTS}, q0]", f"vstrb.8 q1, [{OUTPUT}], #16", "letp lr, 1b"]
    registers = [(CONSTANTS, "table", "256 outputs")]
    return elementwise_function("vlookup_x8_x16_helium", "Looks each byte up.", registers, body)
