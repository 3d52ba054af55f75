"""Bilinear resizing of int8, in the order of `generic/resize.py` and from the same table.

Four channels go along the line at a time. An output is `base + slope * weight`, where `base` is the
last column, blended vertically and scaled, and `slope` is the column before it less that one.
"""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.generic import resize as generic
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.layers.resize import Resize
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.resize import RESIZE
from micro_engine.kernels.source import Lines, RegisterMap, asm_function
from micro_engine.ops.resize import FRACTION_BITS
from micro_engine.program import Code

_GROUP = 4
_OUT, _ENTRY, _COUNT, _WEIGHT, _TOTAL = "r0", "r1", "r2", "r3", "r4"
_STACK = Stack("upper", "lower", "weights", "end", "columns", "output", "channels")


def microkernels(layer: Resize) -> Iterator[Microkernel]:
    if layer.output.dtype != "int8" or layer.channels < _GROUP or not generic.has_table(layer):
        return
    is_swar = layer.y.bits + layer.x.bits <= generic.LANE_BITS
    table = generic.columns(layer, layer.x.bits if is_swar else FRACTION_BITS)
    sizes = layer.channels, len(table)
    code = _swar(*sizes, layer.x.bits) if is_swar else _wide(*sizes)
    cycles = layer.lines * -(-layer.channels // _GROUP) * (16 if is_swar else 21) * len(table)
    yield Microkernel(code, cycles, table.copy, clamps=True)


@cache
def _swar(channels: int, entries: int, across_bits: int) -> Code:
    """As `resize_bilinear_swar.c.jinja`: each channel plus 128 has a 16-bit lane."""
    bases, slopes, totals = ("r6", "r7"), ("r8", "r9"), (_TOTAL, "r5")
    upper, lower, up, down = "r10", "r11", "r12", "lr"
    opening = [
        f"ldr {down}, {_STACK.argument(4)}",
        f"lsr {down}, #{FRACTION_BITS - generic.LANE_BITS}",
    ]
    opening += [f"rsb {up}, {down}, #{1 << generic.LANE_BITS}"]
    shifted = f", lsr #{across_bits}" * (across_bits > 0)

    column = [
        f"ldr {word}, [{line}, {_WEIGHT}]"
        for word, line in zip(totals, (upper, lower), strict=True)
    ]
    column += [f"eor {word}, #0x80808080" for word in totals]
    for base, slope, rotation in zip(bases, slopes, ("", ", ror #8"), strict=True):
        column += [f"mov {slope}, {base}{shifted}", f"uxtb16 {base}, {totals[0]}{rotation}"]
        column += [f"mul {base}, {base}, {up}", f"uxtb16 {_WEIGHT}, {totals[1]}{rotation}"]
        column += [f"mla {base}, {_WEIGHT}, {down}, {base}", f"add {base}, #0x007F007F"]
        column += [f"sub {slope}, {slope}, {base}{shifted}"]

    output = [
        f"mla {t}, {s}, {_WEIGHT}, {b}" for t, s, b in zip(totals, slopes, bases, strict=True)
    ]
    for total in totals:
        output += [
            f"and {_WEIGHT}, {total}, #0x80008000",
            f"add {total}, {total}, {_WEIGHT}, lsr #15",
        ]
    output += [f"uxtb16 {_TOTAL}, {_TOTAL}, ror #8", f"and {totals[1]}, #0xFF00FF00"]
    output += [f"orrs {_TOTAL}, {totals[1]}", f"eor {_TOTAL}, #0x80808080"]
    output += _store_and_advance("str", channels)

    group = [f"ldrd {upper}, {lower}, {_STACK['upper']}"]
    registers = [
        (bases, "base", "of the even and the odd channels, times 256, plus 127"),
        (slopes, "slope", "likewise"),
        ((upper, lower), "line", "these channels in the two input lines"),
        ((up, down), "to_line", "their weights, out of 256"),
    ]
    note = "Halves round away from zero: a lane whose top bit says not negative gets 1 more."
    return _code(
        "swar_dsp",
        channels,
        _walk(channels, entries, opening, group, column, output),
        registers,
        note,
    )


@cache
def _wide(channels: int, entries: int) -> Code:
    bases, slopes, scale = ("r5", "r6", "r7", "r8"), ("r9", "r10", "r11", "r12"), "lr"
    opening = [f"ldr r4, {_STACK.argument(4)}", f"rsb r5, r4, #{1 << FRACTION_BITS}"]
    opening += ["pkhbt r4, r5, r4, lsl #16", f"str r4, {_STACK['weights']}"]
    opening += [f"mov {scale}, #{1 << 32 - 2 * FRACTION_BITS}"]

    upper, lower, far = slopes[:3]
    column = [f"ldr {upper}, {_STACK['upper']}", f"ldr {lower}, {_STACK['lower']}"]
    column += [f"ldr {_TOTAL}, {_STACK['weights']}"]
    column += [f"ldr {each}, [{each}, {_WEIGHT}]" for each in (upper, lower)]
    column += [
        f"pkhtb {far}, {lower}, {upper}, asr #16",
        f"pkhbt {upper}, {upper}, {lower}, lsl #16",
    ]
    for pair in (0, 2):
        column += [f"sxtb16 {slopes[pair + 1]}, {slopes[pair]}, ror #8"]
        column += [f"sxtb16 {slopes[pair]}, {slopes[pair]}"]
    for base, slope in zip(bases, slopes, strict=True):
        column += [f"smuad {_WEIGHT}, {slope}, {_TOTAL}"]
        column += [f"rsb {slope}, {_WEIGHT}, {base}, asr #{FRACTION_BITS}"]
        column += [f"lsl {base}, {_WEIGHT}, #{FRACTION_BITS}"]

    output: list[str] = []
    for index in reversed(range(_GROUP)):
        output += [f"mla {_TOTAL}, {slopes[index]}, {_WEIGHT}, {bases[index]}"]
        output += [
            f"add {_TOTAL}, {_TOTAL}, {_TOTAL}, asr #31",
            f"smmulr {_TOTAL}, {_TOTAL}, {scale}",
        ]
        output += (
            [f"strb {_TOTAL}, [{_OUT}, #{index}]"]
            if index
            else _store_and_advance("strb", channels)
        )

    registers = [(bases, "base", "of each channel"), (slopes, "slope", "likewise")]
    note = "SMMULR shifts and rounds halves up, so a negative number is first lowered by one."
    return _code(
        "dsp", channels, _walk(channels, entries, opening, [], column, output), registers, note
    )


def _store_and_advance(store: str, channels: int) -> list[str]:
    if channels < 256:
        return [f"{store} {_TOTAL}, [{_OUT}], #{channels}"]
    return [f"{store} {_TOTAL}, [{_OUT}]", *add_constant(_OUT, _OUT, channels)]


def _walk(
    channels: int,
    entries: int,
    opening: list[str],
    group: list[str],
    column: list[str],
    output: list[str],
) -> Lines:
    """`column` finds its offset in `_WEIGHT`. The last group may overlap its neighbour."""
    names = "output", "upper", "lower"
    yield from (f"str r{index}, {_STACK[name]}" for index, name in enumerate((*names, "columns")))
    yield from [*add_constant("r3", "r3", 2 * entries), f"str r3, {_STACK['end']}"]
    yield from [*set_constant("r3", channels - _GROUP), f"str r3, {_STACK['channels']}", *opening]
    yield from [
        "1:",
        f"ldr {_OUT}, {_STACK['output']}",
        f"ldr {_ENTRY}, {_STACK['columns']}",
        *group,
    ]
    yield from ["2:", f"ldrh {_WEIGHT}, [{_ENTRY}]", f"ldrh {_COUNT}, [{_ENTRY}, #2]", *column]
    yield from [f"adds {_ENTRY}, #4", f"cbz {_COUNT}, 4f", "3:", f"ldrh {_WEIGHT}, [{_ENTRY}], #2"]
    yield from [*output, f"subs {_COUNT}, #1", "bne 3b", "4:"]
    yield from [f"ldr {_WEIGHT}, {_STACK['end']}", f"cmp {_ENTRY}, {_WEIGHT}", "bne 2b"]
    yield from [f"ldr r2, {_STACK['channels']}", "cbz r2, 5f", f"subs r3, r2, #{_GROUP}", "it lt"]
    yield from ["movlt r3, #0", f"str r3, {_STACK['channels']}", "subs r2, r3"]
    for name in names:
        yield from [f"ldr r3, {_STACK[name]}", "add r3, r2", f"str r3, {_STACK[name]}"]
    yield from ["b 1b", "5:"]


def _code(suffix: str, channels: int, body: Lines, registers: RegisterMap, note: str) -> Code:
    return asm_function(
        f"resize_bilinear_s8_{_GROUP}c_{suffix}",
        RESIZE,
        f"Blends a line of pixels of {channels} int8, taking {_GROUP} channels along it at a time.",
        [
            (_OUT, "out", "the next outputs"),
            (_ENTRY, "entry", "input columns, each with a count and the weights of its outputs"),
            (_COUNT, "count", "the outputs that are left before the next column"),
            *registers,
        ],
        _STACK.around(body),
        note,
    )
