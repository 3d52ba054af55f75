"""Softmax of int8 and of floats: three tail-predicated loops over each row, of four lanes each."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from micro_engine.kernels.isa.generic import softmax as generic
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.fallback import with_fallback, without
from micro_engine.kernels.isa.thumb.softmax_steps import TABLE_END, keep_greatest, reciprocal
from micro_engine.kernels.layers.reduction import Softmax
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.ops.softmax import SUM_INTEGER_BITS
from micro_engine.program import Code

_LANES = 4
_INPUT, _OUTPUT, _ROWS, _CONSTANTS, _FROM, _TO = "r0", "r1", "r2", "r3", "r4", "r5"
_REGISTERS = (
    (_INPUT, "input", "this row's logits"),
    (_OUTPUT, "output", "its probabilities"),
    (_ROWS, "rows", "those that are left"),
    ((_FROM, _TO), "next", "what a loop reads and writes next"),
)


def microkernels(layer: Softmax) -> Iterator[RowwiseMicrokernel]:
    dtype, vectors = layer.input.dtype, -(-layer.depth // _LANES)
    if dtype == "int16" or not generic.accepts(layer):
        return
    if dtype == "int8":
        unit, code = "helium", _int8(layer.depth, layer.output.element_bytes)
        cycles = 26 * vectors + 60
    else:
        unit, code, cycles = "helium_float", _float(layer.depth), 52 * vectors + 50
    plain = without(unit, generic.code(layer, f"without_{unit}"))
    yield generic.microkernel(layer, with_fallback(code, unit, plain), cycles)


def _along(depth: int, source: str, body: Iterable[str]) -> Lines:
    yield from [f"mov {_FROM}, {source}", f"mov {_TO}, {_OUTPUT}", *set_constant("lr", depth)]
    yield from ["dlstp.32 lr, lr", "2:", *body, "letp lr, 2b"]


def _next_row(input_bytes: int, output_bytes: int) -> Lines:
    yield from add_constant(_INPUT, _INPUT, input_bytes)
    yield from [*add_constant(_OUTPUT, _OUTPUT, output_bytes), f"subs {_ROWS}, #1", "bne 1b"]


@cache
def _int8(depth: int, size: int) -> Code:
    total, powers, shift, inverse, spare, lowest = "r6", "r7", "r8", "r9", "r10", "r11"
    load = f"vldrb.s32 q0, [{_FROM}], #{_LANES}"
    look_up = load, f"vldrw.u32 q1, [{powers}, q0, uxtw #2]"
    add = f"vrshr.u32 q1, q1, #{SUM_INTEGER_BITS}", f"vaddva.u32 {total}, q1"
    share = [f"vqrdmulh.s32 q1, q1, {inverse}", f"vrshl.s32 q1, {shift}"]
    share += [f"vadd.i32 q1, q1, {lowest}", "vmin.s32 q1, q1, q3"]
    share += [f"vstr{'bh'[size - 1]}.32 q1, [{_TO}], #{_LANES * size}"]

    def body() -> Lines:
        yield from [f"movw {lowest}, #{(1 << 8 * size - 1) - 1}", f"vdup.32 q3, {lowest}"]
        yield from [f"mvn {lowest}, {lowest}", f"add {_CONSTANTS}, #{TABLE_END}"]
        yield from ["1:", f"vdup.32 q2, {lowest}"]
        yield from _along(depth, _INPUT, [load, "vmax.s32 q2, q2, q0"])
        yield f"vmov {total}, {shift}, q2[2], q2[0]"
        yield f"vmov {inverse}, {spare}, q2[3], q2[1]"
        yield from keep_greatest(total, (shift, inverse, spare))
        yield from [f"sub {powers}, {_CONSTANTS}, {total}, lsl #2", f"movs {total}, #0"]
        yield from _along(depth, _INPUT, [*look_up, *add])
        yield from [*reciprocal(total, shift, inverse, spare, 8 * size), f"rsb {shift}, #0"]
        yield from [*_along(depth, _INPUT, [*look_up, *share]), *_next_row(depth, size * depth)]

    return asm_function(
        f"softmax_s8_k{depth}_helium",
        ROWWISE,
        f"Takes rows of {depth} int8 logits to int{8 * size} probabilities.",
        [
            *_REGISTERS,
            (_CONSTANTS, "table", "the exponential of 0, after those of lower numbers"),
            (total, "total", "the row's maximum, then its sum"),
            (powers, "powers", "where this row's logit 0 would be in the table"),
            (shift, "shift", "from a product to an output"),
            (inverse, "inverse", "of the sum"),
            (lowest, "lowest", "the output's zero point; q3 has its greatest value"),
        ],
        Stack().around(body()),
    )


@cache
def _float(depth: int) -> Code:
    """As `softmax_f32.c.jinja`."""
    greatest, terms = "r6", ("r7", "r8", "r9", "r10", "r11", "r12")
    load, store = f"vldrw.32 q0, [{_FROM}], #16", f"vstrw.32 q0, [{_TO}], #16"
    one, *numbers = np.array(generic.POWER_OF_TWO, np.float32).view(np.int32).tolist()
    lowest, floor = np.array([-np.inf, -127], np.float32).view(np.int32).tolist()

    power = [f"vsub.f32 q0, q0, {greatest}", f"vmul.f32 q0, q0, {_CONSTANTS}"]
    power += ["vmin.u32 q0, q0, q5", "vcvtn.s32.f32 q1, q0", "vcvt.f32.s32 q3, q1"]
    power += ["vshl.i32 q1, q1, #23", "vsub.f32 q3, q0, q3", "vadd.i32 q1, q1, q4"]
    power += [f"vmul.f32 q0, q3, {terms[-1]}"]
    for term in terms[-2::-1]:
        power += [f"vadd.f32 q0, q0, {term}", "vmul.f32 q0, q0, q3"]
    power += ["vadd.f32 q0, q0, q4", "vmul.f32 q0, q0, q1"]

    def across(operation: str) -> Lines:
        """From the lanes of q2 to s8."""
        pairs = ("s8", "s9"), ("s10", "s11"), ("s8", "s10")
        return (f"{operation}.f32 {first}, {first}, {second}" for first, second in pairs)

    def body() -> Lines:
        yield f"ldr {_CONSTANTS}, [{_CONSTANTS}]"
        for vector, bits in (("q4", one), ("q5", floor), ("q6", lowest)):
            yield from [*set_constant(greatest, bits), f"vdup.32 {vector}, {greatest}"]
        for term, bits in zip(terms, numbers, strict=True):
            yield from set_constant(term, bits)
        yield from ["1:", "vmov q2, q6", *_along(depth, _INPUT, [load, "vmaxnm.f32 q2, q2, q0"])]
        yield from [*across("vmaxnm"), f"vmov {greatest}, s8", "vmov.i32 q2, #0"]
        yield from _along(depth, _INPUT, [load, *power, store, "vadd.f32 q2, q2, q0"])
        yield from [*across("vadd"), "vdiv.f32 s8, s16, s8", f"vmov {greatest}, s8"]
        yield from _along(depth, _OUTPUT, [load, f"vmul.f32 q0, q0, {greatest}", store])
        yield from _next_row(4 * depth, 4 * depth)

    return asm_function(
        f"softmax_f32_k{depth}_helium_float",
        ROWWISE,
        f"Takes rows of {depth} float logits to probabilities.",
        [
            *_REGISTERS,
            (_CONSTANTS, "factor", "from a logit to a power of two"),
            (greatest, "greatest", "the row's maximum, then the reciprocal of its sum"),
            (terms, "term", "of the series for 2^x"),
            (("q4", "q5", "q6"), "", "1, -127 and minus infinity"),
        ],
        Stack().around(body(), saves_vectors=True),
        "An unsigned minimum limits a negative float, and keeps Helium's NaN, which is positive.",
    )
