"""Any function from one byte to another, as a table.

The table is read where it lies. It is as large as the data cache of an STM32's flash, so a call
waits for each line about once, which copying the table to RAM would do too.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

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


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if layer.function != "lookup":
        return
    table, size = byte_table(layer.node), layer.output.size
    code = _code((4, 1) if layer.is_short else (16, 4, 1))
    yield Microkernel(code, 3.7 * size, lambda: table, clamps=True)
    if (table.view(np.uint8) == np.arange(256) ^ 0x80).all():  # between uint8 and int8, as a rule
        yield Microkernel(_flip(), 1.2 * size, value_dependent=True, clamps=True)


@cache
def _flip() -> Code:
    def parts(count: int, suffix: str, size: int) -> Lines:
        places = list(zip(_VALUES, range(0, count * size, size), strict=False))
        yield from (f"ldr{suffix} {value}, [{A}, #{at}]" for value, at in places)
        for value, _ in places:
            yield from (f"eor {value}, #0x80808080", f"str{suffix} {value}, [{OUTPUT}], #{size}")
        yield f"adds {A}, #{count * size}"

    body = [*count_off(COUNT, 16, parts(4, "", 4)), *count_off(COUNT, 1, parts(1, "b", 1))]
    registers = [(_VALUES, "word", "four elements each")]
    return elementwise_function("vflip_x8_x16_dsp", "Flips each byte's top bit.", registers, body)


@cache
def _code(sizes: tuple[int, ...]) -> Code:
    def elements(count: int) -> Lines:
        """Loads come in runs, in which each but the first takes one cycle."""
        for first in range(0, count, len(_VALUES)):
            places = list(zip(_VALUES, range(first, count), strict=False))
            yield from (f"ldrb {value}, [{A}, #{at}]" for value, at in places)
            yield from (f"ldrb {value}, [{B}, {value}]" for value, _ in places)
            yield from (f"strb {value}, [{OUTPUT}, #{at}]" for value, at in places)
        yield from (f"adds {pointer}, #{count}" for pointer in (A, OUTPUT))

    body = [f"mov {B}, {CONSTANTS}"]
    body += [line for size in sizes for line in count_off(COUNT, size, elements(size))]
    registers = [(B, "table", "256 outputs"), (_VALUES, "value", "inputs, and then outputs")]
    comment = "Looks each byte up in a table."
    return elementwise_function(f"vlookup_x8_x{sizes[0]}_dsp", comment, registers, body)
