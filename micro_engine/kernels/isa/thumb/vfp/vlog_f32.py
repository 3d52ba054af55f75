"""The natural logarithm of floats.

x = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1, and ln(1 + f) is a polynomial. A
subnormal x is 2^-149 times its bits, so those are converted to a float, and its exponent lowered.
"""

import math
from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, set_constant
from micro_engine.kernels.isa.thumb.elementwise import (
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.isa.thumb.vfp.unit import Unit, float_bits
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines, note
from micro_engine.program import Code

# The coefficients of f^9 down to f^2; that of f is 1. A minimax fit, whose relative error is 2^-24.
_TERMS = (
    *(0.0873483643, -0.143075183, 0.149179742, -0.165705085),
    *(0.199620724, -0.250017554, 0.333339512, -0.499999911),
)
_ROOT_HALF, _LEAST_NORMAL, _INFINITY = float_bits(math.sqrt(0.5)), 1 << 23, float_bits(math.inf)
_SUBNORMAL_EXPONENT = 149 << 23
_COMMENT = "The natural logarithm of each element."
_GROUP = 4  # elements that the FPU takes together


def microkernels(layer: Unary, unit: Unit) -> Iterator[Microkernel]:
    if layer.function == "log" and layer.has_dtype("float32"):
        formula = Formula.of(layer)
        code, cycles = (_vectors(), 10) if unit.lanes > 1 else (_scalars(unit), 33)
        code = or_formula(code, unit.name, formula)
        yield Microkernel(code, 40 + cycles * layer.output.size, formula.pack, clamps=True)


@cache
def _scalars(unit: Unit) -> Code:
    words, (root_half, whole) = REGISTERS[4:8], (B, "r12")
    ys, fs, ns = (unit.registers[first : first + _GROUP] for first in range(0, 3 * _GROUP, _GROUP))
    numbers = (*_TERMS, 1, math.log(2))
    *terms, one, ln_2 = held = unit.registers[3 * _GROUP :][: len(numbers)]

    def unless_normal(word: str, label: str) -> Lines:
        yield from (f"sub {whole}, {word}, #{_LEAST_NORMAL:#x}", f"cmp {whole}, #0x7f000000")
        yield f"bhs {label}"

    def arithmetic(y: str, f: str, n: str) -> Lines:
        yield from (f"vsub.f32 {f}, {f}, {one}", f"vcvt.f32.s32 {n}, {n}")
        yield from (f"vmul.f32 {y}, {f}, {terms[0]}", f"vmul.f32 {n}, {n}, {ln_2}")
        for term in (*terms[1:], one):
            yield from (f"vadd.f32 {y}, {y}, {term}", f"vmul.f32 {y}, {y}, {f}")
        yield f"vadd.f32 {y}, {y}, {n}"

    def logarithms(count: int) -> Lines:
        for word, f, n in zip(words[:count], fs, ns, strict=False):
            yield from (f"sub {whole}, {word}, {root_half}", f"asr {whole}, {whole}, #23")
            yield from (f"sub {word}, {word}, {whole}, lsl #23", f"vmov {n}, {whole}")
            yield f"vmov {f}, {word}"
        for together in zip(*map(arithmetic, ys[:count], fs, ns), strict=True):
            yield from together
        yield from unit.store(ys[:count], OUTPUT)

    def body() -> Lines:
        word = words[0]
        for register, number in zip(held, numbers, strict=True):
            yield from unit.splat(register, number)
        yield from (*set_constant(root_half, _ROOT_HALF), "b 6f")
        yield note("Four at a time, while all are positive and normal:")
        yield from ("1:", f"ldm {A}, {{{', '.join(words)}}}")
        yield from (line for each in words for line in unless_normal(each, "2f"))
        yield from (*logarithms(_GROUP), f"adds {A}, #{4 * _GROUP}", f"subs {COUNT}, #{_GROUP}")
        yield from ("6:", f"cmp {COUNT}, #{_GROUP}", "bhs 1b", f"cmp {COUNT}, #0", "beq 7f")
        yield note("Else one:")
        yield from ("2:", f"ldr {word}, [{A}], #4", f"subs {COUNT}, #1", *unless_normal(word, "4f"))
        yield from ("3:", *logarithms(1), "b 6b")
        yield from ("4:", f"sub {whole}, {word}, #1", f"cmp {whole}, #{_LEAST_NORMAL:#x}", "bhs 5f")
        yield from (f"vmov s0, {word}", "vcvt.f32.s32 s0, s0", f"vmov {word}, s0")
        yield from (f"sub {word}, {word}, #{_SUBNORMAL_EXPONENT:#x}", "b 3b")
        yield note("Infinity stays, a zero gives minus infinity, and the rest NaN:")
        yield from ("5:", f"lsls {whole}, {word}, #1", "ite eq")
        yield from (f"subeq {whole}, {whole}, #{_LEAST_NORMAL:#x}", f"mvnne {whole}, #0x80000000")
        yield f"cmp {word}, #{_INFINITY:#x}"
        yield from ("it eq", f"moveq {whole}, {word}", f"str {whole}, [{OUTPUT}], #4", "b 6b", "7:")

    registers = [
        (root_half, "root_half", "the bits of sqrt(1/2)"),
        (words, "bits", "of x, and then of 1 + f"),
        (ys, "y", "the polynomial, and then the result"),
        (fs, "f", "1 + f, and then f"),
        (ns, "n", "n, and then n ln 2"),
        (held, "constant", "the polynomial's coefficients, and ln 2"),
    ]
    return elementwise_function(f"vlog_f32_x{_GROUP}_{unit.name}", _COMMENT, registers, body())


@cache
def _vectors() -> Code:
    x, f, n, y, least, lowering, infinity, lowest = (f"q{number}" for number in range(8))
    *terms, one = held = REGISTERS[4:13]
    root_half, ln_2 = COUNT, B  # the count is in lr by then

    def body() -> Lines:
        splats = _LEAST_NORMAL, _SUBNORMAL_EXPONENT, _INFINITY, float_bits(-math.inf)
        for vector, bits in zip((least, lowering, infinity, lowest), splats, strict=True):
            yield from (*set_constant(B, bits), f"vdup.32 {vector}, {B}")
        yield from (f"mov lr, {COUNT}", *set_constant(root_half, _ROOT_HALF))
        for register, number in zip((*held, ln_2), (*_TERMS, 1, math.log(2)), strict=True):
            yield from set_constant(register, float_bits(number))
        yield from ("dlstp.32 lr, lr", "1:", f"vldrw.32 {x}, [{A}], #16")
        yield from (f"vcvt.f32.s32 {f}, {x}", f"vsub.i32 {f}, {f}, {lowering}")
        yield from (f"vpt.s32 ge, {x}, {least}", f"vorrt {f}, {x}, {x}")
        yield from (f"vsub.i32 {n}, {f}, {root_half}", f"vshr.s32 {n}, {n}, #23")
        yield from (f"vshl.i32 {y}, {n}, #23", f"vsub.i32 {f}, {f}, {y}", f"vcvt.f32.s32 {n}, {n}")
        yield from (f"vsub.f32 {f}, {f}, {one}", f"vdup.32 {y}, {terms[0]}")
        yield from (f"vfmas.f32 {y}, {f}, {term}" for term in (*terms[1:], one))
        yield from (f"vmul.f32 {y}, {y}, {f}", f"vfma.f32 {y}, {n}, {ln_2}")
        yield note(
            "Infinity stays, and greater bits give NaN. Only a zero's bits negate to themselves:"
        )
        yield from (f"vpt.u32 cs, {x}, {infinity}", f"vmvnt.i32 {y}, #0x80000000")
        yield from (f"vpt.i32 eq, {x}, {infinity}", f"vorrt {y}, {x}, {x}", f"vneg.s32 {n}, {x}")
        yield from (f"vpt.i32 eq, {x}, {n}", f"vorrt {y}, {lowest}, {lowest}")
        yield from (f"vstrw.32 {y}, [{OUTPUT}], #16", "letp lr, 1b")

    registers = [
        (ln_2, "ln_2", "a constant"),
        (root_half, "root_half", "the count, and then the bits of sqrt(1/2)"),
        (held, "term", "the polynomial's coefficients"),
        ((x, f, n, y), "", "x, f, n and the result"),
        ((least, lowering, infinity, lowest), "", "2^-126, an exponent of 149, and the infinities"),
    ]
    return elementwise_function("vlog_f32_x4_helium_float", _COMMENT, registers, body())
