"""Int16 functions that interpolate in a table, whose entries are gathered."""

from collections.abc import Iterator
from functools import partial

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.generic.vsigmoid_s16 import Sigmoid
from micro_engine.kernels.isa.thumb.elementwise import CONSTANTS
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, vector_loop
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if sigmoid := Sigmoid.of(layer):
        yield vector_loop(sigmoid.formula(layer), partial(_sigmoid, sigmoid), vectors=4)
    elif layer.is_sampled:
        yield vector_loop(Formula.of(layer), _sampled, vectors=4, value_dependent=False)


def _sigmoid(
    sigmoid: Sigmoid, held: HeldVectors, value: str, steps: str, index: str, entry: str
) -> Lines:
    """An entry has the step's rise in its lower half, and its start in the upper."""
    factor, shift, bits, down, result_bits, middle = sigmoid

    def ones(name: str, count: int) -> str:
        return held.splat(held.literal(name, (1 << count) - 1))

    yield f"vmul.i32 {steps}, {value}, {held.literal('factor', factor)}"
    yield from [f"vrshr.s32 {steps}, {steps}, #{shift}"] * bool(shift)
    yield f"vabs.s32 {value}, {steps}"
    yield f"vmin.u32 {value}, {value}, {ones('last_step', bits + 8)}"
    yield f"vshr.u32 {index}, {value}, #{bits}"
    yield f"vldrw.u32 {entry}, [{CONSTANTS}, {index}, uxtw #2]"
    yield f"vand {value}, {value}, {ones('fraction', bits)}"
    yield f"vmullb.s16 {value}, {value}, {entry}"
    yield f"vshr.s32 {entry}, {entry}, #16"
    yield f"vmla.s32 {value}, {entry}, {held.literal('length', 1 << bits)}"
    yield f"vrshr.s32 {value}, {value}, #{down}"
    yield f"vmin.s32 {value}, {value}, {ones('greatest', result_bits)}"
    yield from (f"vpt.s32 lt, {steps}, {held.literal('zero', 0)}", f"vnegt.s32 {value}, {value}")
    if middle:
        yield f"vadd.i32 {value}, {value}, {held.literal('middle', middle)}"


def _sampled(held: HeldVectors, value: str, index: str, below: str, above: str) -> Lines:
    yield f"vshr.s32 {index}, {value}, #7"
    for sample, name, step in ((below, "middle", 256), (above, "one", 1)):
        yield f"vadd.i32 {index}, {index}, {held.literal(name, step)}"
        yield f"vldrh.s32 {sample}, [{CONSTANTS}, {index}, uxtw #1]"
    yield f"vand {value}, {value}, {held.splat(held.literal('fraction', 127))}"
    yield from (f"vsub.i32 {above}, {above}, {below}", f"vmul.i32 {value}, {value}, {above}")
    yield from (f"vrshr.s32 {value}, {value}, #7", f"vadd.i32 {value}, {value}, {below}")
