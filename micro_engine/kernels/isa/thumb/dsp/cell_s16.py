"""An LSTM's cell, one unit at a time. One SMLAD interpolates each gate."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, Stack, set_constant
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rescale, rounding_pair
from micro_engine.kernels.layers.recurrent import (
    CELL_GATE,
    FORGET_GATE,
    INPUT_GATE,
    OUTPUT_GATE,
    Cell,
    CellConstants,
)
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.recurrent import CELL
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.program import Code

_NOTE = """
A word of the table has a step's rise in its lower half and its start in the upper. A register of
weights has the fraction in its lower half and the step's length in the upper, so SMLAD of the two
interpolates. It does so at a magnitude, and the N flag keeps the sign meanwhile.
"""

_X, _H, _CELL, _TABLE, _A, _B, _T, _U = (f"r{number}" for number in range(8))
_NEXT, _HIDDEN, _LOGISTIC, _TANH, _ROUNDING, _CONSTANTS = "r8", "r9", "r10", "r11", "r12", "lr"
# The pairs of words that `_pack` gives.
_GAINED, _BOUNDS, _STEPS, _SHIFT_AND_ZERO_POINT, _SHOWN = range(0, 40, 8)


def microkernels(layer: Cell) -> Iterator[Microkernel]:
    if layer.constants.shifts_right and 2 * OUTPUT_GATE * layer.units <= MAX_OFFSET:
        code, pack = _code(layer.units, layer.output.element_bytes), partial(_pack, layer.constants)
        yield Microkernel(code, 120 * layer.output.size, pack, value_dependent=True)


def _pack(k: CellConstants) -> Array:
    gained = rounding_pair(k.gained_multiplier, k.gained_shift)
    hidden = rounding_pair(k.hidden_multiplier, k.hidden_shift)
    steps = k.factor, 1 << k.shift >> 1, k.shift
    return np.array([*gained, k.low, k.high, *steps, k.zero_point, *hidden]).astype(np.int32)


@cache
def _code(units: int, hidden_bytes: int) -> Code:
    stack = Stack("end")

    def total(value: str, gate: int) -> Lines:
        """The sum of a gate's two terms, in the table's steps."""
        yield f"ldrsh {value}, [{_X}, #{2 * gate * units}]"
        yield f"ldrsh {_T}, [{_H}, #{2 * gate * units}]"
        yield f"add {value}, {_T}"
        yield f"ssat {value}, #16, {value}"
        yield f"adds {value}, {value}, {value}, lsl #1"

    def interpolate(value: str, is_tanh: bool) -> Lines:
        bits, weights = (8, _TANH) if is_tanh else (9, _LOGISTIC)
        yield from ["it mi", f"rsbmi {value}, {value}, #0"]
        yield from [f"usat {value}, #16, {value}"] * is_tanh
        yield f"lsr {_T}, {value}, #{bits}"
        yield f"bfi {weights}, {value}, #0, #{bits}"
        yield f"ldr {_T}, [{_TABLE}, {_T}, lsl #2]"
        # The logistic function's rounding also adds the half in bit 24, which a tanh leaves out.
        yield f"smlad {value}, {_T}, {weights}, {_ROUNDING}"
        yield from [f"sub {value}, #{(1 << 9) - (1 << 7)}"] * is_tanh
        yield f"ubfx {value}, {value}, #8, #16" if is_tanh else f"lsr {value}, {value}, #10"
        yield from ["it mi", f"rsbmi {value}, {value}, #{0 if is_tanh else 1 << 15}"]

    def gate(value: str, number: int) -> Lines:
        yield from total(value, number)
        yield from interpolate(value, number == CELL_GATE)

    def load(offset: int) -> Lines:
        yield f"ldr {_T}, [{_CONSTANTS}, #{offset}]"
        yield f"ldr {_U}, [{_CONSTANTS}, #{offset + 4}]"

    def unit() -> Lines:
        yield note("What the cell gains:")
        yield from gate(_A, INPUT_GATE)
        yield from gate(_B, CELL_GATE)
        yield from load(_GAINED)
        yield f"mul {_A}, {_B}, {_A}"
        yield from rescale(_A, _T, _U, "#0")
        yield f"ssat {_A}, #16, {_A}"
        yield note("What it keeps. Two roundings of a rescaling by 2^-15 are one, off by 1:")
        yield from gate(_B, FORGET_GATE)
        yield f"ldrsh {_T}, [{_CELL}], #2"
        yield from [f"asr {_U}, {_T}, #31", f"orr {_U}, {_U}, #1", f"mla {_B}, {_B}, {_T}, {_U}"]
        yield from [f"add {_B}, #{1 << 14}", f"add {_A}, {_A}, {_B}, asr #15"]
        yield from load(_BOUNDS)
        yield from [f"cmp {_A}, {_T}", "it lt", f"movlt {_A}, {_T}"]
        yield from [f"cmp {_A}, {_U}", "it gt", f"movgt {_A}, {_U}"]
        yield f"strh {_A}, [{_NEXT}], #2"
        yield note("What it shows:")
        yield from load(_STEPS)
        yield f"ldr {_B}, [{_CONSTANTS}, #{_SHIFT_AND_ZERO_POINT}]"
        yield from [f"mla {_A}, {_A}, {_T}, {_U}", f"asrs {_A}, {_B}"]
        yield from interpolate(_A, is_tanh=True)
        yield from gate(_B, OUTPUT_GATE)
        yield f"mul {_A}, {_B}, {_A}"
        yield from load(_SHOWN)
        yield f"ldr {_B}, [{_CONSTANTS}, #{_SHIFT_AND_ZERO_POINT + 4}]"
        yield from rescale(_A, _T, _U, _B)
        yield f"ssat {_A}, #{8 * hidden_bytes}, {_A}"
        yield f"ldr {_T}, {stack['end']}"
        yield f"str{'bh'[hidden_bytes - 1]} {_A}, [{_HIDDEN}], #{hidden_bytes}"

    def body() -> Lines:
        yield f"add r3, {_X}, r3, lsl #1"
        yield f"str r3, {stack['end']}"
        for index, register in enumerate((_NEXT, _HIDDEN, _CONSTANTS, _TABLE), 4):
            yield f"ldr {register}, {stack.argument(index)}"
        yield from [f"mov {_LOGISTIC}, #{512 << 16}", f"mov {_TANH}, #{256 << 16}"]
        yield from set_constant(_ROUNDING, (1 << 24) + (1 << 9))
        yield "1:"
        yield from unit()
        yield from [f"adds {_X}, #2", f"adds {_H}, #2", f"cmp {_X}, {_T}", "bne 1b"]

    return asm_function(
        f"cell_s{8 * hidden_bytes}_u{units}_dsp",
        CELL,
        f"An LSTM's cell of {units} units.",
        [
            (_X, "from_input", "this unit's first term of the input gate"),
            (_H, "from_hidden", "its second"),
            (_CELL, "cell", "its cell"),
            (_TABLE, "table", "a word for each step"),
            ((_A, _B, _T, _U), "tmp", "two values, and two temporaries"),
            (_NEXT, "next_cell", "where its new cell goes"),
            (_HIDDEN, "hidden", "and its output"),
            ((_LOGISTIC, _TANH), "weights", "for steps of 512 and of 256"),
            (_ROUNDING, "rounding", "2^24 + 2^9"),
            (_CONSTANTS, "constants", "multipliers, shifts and bounds"),
        ],
        stack.around(body()),
        _NOTE,
        TwoRoundings.note,
    )
