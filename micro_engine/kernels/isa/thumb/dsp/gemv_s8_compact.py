"""GEMV by SMLAD with run-time bounds, four filters at a time: one function for all dense layers."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack
from micro_engine.kernels.isa.thumb.dsp.compact_requantize import NOTES, Constants, requantize
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Gemv
from micro_engine.kernels.packing import as_bytes
from micro_engine.kernels.prototypes.gemm import GEMV
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_FILTERS = 4
_HEADER = "filters", "zero_point", "mask", "multipliers", "shifts", "start", "end", "is_odd"

_LAYOUT = """
A step of the compact GEMV takes a word of input, and a word of weights for each filter of a block.
The last block has only the filters that are left. The first step takes one to four inputs, and the
rest of its word weighs nothing, so that the last step ends where the input does.

Its constants open with eight words: the filters, the output's zero point, a mask, the offsets of
the multipliers and of the shifts from the biases, those of the loop's start and end from the input,
and whether the steps are odd in number. The biases follow. A filter's number AND the mask is that
of its multiplier and its shift, so with a mask of 0 all filters share one.
"""


def is_aligned(layer: Gemm) -> bool:
    """It loads words of input, and stores single elements."""
    return layer.depth % 4 == 0


def microkernels(layer: Gemm) -> Iterator[Gemv]:
    """The input has to fill a word. A driver clamps only int8, so int16 has no activation."""
    is_plain_int16 = layer.dtypes == ("int8", "int8", "int16") and layer.activation == "none"
    if not layer.is_few_vectors or layer.depth < 4:
        return
    if not (layer.has_dtype("int8") or is_plain_int16):
        return
    quantization = layer.node.inputs[1].type.quantization
    scales = 1 if quantization and quantization.axis is None else layer.filters
    steps, blocks = -(-layer.depth // 4), -(-layer.filters // _FILTERS)
    yield Gemv(
        _code(layer.output.element_bytes),
        layer.pixels * (50 + blocks * (28.5 * steps + 35) + 25 * layer.filters),
        partial(_pack_weights, layer, steps),
        is_compact=True,
        layout="compact",
        pack_constants=partial(_pack_constants, layer, steps, scales),
        constant_bytes=4 * (len(_HEADER) + layer.filters) + 5 * scales,
    )


def _pack_weights(layer: Gemm, steps: int) -> Array:
    """Every step loads four words, so the last one may read a few that no filter has."""
    spare = 4 * steps - layer.depth
    words = np.insert(layer.requantization.filters, [4 - spare] * spare, 0, axis=1)
    blocks = np.split(words.reshape(-1, steps, 4), range(_FILTERS, layer.filters, _FILTERS))
    unused = np.zeros(4 * (-layer.filters % _FILTERS), np.int8)
    return np.concatenate([*(block.swapaxes(0, 1).ravel() for block in blocks), unused])


def _pack_constants(layer: Gemm, steps: int, scales: int) -> Array:
    """A last block loads four biases too, which the multipliers and the shifts leave room for."""
    requant, filters = layer.requantization, layer.filters
    bias, multiplier, right_shift = Constants.of(requant)
    header = [filters, requant.zero_point, -(scales > 1), 4 * filters, 4 * (filters + scales)]
    header += [layer.depth - 4 * (steps + steps % 2), layer.depth, steps % 2]
    words = as_bytes([np.concatenate([header, bias, multiplier[:scales]])])
    shifts = np.pad(right_shift[:scales], (0, max(4 * (-filters % _FILTERS) - 5 * scales, 0)))
    return np.hstack([words, as_bytes([shifts], "i1")]).ravel()


_INPUT, _WEIGHTS = REGISTERS[:2]
_SPARE, _STRIDE, _TOTALS = REGISTERS[2:9], REGISTERS[9], REGISTERS[10:]
_STACK = Stack(*_HEADER, "input", "output", "biases", "filter")
(_FILTER,) = named("filter", "r3")


@cache
def _code(output_bytes: int) -> Code:
    return asm_function(
        f"gemv_s{8 * output_bytes}_1x4_compact_dsp",
        GEMV,
        "All filters for one pixel of int8.",
        [
            (_INPUT, "input", "the inputs of the next two steps"),
            (_WEIGHTS, "weights", "the next step's weights"),
            (_SPARE, "tmp", "temporaries: x is input, w is weights"),
            (_STRIDE, "stride", "the filters of this block, each of which has a word in a step"),
            (_TOTALS, "acc", "the accumulators of four filters"),
        ],
        _STACK.around([*_read_header(), *_accumulate(), *_store(output_bytes)]),
        *NOTES,
        _LAYOUT,
    )


def _read_header() -> Lines:
    (constants,), (output,) = named("constants", "r2"), named("output", "r3")
    fields = {
        name: named(name, each)[0] for name, each in zip(_HEADER, REGISTERS[4:], strict=False)
    }
    yield f"ldm {constants}!, {{{', '.join(fields.values())}}}"
    yield from (f"add {fields[name]}, {constants}" for name in ("multipliers", "shifts"))
    yield from (f"add {fields[name]}, {_INPUT}" for name in ("start", "end"))
    fields |= {"input": _INPUT, "output": output, "biases": constants}
    yield from (f"str {register}, {_STACK[name]}" for name, register in fields.items())
    yield f"movs {_FILTER}, #0"


def _accumulate() -> Lines:
    (value,), words, (even, half) = named("x", _SPARE[0]), named("w", *_SPARE[1:5]), _SPARE[5:]
    (biases,), (is_odd,) = named("biases", "r4"), named("is_odd", "r5")
    (filters,), (end,) = named("filters", "r6"), named("end", _SPARE[0])
    yield note("For each block of filters:")
    yield "1:"
    yield f"ldr {value}, {_STACK['input']}"
    for name, to in (
        ("biases", biases),
        ("is_odd", is_odd),
        ("filters", filters),
        ("start", _INPUT),
    ):
        yield f"ldr {to}, {_STACK[name]}"
    yield f"ldr {value}, [{value}]"
    yield f"str {_FILTER}, {_STACK['filter']}"
    yield f"add {biases}, {biases}, {_FILTER}, lsl #2"
    yield f"sub {_STRIDE}, {filters}, {_FILTER}"
    yield from (f"cmp {_STRIDE}, #{_FILTERS}", "it gt", f"movgt {_STRIDE}, #{_FILTERS}")
    yield f"ldm {biases}, {{{', '.join(_TOTALS)}}}"
    yield note("The first step has its input, so the loop is entered after a load of that:")
    yield f"cmp {is_odd}, #0"
    yield "bne 4f"
    yield "b 3f"
    yield "2:"
    for step in range(2):
        yield f"ldr {value}, [{_INPUT}, #{4 * step}]"
        yield f"{3 + step}:"
        yield from (f"ldr {word}, [{_WEIGHTS}, #{4 * n}]" for n, word in enumerate(words))
        yield f"add {_WEIGHTS}, {_WEIGHTS}, {_STRIDE}, lsl #2"
        yield from (f"sxtb16 {even}, {value}", f"sxtb16 {value}, {value}, ror #8")
        for total, word in zip(_TOTALS, words, strict=True):
            yield from (f"sxtb16 {half}, {word}", f"sxtb16 {word}, {word}, ror #8")
            yield f"smlad {total}, {even}, {half}, {total}"
            yield f"smlad {total}, {value}, {word}, {total}"
    yield f"ldr {end}, {_STACK['end']}"
    yield f"adds {_INPUT}, #8"
    yield f"cmp {_INPUT}, {end}"
    yield "bne 2b"


def _store(output_bytes: int) -> Lines:
    names = "mask", "multipliers", "shifts", "output", "zero_point"
    held = [named(*each)[0] for each in zip(names, ("r4", "r5", "r6", "r7", "r8"), strict=True)]
    mask, multipliers, shifts, output, zero_point = held
    (scale,), (multiplier,) = named("scale", _INPUT), named("multiplier", "r2")
    (shift,), total = named("shift", _INPUT), _TOTALS[0]
    (filters,) = named("filters", "r2")
    yield f"ldr {_FILTER}, {_STACK['filter']}"
    yield from (f"ldr {to}, {_STACK[name]}" for name, to in zip(names, held, strict=True))
    yield note("Requantise and store the first filter, and then each other one in its place:")
    yield "5:"
    yield f"and {scale}, {_FILTER}, {mask}"
    yield f"ldr {multiplier}, [{multipliers}, {scale}, lsl #2]"
    yield f"ldrsb {shift}, [{shifts}, {scale}]"
    yield f"cmp {shift}, #0"
    yield "blt 7f"
    yield "6:"
    yield from requantize(total, multiplier, shift, zero_point, 8 * output_bytes)
    if output_bytes == 1:
        yield f"strb {total}, [{output}, {_FILTER}]"
    else:
        yield f"strh {total}, [{output}, {_FILTER}, lsl #1]"
    yield from (f"mov {to}, {following}" for to, following in pairwise(_TOTALS))
    yield f"adds {_FILTER}, #1"
    yield f"subs {_STRIDE}, #1"
    yield "bne 5b"
    yield f"ldr {filters}, {_STACK['filters']}"
    yield f"cmp {_FILTER}, {filters}"
    yield "bne 1b"
    yield "b 8f"
    yield "7:"
    yield f"rsbs {shift}, {shift}, #0"
    yield f"lsl {total}, {total}, {shift}"
    yield f"movs {shift}, #0"
    yield "b 6b"
    yield "8:"
