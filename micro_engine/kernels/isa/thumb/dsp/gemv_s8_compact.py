"""GEMV by SMLAD with run-time bounds, two filters at a time, on the weights as a model has them."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.assembly import Stack
from micro_engine.kernels.isa.thumb.dsp.compact_requantize import NOTES, Constants, requantize
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Gemv
from micro_engine.kernels.packing import as_bytes
from micro_engine.kernels.prototypes.gemm import GEMV
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_HEADER = "depth", "filters", "zero_point", "mask", "multipliers", "shifts"
_HEADER_BYTES = 4 * len(_HEADER)

_LAYOUT = """
The compact GEMV's weights are one filter after another. Its constants open with six words: the
inputs, the filters, the output's zero point, a mask, and the offsets of the multipliers and of the
shifts. The biases follow. A filter's number AND the mask is that of its multiplier and its shift,
so with a mask of 0 all filters share one.
"""


def is_aligned(layer: Gemm) -> bool:
    """Each filter and each pixel of input has to start on a word."""
    return layer.depth % 4 == 0


def microkernels(layer: Gemm) -> Iterator[Gemv]:
    """An int16 output has to have no activation, since a driver clamps only int8."""
    is_plain_int16 = layer.dtypes == ("int8", "int8", "int16") and layer.activation == "none"
    if not layer.is_few_vectors or not (layer.has_dtype("int8") or is_plain_int16):
        return
    quantization = layer.node.inputs[1].type.quantization
    scales = 1 if quantization and quantization.axis is None else layer.filters
    turns, singles = divmod(layer.depth, 8)
    yield Gemv(
        _code(layer.output.element_bytes),
        layer.pixels * -(-layer.filters // 2) * (34 * turns + 13 * singles + 115),
        lambda: layer.requantization.filters.astype(np.int8),
        is_compact=True,
        layout="as they are",
        pack_constants=partial(_pack_constants, layer, scales),
        constant_bytes=_HEADER_BYTES + 4 * layer.filters + 5 * scales,
    )


def _pack_constants(layer: Gemm, scales: int) -> Array:
    requant = layer.requantization
    bias, multiplier, right_shift = Constants.of(requant)
    multipliers_at = _HEADER_BYTES + 4 * layer.filters
    header = [layer.depth, layer.filters, requant.zero_point, -(scales > 1), multipliers_at]
    words = np.concatenate([header, [multipliers_at + 4 * scales], bias, multiplier[:scales]])
    return np.hstack([as_bytes([words]), as_bytes([right_shift[:scales]], "i1")]).ravel()


_INPUT, _ROWS, _TOTALS, _END = "r0", ("r1", "r2"), ("r11", "r12"), "lr"
_SPARE = tuple(f"r{number}" for number in range(3, 11))
_STACK = Stack("input", "constants", "output", "filter")
(_FILTER,), (_CONSTANTS,) = named("filter", "r3"), named("constants", "r4")


def _field(name: str) -> str:
    return f"[{_CONSTANTS}, #{4 * _HEADER.index(name)}] /* {name} */"


@cache
def _code(output_bytes: int) -> Code:
    return asm_function(
        f"gemv_s{8 * output_bytes}_1x2_compact_dsp",
        GEMV,
        "All filters for one pixel of int8.",
        [
            (_INPUT, "input", "the next input"),
            (_ROWS, "row", "the next weights of two filters"),
            (_SPARE, "tmp", "temporaries: x is input, w is weights"),
            (_TOTALS, "acc", "the accumulators of two filters"),
            (_END, "end", "of the inputs that are taken eight at a time"),
        ],
        _STACK.around([*_accumulate(), *_store(output_bytes)]),
        *NOTES,
        _LAYOUT,
    )


def _accumulate() -> Lines:
    (depth,), (filters,) = named("depth", "r5"), named("filters", "r6")
    inputs, words, (even, half) = named("x", *_SPARE[:2]), named("w", *_SPARE[2:6]), _SPARE[6:]
    yield f"str {_INPUT}, {_STACK['input']}"
    yield f"str {_FILTER}, {_STACK['output']}"
    yield f"mov {_CONSTANTS}, {_ROWS[1]}"
    yield f"str {_CONSTANTS}, {_STACK['constants']}"
    yield f"movs {_FILTER}, #0"
    yield note("For each two filters. An odd last one is taken twice:")
    yield "1:"
    yield f"ldr {depth}, {_field('depth')}"
    yield f"ldr {filters}, {_field('filters')}"
    yield f"ldr {_INPUT}, {_STACK['input']}"
    yield f"str {_FILTER}, {_STACK['filter']}"
    yield f"adds {_FILTER}, #1"
    yield f"mov {_ROWS[1]}, {_ROWS[0]}"
    yield from (f"cmp {_FILTER}, {filters}", "it lt", f"addlt {_ROWS[1]}, {depth}")
    yield from (f"mov {total}, #0" for total in _TOTALS)
    yield f"bics {depth}, {depth}, #7"
    yield "beq 3f"
    yield f"add {_END}, {_INPUT}, {depth}"
    yield "2:"
    loads = zip((_INPUT, *_ROWS), (inputs, words[:2], words[2:]), strict=True)
    yield from (f"ldr {to[n]}, [{pointer}, #{4 * n}]" for pointer, to in loads for n in (0, 1))
    for number, value in enumerate(inputs):
        for rotation in ("", ", ror #8"):
            yield f"sxtb16 {even}, {value}{rotation}"
            for total, word in zip(_TOTALS, words[number::2], strict=True):
                yield f"sxtb16 {half}, {word}{rotation}"
                yield f"smlad {total}, {even}, {half}, {total}"
    yield from (f"adds {pointer}, #8" for pointer in (_INPUT, *_ROWS))
    yield f"cmp {_INPUT}, {_END}"
    yield "bne 2b"
    yield note("The inputs that are left, one at a time:")
    yield "3:"
    yield f"ldr {_CONSTANTS}, {_STACK['constants']}"
    yield f"ldr {depth}, {_field('depth')}"
    yield f"ands {depth}, {depth}, #7"
    yield "beq 5f"
    yield "4:"
    yield f"ldrsb {inputs[0]}, [{_INPUT}], #1"
    for total, row in zip(_TOTALS, _ROWS, strict=True):
        yield f"ldrsb {half}, [{row}], #1"
        yield f"mla {total}, {inputs[0]}, {half}, {total}"
    yield f"subs {depth}, #1"
    yield "bne 4b"
    yield "5:"
    yield f"mov {_ROWS[0]}, {_ROWS[1]}"


def _store(output_bytes: int) -> Lines:
    (scale,), (multiplier,) = named("scale", "r5"), named("multiplier", "r6")
    (shift,), (right,), (word,) = named("shift", "r7"), named("right", "r5"), named("word", _INPUT)
    total = _TOTALS[0]
    yield f"ldr {_FILTER}, {_STACK['filter']}"
    yield note("Requantise and store the first filter, and then the second in its place:")
    yield "6:"
    yield f"add {word}, {_CONSTANTS}, {_FILTER}, lsl #2"
    yield f"ldr {scale}, {_field('mask')}"
    yield f"ldr {multiplier}, {_field('multipliers')}"
    yield f"ldr {shift}, {_field('shifts')}"
    yield f"ldr {word}, [{word}, #{_HEADER_BYTES}] /* bias */"
    yield f"ands {scale}, {_FILTER}"
    yield from (f"add {each}, {_CONSTANTS}" for each in (multiplier, shift))
    yield f"add {total}, {word}"
    yield f"ldr {multiplier}, [{multiplier}, {scale}, lsl #2]"
    yield f"ldrsb {shift}, [{shift}, {scale}]"
    yield f"ldr {word}, {_field('zero_point')}"
    yield f"usat {right}, #5, {shift}"
    yield f"subs {shift}, {right}, {shift}"
    yield f"lsl {total}, {total}, {shift}"
    yield from requantize(total, multiplier, right, word, 8 * output_bytes)
    yield f"ldr {word}, {_STACK['output']}"
    if output_bytes == 1:
        yield f"strb {total}, [{word}, {_FILTER}]"
    else:
        yield f"strh {total}, [{word}, {_FILTER}, lsl #1]"
    yield f"ldr {word}, {_field('filters')}"
    yield f"adds {_FILTER}, #1"
    yield f"cmp {_FILTER}, {word}"
    yield "beq 7f"
    yield f"mov {total}, {_TOTALS[1]}"
    yield f"lsls {word}, {_FILTER}, #31"
    yield "bne 6b"
    yield "b 1b"
    yield "7:"
