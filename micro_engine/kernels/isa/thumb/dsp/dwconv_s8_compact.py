"""Int8 depthwise convolution with run-time bounds: one function for all windows and channels."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack
from micro_engine.kernels.isa.thumb.dsp.compact_requantize import (
    FILTER_BYTES,
    NOTES,
    Constants,
    requantize,
)
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.kernels.prototypes.window import WINDOW, CompactWindow
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_HEADER_BYTES = 20

_LAYOUT = """
The compact depthwise weights open with five words: their size, the output's zero point, the first
channel of the last block, the bytes from one pixel's window to the next, and the taps. Then each
four channels have their biases, a word for an odd tap, two words for each pair of taps, their
multipliers and a word of shifts. The last block steps back, if four does not divide the channels.
"""


def microkernels(layer: Window) -> Iterator[CompactWindow]:
    """The loop over pairs of taps runs at least once, and a block is four whole channels."""
    if layer.function != "dwconv" or not layer.has_dtype("int8"):
        return
    if layer.taps < 2 or layer.channels < 4:
        return
    blocks, (pairs, odd) = -(-layer.channels // 4), divmod(layer.taps, 2)
    size = _HEADER_BYTES + 4 * blocks * (FILTER_BYTES + layer.taps)
    yield CompactWindow(
        _code(),
        layer.pixels * (25 + blocks * (58 + 27 * pairs + 12 * odd)),
        partial(_pack, layer),
        staging=staging.copying(size),
        is_compact=True,
        packed_bytes=size,
    )


def _pack(layer: Window) -> Array:
    requant, blocks, odd = layer.requantization, block_filters(layer.channels, 4), layer.taps % 2
    constants, weights = Constants.of(requant), requant.filters[blocks]
    # [block, half, channel, pair, tap] to the order in which PKHBT leaves the inputs.
    pairs = weights[:, :, odd:].reshape(len(blocks), 2, 2, -1, 2).transpose(0, 3, 1, 4, 2)
    return pack_blocks(
        [requant.zero_point, layer.channels - 4, layer.stride_bytes, layer.taps],
        as_bytes(constants.bias[blocks]),
        as_bytes(np.hstack([weights[:, :, 0]] * odd + [pairs.reshape(len(blocks), -1)]), "i1"),
        as_bytes(constants.multiplier[blocks]),
        as_bytes(constants.right_shift[blocks], "i1"),
    )


_TAP, _WEIGHTS, _AT = REGISTERS[:3]
_SPARE, _TAPS_END, _TOTALS = REGISTERS[3:9], REGISTERS[9], REGISTERS[10:]
_STACK = Stack("taps", "weights", "count", "zero_point", "span", "stride", "last", "distance")


@cache
def _code() -> Code:
    return asm_function(
        "dwconv_s8_4c_compact_dsp",
        WINDOW,
        "`count` pixels, four channels at a time. PKHBT and PKHTB put each channel's inputs from "
        "two taps together for SMLAD.",
        [
            (_TAP, "tap", "the next pointer of the indirection buffer"),
            (_WEIGHTS, "weights", "the next word of the packed weights"),
            (_AT, "offset", "of this pixel and block, from each pointer"),
            (_SPARE, "tmp", "temporaries: x is input, w is weights"),
            (_TAPS_END, "taps_end", "the end of the indirection buffer"),
            (_TOTALS, "acc", "the accumulators of four channels"),
        ],
        _STACK.around([*_read_header(), *_accumulate(), *_store()]),
        *NOTES,
        _LAYOUT,
    )


def _read_header() -> Lines:
    (output,), (count,) = named("output", "r2"), named("count", "r3")
    names = "zero_point", "span", "stride", "taps"
    header = [named(name, each)[0] for name, each in zip(names, _SPARE[1:], strict=False)]
    yield f"str {_TAP}, {_STACK['taps']}"
    yield f"str {count}, {_STACK['count']}"
    yield note("An output's address is `offset` plus a distance, which changes with each pixel:")
    yield f"str {output}, {_STACK['distance']}"
    yield f"adds {_WEIGHTS}, #4"
    yield f"ldm {_WEIGHTS}!, {{{', '.join(header)}}}"
    yield from (
        f"str {each}, {_STACK[name]}" for name, each in zip(names[:3], header, strict=False)
    )
    yield f"str {header[1]}, {_STACK['last']}"
    yield f"str {_WEIGHTS}, {_STACK['weights']}"
    yield f"add {_TAPS_END}, {_TAP}, {header[3]}, lsl #2"
    yield f"movs {_AT}, #0"


def _accumulate() -> Lines:
    (first, second), (low, high) = named("x", *_SPARE[:2]), named("w", *_SPARE[2:4])
    both, weights = _SPARE[4:]
    yield note("For each pixel, and each block of channels:")
    yield "1:"
    yield f"ldr {_TAP}, {_STACK['taps']}"
    yield f"ldm {_WEIGHTS}!, {{{', '.join(_TOTALS)}}}"
    yield note("An odd tap goes first, by itself:")
    yield f"sub {both}, {_TAPS_END}, {_TAP}"
    yield f"lsls {both}, {both}, #29"
    yield "bpl 2f"
    yield f"ldr {first}, [{_TAP}], #4"
    yield f"ldr {low}, [{_WEIGHTS}], #4"
    yield f"ldr {first}, [{first}, {_AT}]"
    for rotation, totals in (("", _TOTALS[0::2]), (", ror #8", _TOTALS[1::2])):
        yield f"sxtb16 {second}, {first}{rotation}"
        yield f"sxtb16 {high}, {low}{rotation}"
        for halves, total in zip(("bb", "tt"), totals, strict=True):
            yield f"smla{halves} {total}, {second}, {high}, {total}"
    yield "2:"
    yield f"ldm {_TAP}!, {{{first}, {second}}}"
    yield f"ldm {_WEIGHTS}!, {{{low}, {high}}}"
    yield f"ldr {first}, [{first}, {_AT}]"
    yield f"ldr {second}, [{second}, {_AT}]"
    yield f"pkhbt {both}, {first}, {second}, lsl #16"
    yield f"pkhtb {second}, {second}, {first}, asr #16"
    for values, word, totals in ((both, low, _TOTALS[:2]), (second, high, _TOTALS[2:])):
        for rotation, total in zip(("", ", ror #8"), totals, strict=True):
            yield f"sxtb16 {first}, {values}{rotation}"
            yield f"sxtb16 {weights}, {word}{rotation}"
            yield f"smlad {total}, {first}, {weights}, {total}"
    yield f"cmp {_TAP}, {_TAPS_END}"
    yield "bne 2b"


def _store() -> Lines:
    multipliers, (shifts,) = named("multiplier", *_SPARE[:4]), named("shifts", _SPARE[4])
    (zero_point,), (zero,) = named("zero_point", _TAP), named("zero", _TAP)
    (lefts,), (output,) = named("left_shifts", _SPARE[5]), named("output", _TAP)
    names = "distance", "last", "span", "stride"
    distance, last, span, stride = (named(*each)[0] for each in zip(names, _SPARE, strict=False))
    yield note("Requantise and store:")
    yield f"ldm {_WEIGHTS}!, {{{', '.join(multipliers)}, {shifts}}}"
    yield f"tst {shifts}, #0x80808080"
    yield "bne 4f"
    yield "3:"
    yield f"ldr {zero_point}, {_STACK['zero_point']}"
    for number, (total, multiplier) in enumerate(zip(_TOTALS, multipliers, strict=True)):
        yield from [f"lsrs {shifts}, {shifts}, #8"] * (number > 0)
        yield from requantize(total, multiplier, shifts, zero_point)
    yield f"ldr {distance}, {_STACK['distance']}"
    yield f"ldr {last}, {_STACK['last']}"
    yield f"adds {output}, {distance}, {_AT}"
    yield f"cmp {_AT}, {last}"
    yield from (f"strb {total}, [{output}, #{number}]" for number, total in enumerate(_TOTALS))
    yield "beq 5f"
    yield note("The next block starts four channels on, but no later than the last:")
    yield f"adds {_AT}, #4"
    yield f"cmp {_AT}, {last}"
    yield "ble 1b"
    yield f"mov {_AT}, {last}"
    yield "b 1b"
    yield note("Shift left by each negative byte, and make that byte 0:")
    yield "4:"
    yield f"movs {zero}, #0"
    yield f"ssub8 {lefts}, {zero}, {shifts}"
    yield f"sel {lefts}, {lefts}, {zero}"
    yield f"sadd8 {shifts}, {shifts}, {lefts}"
    for number, total in enumerate(_TOTALS):
        yield from [f"lsr {lefts}, {lefts}, #8"] * (number > 0)
        yield f"lsl {total}, {total}, {lefts}"
    yield "b 3b"
    yield note("The next pixel's output follows this one's, and its window is `stride` on:")
    yield "5:"
    yield f"ldr {span}, {_STACK['span']}"
    yield f"ldr {stride}, {_STACK['stride']}"
    yield f"ldr {_WEIGHTS}, {_STACK['weights']}"
    yield f"add {last}, {stride}"
    yield f"subs {_AT}, {last}, {span}"
    yield f"adds {output}, #4"
    yield f"subs {distance}, {output}, {_AT}"
    yield f"str {last}, {_STACK['last']}"
    yield f"str {distance}, {_STACK['distance']}"
    yield from _STACK.count_down("count", _SPARE[0], 1)
