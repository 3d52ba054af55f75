"""Int16 functions that interpolate in a table. One word of it and one SMLAD serve each element."""

from collections.abc import Iterator
from functools import partial

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.generic.vsigmoid_s16 import Sigmoid
from micro_engine.kernels.isa.thumb.dsp.binary_loop import VALUE
from micro_engine.kernels.isa.thumb.dsp.element_loop import OTHER, element_loop
from micro_engine.kernels.isa.thumb.elementwise import CONSTANTS, Held
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines


def is_aligned(layer: Unary) -> bool:
    """Two neighbouring samples of a table are loaded as one word."""
    return layer.has_channels_in_fours and Sigmoid.of(layer) is not None


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if sigmoid := Sigmoid.of(layer):
        yield element_loop(sigmoid.formula(layer), partial(_sigmoid, sigmoid))
    elif layer.is_sampled:
        yield element_loop(Formula.of(layer), _sampled)


def _sigmoid(sigmoid: Sigmoid, held: Held) -> Lines:
    """The N flag keeps the sign. `weights` has the step's length in its upper half, and gets the
    fraction in its lower."""
    factor, shift, bits, down, result_bits, middle = sigmoid
    weights, rounding = held.literal("weights", 1 << bits + 16), held.literal("half", 1 << down - 1)
    first_half = held.literal("first_half", 1 << shift >> 1)
    yield f"mla {VALUE}, {VALUE}, {held.literal('factor', factor)}, {first_half}"
    yield f"asrs {VALUE}, {VALUE}, #{shift}" if shift else f"cmp {VALUE}, #0"
    yield from ("it mi", f"rsbmi {VALUE}, {VALUE}, #0", f"usat {VALUE}, #{bits + 8}, {VALUE}")
    yield from (f"lsr {OTHER}, {VALUE}, #{bits}", f"bfi {weights}, {VALUE}, #0, #{bits}")
    yield f"ldr {OTHER}, [{CONSTANTS}, {OTHER}, lsl #2]"
    yield f"smlad {VALUE}, {OTHER}, {weights}, {rounding}"
    yield f"usat {VALUE}, #{result_bits}, {VALUE}, asr #{down}"
    yield from ("it mi", f"rsbmi {VALUE}, {VALUE}, #0")
    yield from [f"add {VALUE}, {VALUE}, #{middle}"] * bool(middle)


def _sampled(held: Held) -> Lines:
    """The fraction times 65,535, plus 128, is the fraction in the upper half and its complement
    in the lower: the weights of two neighbouring samples."""
    spread, whole = held.literal("spread", 0xFFFF), held.literal("whole", 128)
    yield from (f"asr {OTHER}, {VALUE}, #7", f"add {OTHER}, {CONSTANTS}, {OTHER}, lsl #1")
    yield from (f"and {VALUE}, {VALUE}, #127", f"mla {VALUE}, {VALUE}, {spread}, {whole}")
    yield f"ldr {OTHER}, [{OTHER}, #512]"
    yield f"smlad {VALUE}, {OTHER}, {VALUE}, {held.literal('half', 64)}"
    yield f"asr {VALUE}, {VALUE}, #7"
