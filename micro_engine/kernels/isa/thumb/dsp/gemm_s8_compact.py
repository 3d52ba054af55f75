"""GEMM by SMLAD with run-time bounds, four pixels by two filters: one function for all layers.

With four pixels to a weight, reading the weights from flash costs too little to stage them.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.assembly import Stack
from micro_engine.kernels.isa.thumb.dsp.compact_requantize import NOTES, Constants, requantize
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.packing import as_bytes
from micro_engine.kernels.prototypes.interleaved import GEMM_TILE, INTERLEAVE, InterleavedGemm
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_PIXELS = 4
_STEP_BYTES = 4 * _PIXELS  # of the buffer: two int16 for each pixel
_HEADER_BYTES = 16
# The most weights of a filter, each of which takes 8 bytes of scratch. A layer that leaves most of
# its only tile empty is worth less of it.
_MOST_WEIGHTS, _MOST_WEIGHTS_FOR_FEW_PIXELS = 2304, 256

_LAYOUT = """
The compact GEMM's buffer has int16. A step's four words hold the same two inputs of each pixel.
Its packed weights open with four words: the filters, the bytes of an output pixel, the output's
zero point, and the pairs of steps. Then come all the shifts, and from the next word on each two
filters' biases, a word of weights for each step, and their multipliers.
"""


def is_aligned(layer: Gemm) -> bool:
    """It loads words of input only where pixels are whole words, and it stores bytes."""
    return True


def microkernels(layer: Gemm) -> Iterator[InterleavedGemm]:
    weights = layer.taps * layer.depth
    most = _MOST_WEIGHTS if layer.pixels > _PIXELS // 2 else _MOST_WEIGHTS_FOR_FEW_PIXELS
    if not layer.has_dtype("int8") or layer.groups > 1 or weights > most:
        return
    pairs, blocks, by_words = -(-weights // 4), -(-layer.filters // 2), layer.depth % 4 == 0
    yield InterleavedGemm(
        _code(),
        -(-layer.pixels // _PIXELS) * (70 + blocks * (38.5 * pairs + 120)),
        partial(_pack, layer, by_words),
        tile=_PIXELS,
        has_pitch=True,
        is_compact=True,
        packed_bytes=_HEADER_BYTES + -(-layer.filters // 4) * 4 + blocks * (16 + 8 * pairs),
        interleave=_interleave_words() if by_words else _interleave_bytes(),
        interleave_cycles=2.75 if by_words else 10,
        buffer_bytes=2 * pairs * _STEP_BYTES,
    )


def _pack(layer: Gemm, by_words: bool) -> Array:
    """Weights of zero fill the last pair of steps, whatever the buffer holds there."""
    requant, filters = layer.requantization, layer.filters
    constants, odd = Constants.of(requant), (0, filters % 2)
    weights = np.pad(requant.filters, (odd, (0, -requant.filters.shape[1] % 4)))
    fours = weights.reshape(len(weights), -1, 4)[:, :, SHUFFLE if by_words else slice(None)]
    # [block, filter, step, input] to words in which SXTB16 finds one filter's two weights.
    steps = fours.reshape(len(weights) // 2, 2, -1, 2).transpose(0, 2, 3, 1)
    bias, multiplier = (as_bytes(np.pad(each, odd).reshape(-1, 2)) for each in constants[:2])
    parts = (
        as_bytes([[filters, layer.output_pixel_bytes, requant.zero_point, fours.shape[1]]]),
        as_bytes([np.pad(constants.right_shift, (0, -filters % 4))], "i1"),
        np.hstack([bias, as_bytes(steps, "i1"), multiplier]),
    )
    return np.concatenate([part.ravel() for part in parts])


_INPUT, _WEIGHTS, _SPARE = "r0", "r1", ("r2", "r3", "r4", "r5")
_FIRST, _SECOND = ("r6", "r8", "r9", "r10"), ("r7", "r11", "r12", "lr")
_OUTPUTS = tuple(f"output_{pixel}" for pixel in range(_PIXELS))
_STACK = Stack("start", "end", "skipped", "zero_point", "shift", "shifts_end", *_OUTPUTS)


@cache
def _code() -> Code:
    return asm_function(
        "gemm_s8_4x2_compact_dsp",
        GEMM_TILE,
        "All filters for up to four pixels, from a buffer that interleaves their windows.",
        [
            (_INPUT, "input", "the next step of the buffer"),
            (_WEIGHTS, "weights", "the next word of the packed weights"),
            (_SPARE, "tmp", "temporaries: x is input, w is weights"),
            (_FIRST, "a", "a block's first filter: an accumulator for each pixel"),
            (_SECOND, "b", "the same for its second"),
        ],
        _STACK.around([*_read_header(), *_accumulate(), *_store()]),
        *NOTES,
        _LAYOUT,
    )


def _read_header() -> Lines:
    (output,), (count,) = named("output", "r2"), named("count", "r3")
    (filters,), (pitch,) = named("filters", "r4"), named("pitch", "r5")
    (zero_point,), (pairs,) = named("zero_point", "r6"), named("pairs", "r7")
    yield f"ldm {_WEIGHTS}!, {{{filters}, {pitch}, {zero_point}, {pairs}}}"
    yield f"str {zero_point}, {_STACK['zero_point']}"
    yield note("An output's address is that of its filter's shift, plus a distance for its pixel.")
    yield note("Pixels beyond `count` get the last one's, and are stored before it:")
    yield f"subs {output}, {output}, {_WEIGHTS}"
    for pixel, name in enumerate(_OUTPUTS):
        if pixel:
            yield from (f"cmp {count}, #{pixel}", "it gt", f"addgt {output}, {pitch}")
        yield f"str {output}, {_STACK[name]}"
    yield f"str {_WEIGHTS}, {_STACK['shift']}"
    yield f"add {_WEIGHTS}, {filters}"
    yield f"str {_WEIGHTS}, {_STACK['shifts_end']}"
    yield f"adds {_WEIGHTS}, #3"
    yield f"bic {_WEIGHTS}, {_WEIGHTS}, #3"
    yield f"add r2, {_INPUT}, {pairs}, lsl #5"
    yield f"str r2, {_STACK['end']}"
    yield note("The loop takes two pairs of steps. For an odd number it is entered half way:")
    yield f"and {pairs}, {pairs}, #1"
    yield f"str {pairs}, {_STACK['skipped']}"
    yield f"sub {_INPUT}, {_INPUT}, {pairs}, lsl #5"
    yield f"str {_INPUT}, {_STACK['start']}"


def _accumulate() -> Lines:
    inputs, (even, odd) = named("x", *_SPARE[:2]), named("w", *_SPARE[2:])
    (skipped,), (end,) = named("skipped", _SPARE[0]), named("end", _SPARE[0])
    yield note("For each two filters:")
    yield "1:"
    yield f"ldr {_INPUT}, {_STACK['start']}"
    yield f"ldr {skipped}, {_STACK['skipped']}"
    yield f"ldm {_WEIGHTS}!, {{{_FIRST[0]}, {_SECOND[0]}}}"
    yield from (f"mov {each}, {bias}" for bias, *rest in (_FIRST, _SECOND) for each in rest)
    yield f"sub {_WEIGHTS}, {_WEIGHTS}, {skipped}, lsl #3"
    yield f"cmp {skipped}, #0"
    yield "bne 3f"
    for step in range(4):
        yield from [f"{2 + step // 2}:"] * (step % 2 == 0)
        yield f"ldr {even}, [{_WEIGHTS}, #{4 * step}]"
        for first in (0, 2):
            pixels = list(enumerate(inputs, first))
            yield from (f"ldr {x}, [{_INPUT}, #{_STEP_BYTES * step + 4 * n}]" for n, x in pixels)
            if not first:
                yield from (f"sxtb16 {odd}, {even}, ror #8", f"sxtb16 {even}, {even}")
            for totals, word in ((_SECOND, odd), (_FIRST, even)):
                yield from (f"smlad {totals[n]}, {x}, {word}, {totals[n]}" for n, x in pixels)
    yield f"ldr {end}, {_STACK['end']}"
    yield f"adds {_WEIGHTS}, #16"
    yield f"adds {_INPUT}, #{4 * _STEP_BYTES}"
    yield f"cmp {_INPUT}, {end}"
    yield "bne 2b"


def _store() -> Lines:
    (at,), (multiplier,) = named("shift_at", _INPUT), named("multiplier", "r2")
    (shift,), (zero_point,) = named("shift", "r3"), named("zero_point", "r4")
    distances, (end,) = named("distance", *_SPARE), named("end", "r2")
    yield f"ldr {at}, {_STACK['shift']}"
    yield note("Requantise and store the first filter, and then the second in its place:")
    yield "4:"
    yield f"ldr {zero_point}, {_STACK['zero_point']}"
    yield f"ldrsb {shift}, [{at}]"
    yield f"ldr {multiplier}, [{_WEIGHTS}], #4"
    yield f"cmp {shift}, #0"
    yield "blt 6f"
    yield "5:"
    for total in _FIRST:
        yield from requantize(total, multiplier, shift, zero_point)
    yield from (f"ldr {to}, {_STACK[name]}" for to, name in zip(distances, _OUTPUTS, strict=True))
    stores = [f"strb {a}, [{at}, {to}]" for a, to in zip(_FIRST, distances, strict=True)]
    yield from reversed(stores)
    yield f"ldr {end}, {_STACK['shifts_end']}"
    yield f"adds {at}, #1"
    yield f"cmp {at}, {end}"
    yield "beq 7f"
    yield from (f"mov {a}, {b}" for a, b in zip(_FIRST, _SECOND, strict=True))
    yield note("The shifts start on a word, so a second filter's has an odd address:")
    yield f"lsls r2, {at}, #31"
    yield "bne 4b"
    yield f"str {at}, {_STACK['shift']}"
    yield "b 1b"
    yield "6:"
    yield f"rsbs {shift}, {shift}, #0"
    yield from (f"lsl {total}, {total}, {shift}" for total in _FIRST)
    yield f"movs {shift}, #0"
    yield "b 5b"
    yield "7:"


_INTERLEAVING = [
    ("r0", "buffer", "where this pixel's next input goes"),
    ("r1", "input", "the next input"),
    ("r2", "count", "the inputs that are left"),
    ("r3", "moves", "how far `input` moves in each turn"),
]


@cache
def _interleave_words() -> Code:
    lines = [
        "push {r4, lr}",
        "1:",
        "ldr r4, [r1]",
        "add r1, r1, r3, lsl #2",
        "sxtb16 lr, r4, ror #8",
        "sxtb16 r4, r4",
        f"str lr, [r0, #{_STEP_BYTES}]",
        f"str r4, [r0], #{2 * _STEP_BYTES}",
        "subs r2, #4",
        "bne 1b",
        "pop {r4, pc}",
    ]
    comment = "Widens inputs to two steps at a time, in the order 0 2 1 3. It takes only fours."
    return asm_function("interleave_s8_x4_dsp", INTERLEAVE, comment, _INTERLEAVING, lines)


@cache
def _interleave_bytes() -> Code:
    lines = [
        "1:",
        "ldrsb r12, [r1]",
        "add r1, r3",
        "strh r12, [r0], #2",
        note("After a step's second input, pass over the words of the other pixels:"),
        "tst r0, #2",
        "it eq",
        f"addeq r0, r0, #{_STEP_BYTES - 4}",
        "subs r2, #1",
        "bne 1b",
        "bx lr",
    ]
    comment = "Widens inputs one at a time, in their own order."
    return asm_function("interleave_s8_x1_dsp", INTERLEAVE, comment, _INTERLEAVING, lines)
