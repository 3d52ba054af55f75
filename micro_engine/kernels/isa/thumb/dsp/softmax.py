"""Softmax of integers: three passes over each row, for its maximum, its sum and its outputs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from micro_engine.kernels.isa.generic import softmax as generic
from micro_engine.kernels.isa.thumb.assembly import set_constant
from micro_engine.kernels.isa.thumb.softmax_loops import (
    CONSTANTS,
    EXPONENTIALS_AT,
    INPUT,
    OUTPUT,
    ROW_REGISTERS,
    TABLE_END,
    TablePlace,
    group_size,
    in_groups,
    interpolate,
    keep_greatest,
    next_row,
    reciprocal,
    reciprocal_int16,
)
from micro_engine.kernels.layers.reduction import Softmax
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.ops.softmax import SUM_INTEGER_BITS
from micro_engine.program import Code

_VALUES = "r4", "r5", "r6", "r7"
_ROUNDING = "A rounding shift of what is not negative is a shift, and ADC for the last bit out."


def is_aligned(layer: Softmax) -> bool:
    """For int16, two neighbouring samples of a table are loaded as one word."""
    return layer.has_channels_in_fours and layer.input.dtype != "int16"


def microkernels(layer: Softmax) -> Iterator[RowwiseMicrokernel]:
    dtype, depth, group = layer.input.dtype, layer.depth, group_size(layer, len(_VALUES))
    if dtype == "int8" and generic.accepts(layer):
        code = _int8(depth, layer.output.element_bytes, group)
        yield generic.microkernel(layer, code, depth * (17 + 14 / group) + 50)
    elif dtype == "int16" and (place := TablePlace.of(layer)):
        found = generic.microkernel(
            layer, _int16(depth, place, group), depth * (28 + 16 / group) + 30
        )
        yield replace(found, value_dependent=True)


def _load(pointer: str, size: int, count: int) -> Lines:
    kind = "bh"[size - 1]
    return (f"ldrs{kind} {x}, [{pointer}, #{size * at}]" for at, x in enumerate(_VALUES[:count]))


def _greatest(depth: int, size: int, group: int, greatest: str) -> Lines:
    def compare(count: int) -> Lines:
        yield from [*_load(INPUT, size, count), *keep_greatest(greatest, _VALUES[:count])]

    yield from [f"mov {greatest}, #0x80000000", *in_groups(depth, group, compare, {INPUT: size})]


@cache
def _int8(depth: int, size: int, group: int) -> Code:
    powers, total, shift, inverse, spare = "r8", "r9", "r10", "r11", "r12"

    def look_up(count: int) -> Lines:
        yield from _load(INPUT, 1, count)
        yield from (f"ldr {x}, [{powers}, {x}, lsl #2]" for x in _VALUES[:count])

    def add(count: int) -> Lines:
        yield from look_up(count)
        for x in _VALUES[:count]:
            yield from [f"lsrs {x}, {x}, #{SUM_INTEGER_BITS}", f"adc {total}, {total}, {x}"]

    def share(count: int) -> Lines:
        yield from look_up(count)
        for at, x in enumerate(_VALUES[:count]):
            yield from [f"umull {spare}, {x}, {x}, {inverse}", f"add {x}, {x}, {spare}, lsr #31"]
            yield from [f"lsrs {x}, {x}, {shift}", f"adc {x}, {x}, {total}"]
            yield f"ssat {x}, #{8 * size}, {x}"
            yield f"str{'bh'[size - 1]} {x}, [{OUTPUT}, #{size * at}]"

    def body() -> Lines:
        yield from [f"add {CONSTANTS}, #{TABLE_END}", "1:", *_greatest(depth, 1, group, total)]
        yield from [f"sub {powers}, {CONSTANTS}, {total}, lsl #2", f"mov {total}, #0"]
        yield from in_groups(depth, group, add, {INPUT: 1})
        yield from [
            *reciprocal(total, shift, inverse, spare, 8 * size),
            f"add {inverse}, {inverse}",
        ]
        yield from [f"mvn {total}, #0", f"lsl {total}, #{8 * size - 1}"]
        yield from in_groups(depth, group, share, {INPUT: 1, OUTPUT: size})
        yield from next_row(depth, size * depth)

    return asm_function(
        f"softmax_s8_k{depth}_dsp",
        ROWWISE,
        f"Takes rows of {depth} int8 logits to int{8 * size} probabilities.",
        [
            *ROW_REGISTERS,
            (CONSTANTS, "table", "the exponential of 0, after those of lower numbers"),
            (_VALUES[:group], "x", "logits, and what becomes of them"),
            (powers, "powers", "where this row's logit 0 would be in the table"),
            (total, "total", "the row's maximum, then its sum, then the output's zero point"),
            (shift, "shift", "from a product to an output"),
            (inverse, "inverse", "of the sum; doubled, so that a product is a high word"),
        ],
        ["push {r4-r11, lr}", *body(), "pop {r4-r11, pc}"],
        _ROUNDING,
    )


@cache
def _int16(depth: int, place: TablePlace, group: int) -> Code:
    greatest, total, multiplier, addend, spare = "r8", "r9", "r10", "r11", "r12"

    def power(count: int) -> Lines:
        yield from _load(INPUT, 2, count)
        for at, x in enumerate(_VALUES[:count]):
            yield f"rsb {x}, {greatest}, {x}" + f", lsl #{place.left}" * (place.left > 0)
            yield from [f"smmlar {x}, {x}, {multiplier}, {x}", f"add {x}, {addend}"]
            yield f"usat {x}, #16, {x}" + f", asr #{place.right}" * (place.right > 0)
            yield from [*interpolate(x, CONSTANTS, spare), f"add {total}, {x}"]
            yield f"strh {x}, [{OUTPUT}, #{2 * at}]"

    def share(count: int) -> Lines:
        yield from _load(OUTPUT, 2, count)
        for at, x in enumerate(_VALUES[:count]):
            yield from [f"mul {x}, {x}, {total}", f"asrs {x}, {x}, {greatest}", f"adc {x}, {x}, #0"]
            yield from [f"ssat {x}, #16, {x}", f"strh {x}, [{OUTPUT}, #{2 * at}]"]

    def body() -> Lines:
        yield from [
            *set_constant(multiplier, 2 * place.mantissa),
            *set_constant(addend, place.addend),
        ]
        yield from [
            f"add {CONSTANTS}, #{EXPONENTIALS_AT}",
            "1:",
            *_greatest(depth, 2, group, greatest),
        ]
        yield from [*[f"lsl {greatest}, #{place.left}"] * (place.left > 0), f"mov {total}, #0"]
        yield from in_groups(depth, group, power, {INPUT: 2, OUTPUT: 2})
        yield from reciprocal_int16(total, greatest, CONSTANTS, spare)
        yield from [*in_groups(depth, group, share, {OUTPUT: 2}), *next_row(2 * depth, 2 * depth)]

    return asm_function(
        f"softmax_s16_k{depth}_dsp",
        ROWWISE,
        f"Takes rows of {depth} int16 logits to probabilities.",
        [
            *ROW_REGISTERS,
            (CONSTANTS, "table", "of exponentials; that of inverses follows it"),
            (_VALUES[:group], "x", "logits, and what becomes of them"),
            (greatest, "greatest", "the row's maximum, then the shift from a product to an output"),
            (total, "total", "the row's sum, then its inverse"),
            (multiplier, "multiplier", "twice the mantissa, less 2^32: SMMLAR adds the value back"),
        ],
        ["push {r4-r11, lr}", *body(), "pop {r4-r11, pc}"],
        _ROUNDING,
    )
