"""Dequantises on the scalar FPU."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.assembly import count_off
from micro_engine.kernels.isa.thumb.dsp.element_loop import LOADS
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines

_UNROLLED = 8
_INPUTS = B, "r4", "r5", "lr"
_SCALE, _ZERO_POINT = "s14", "s15"


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if layer.function != "dequantize" or layer.input.dtype not in LOADS:
        return
    formula, load, size = Formula.of(layer), LOADS[layer.input.dtype], layer.input.element_bytes

    def elements(count: int) -> Lines:
        values = [f"s{number}" for number in range(count)]
        for first in range(0, count, len(_INPUTS)):
            places = list(zip(_INPUTS, range(first, count), strict=False))
            yield from (f"{load} {x}, [{A}, #{at * size}]" for x, at in places)
            yield from (f"vmov {values[at]}, {x}" for x, at in places)
        yield from (f"vcvt.f32.s32 {x}, {x}" for x in values)
        yield from (f"vsub.f32 {x}, {x}, {_ZERO_POINT}" for x in values)
        yield from (f"vmul.f32 {x}, {x}, {_SCALE}" for x in values)
        yield from (f"adds {A}, #{count * size}", f"vstm {OUTPUT}!, {{{', '.join(values)}}}")

    body = [f"vldm {CONSTANTS}, {{{_SCALE}, {_ZERO_POINT}}}"]
    body += [line for count in (_UNROLLED, 1) for line in count_off(COUNT, count, elements(count))]
    registers = [
        (_INPUTS, "value", "inputs"),
        (_SCALE, "scale", "the input's"),
        (_ZERO_POINT, "zero_point", "likewise, as a float"),
    ]
    code = elementwise_function(
        f"{formula.title}_x{_UNROLLED}_vfp", "Dequantises.", registers, body
    )
    yield Microkernel(or_formula(code, "vfp", formula), 7 * layer.output.size, formula.pack)
