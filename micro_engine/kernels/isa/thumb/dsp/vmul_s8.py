"""Int8 MUL: the product of two inputs less their zero points, requantised as in TFLite Micro."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.kernels.isa.thumb.dsp.binary_loop import (
    HELD,
    SPARE,
    VALUE,
    Loop,
    binary_function,
)
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rounding_pair
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.ops.fixed_point import Multiplier
from micro_engine.program import Code

_NOTE = """
In a MUL with a constant shift, `b` is doubled, so SMMLAR gives TFLite Micro's first rounding. Its
addend holds the zero point and the half for the second, less 1 if the product is negative.
"""
_OFFSETS = [("a_offset", "takes out a's zero point, in both halves"), ("b_offset", "likewise")]
_SHIFTS = range(1, 23)  # to the right; with these, the shifted zero point fits an int32


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if not layer.is_quantized("int8", "mul"):
        return
    (a, b), output, loop = (t.type for t in layer.operands), layer.output, Loop.of(layer)
    multiplier = Multiplier.of(a.scale * b.scale / output.scale)
    offsets = [(-each.zero_point & 0xFFFF) * 0x10001 for each in (a, b)]
    if (shift := -multiplier.shift) in _SHIFTS:
        addend = 2 * output.zero_point + 1 << shift - 1
        words = [*offsets, multiplier.mantissa, addend]
        yield loop.microkernel(layer, _shifted(shift, loop), words, 8)
    mantissa, shifts = rounding_pair(*multiplier)
    packed = np.array([*offsets, mantissa, shifts | (output.zero_point & 0xFF) << 24])
    yield Microkernel(_any_scale(), 14.5 * output.size, partial(packed.astype, np.int32))


def _centre(operand: int, to: str, word: str, is_odd: bool) -> Lines:
    yield f"sxtab16 {to}, {HELD[operand]}, {word}" + (", ror #8" if is_odd else "")


@cache
def _shifted(shift: int, loop: Loop) -> Code:
    multiplier, addend = HELD[2:]
    constants = [*_OFFSETS, ("multiplier", "in Q31"), ("addend", "the zero point and a half")]

    def spread(operand: int, to: str, word: str, is_odd: bool) -> Lines:
        yield from _centre(operand, to, word, is_odd)
        yield from [f"sadd16 {to}, {to}, {to}"] * operand

    def element(a: str, b: str, half: str) -> Lines:
        yield f"smul{half}{half} {VALUE}, {a}, {b}"
        yield f"add {SPARE}, {addend}, {VALUE}, asr #31"
        yield f"smmlar {VALUE}, {VALUE}, {multiplier}, {SPARE}"
        yield f"ssat {VALUE}, #8, {VALUE}, asr #{shift}"

    comment = "Multiplies int8."
    return binary_function("vmul_s8", comment, constants, spread, element, loop, _NOTE)


@cache
def _any_scale() -> Code:
    pair, epilogue = HELD[2:], TwoRoundings(any_scale=True)
    constants = [
        *_OFFSETS,
        ("multiplier", "with `shifts`, takes the product to the output's scale"),
        ("shifts", "to the right in byte 0 and to the left in byte 2; byte 3 is the zero point"),
    ]

    def element(a: str, b: str, half: str) -> Lines:
        yield f"smul{half}{half} {VALUE}, {a}, {b}"
        yield from epilogue.lines(VALUE, pair, f"{pair[1]}, asr #24", scaled=0)

    comment = "Multiplies int8, at any scales."
    return binary_function(
        "vmul_s8", comment, constants, _centre, element, Loop(4, False), epilogue.note
    )
