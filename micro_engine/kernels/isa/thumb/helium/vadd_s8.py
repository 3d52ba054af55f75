"""Int8 ADD, for any scales, four elements at a time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from micro_engine.kernels.isa.thumb.assembly import BINARY_REGISTERS, Stack
from micro_engine.kernels.isa.thumb.fallback import fallback, with_fallback
from micro_engine.kernels.layers import HEADROOM, Addition, Elementwise
from micro_engine.kernels.microkernel import BINARY, Microkernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if layer.is_quantized("add", "int8"):
        a_offset, b_offset, b_multiplier, (multiplier, shift) = Addition.of(layer)
        result = max(shift, 0), multiplier, min(shift, 0), layer.output.zero_point, *layer.bounds
        constants = np.array([b_offset, *b_multiplier, a_offset, *result], np.int32)
        yield Microkernel(_code(), 7 * layer.output.size, lambda: constants, clamps=True)


@cache
def _code() -> Code:
    constants = [f"r{number}" for number in range(3, 13)]
    b_offset, b_multiplier, b_shift, a_offset, left_shift, *rest = constants
    multiplier, shift, zero_point, low, high = rest

    def rescale(multiplier: str, shift: str, is_shifted: str) -> Lines:
        """VRSHL rounds halves up, so a negative number is first lowered by one."""
        yield f"vqrdmulh.s32 q0, q0, {multiplier}"
        yield "vshr.s32 q2, q0, #31"
        yield f"vmla.s32 q0, q2, {is_shifted}"
        yield f"vrshl.s32 q0, {shift}"

    def body() -> Lines:
        yield "mov lr, r3"
        yield f"ldm r12, {{{', '.join(constants)}}}"
        yield f"vmov.i32 q3, #{1 << HEADROOM}"
        yield f"vmov.i32 q4, #{1 << HEADROOM - 1}"
        for vector, bound, amount in (("q5", low, b_shift), ("q6", high, shift)):
            yield f"vdup.32 {vector}, {bound}"
            yield f"lsr {bound}, {amount}, #31"
        yield "wlstp.32 lr, lr, 2f"
        yield "1:"
        yield "vldrb.s32 q0, [r1], #4"
        yield f"vmlas.s32 q0, q3, {b_offset}"
        yield "vldrb.s32 q1, [r0], #4"
        yield from rescale(b_multiplier, b_shift, low)
        yield f"vmlas.s32 q1, q4, {a_offset}"
        yield "vadd.i32 q0, q0, q1"
        yield f"vshl.s32 q0, {left_shift}"
        yield from rescale(multiplier, shift, high)
        yield f"vadd.i32 q0, q0, {zero_point}"
        yield "vmax.s32 q0, q0, q5"
        yield "vmin.s32 q0, q0, q6"
        yield "vstrb.32 q0, [r2], #4"
        yield "letp lr, 1b"
        yield "2:"

    code = asm_function(
        "vadd_s8_x4_helium",
        BINARY,
        "Adds int8, in a tail-predicated loop. `a` has the larger scale.",
        [
            *BINARY_REGISTERS[:3],
            (constants[:4], "", "b's offset, multiplier and shift, and a's offset"),
            (constants[4:8], "", "the result's left shift, multiplier, right shift and zero point"),
            ((low, high), "", "its bounds; in the loop, whether each of the two shifts is not 0"),
            (("q3", "q4"), "", "the factors that shift b and a left"),
            (("q5", "q6"), "", "the bounds in each lane"),
        ],
        ["ldr r12, [sp]", *Stack().around(body(), saves_vectors=True)],
    )
    return with_fallback(code, "helium", fallback("helium", "fallback/vadd_s8"))
