"""Any function from one byte to another, as a table.

The table is read where it lies. It is as large as the data cache of an STM32's flash, so a call
waits for each line about once, which copying the table to RAM would do too.
"""

from collections.abc import Iterator
from functools import cache, partial

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, count_off
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
)
from micro_engine.kernels.layers.elementwise import Unary, byte_table
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_VALUES = REGISTERS[4:8]
_UNROLLED = 16


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if layer.function == "lookup":
        pack = partial(byte_table, layer.node)
        yield Microkernel(_code(), 3.7 * layer.output.size, pack, clamps=True)


@cache
def _code() -> Code:
    def elements(count: int) -> Lines:
        """Loads come in runs, in which each but the first takes one cycle."""
        for first in range(0, count, len(_VALUES)):
            places = list(zip(_VALUES, range(first, count), strict=False))
            yield from (f"ldrb {value}, [{A}, #{at}]" for value, at in places)
            yield from (f"ldrb {value}, [{B}, {value}]" for value, _ in places)
            yield from (f"strb {value}, [{OUTPUT}, #{at}]" for value, at in places)
        yield from (f"adds {pointer}, #{count}" for pointer in (A, OUTPUT))

    body = [f"mov {B}, {CONSTANTS}"]
    body += [line for size in (_UNROLLED, 4, 1) for line in count_off(COUNT, size, elements(size))]
    registers = [(B, "table", "256 outputs"), (_VALUES, "value", "inputs, and then outputs")]
    comment = "Looks each byte up in a table."
    return elementwise_function(f"vlookup_x8_x{_UNROLLED}_dsp", comment, registers, body)
