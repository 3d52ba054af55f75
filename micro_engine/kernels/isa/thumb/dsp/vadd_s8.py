"""Int8 ADD, one element at a time, with TFLite Micro's roundings in four instructions each."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.kernels.isa.thumb.dsp.binary_loop import CONSTANTS, A, B, binary_function
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rescale, rounding_pair
from micro_engine.kernels.layers.elementwise import HEADROOM, Addition, Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.program import Code


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not layer.is_quantized("add", "int8"):
        return
    a_offset, b_offset, b_multiplier, result = Addition.of(layer)
    pairs = rounding_pair(*b_multiplier), rounding_pair(*result)
    constants = np.array([b_offset, *pairs[0], a_offset, *pairs[1], layer.output.zero_point])
    for epilogue in (TwoRoundings(False), TwoRoundings(True))[result.shift > 0 :]:
        yield Microkernel(
            _code(epilogue),
            layer.output.size * (11 + epilogue.cycles),
            partial(constants.astype, np.int32),
            value_dependent=epilogue.value_dependent,
        )


@cache
def _code(epilogue: TwoRoundings) -> Code:
    b_offset, b_multiplier, b_shift, a_offset, *result, zero_point = CONSTANTS[:7]
    constants = [
        ("b_offset", "takes out b's zero point"),
        ("b_multiplier", "with `b_shift`, takes b to a's scale"),
        ("b_shift", "to the right"),
        ("a_offset", "takes out a's zero point"),
        ("multiplier", "with `shifts`, takes the sum to the output's scale"),
        ("shifts", "to the right in the lower half, and to the left in the upper"),
        ("zero_point", "the output's"),
    ]
    element = [
        f"add {B}, {b_offset}, {B}, lsl #{HEADROOM}",
        *rescale(B, b_multiplier, b_shift, a_offset),
        f"add {B}, {B}, {A}, lsl #{HEADROOM - 1}",
        *epilogue.lines(B, result, zero_point, scaled=0),
    ]
    comment = "Adds int8. `a` has the larger scale, so only `b` has to be rounded on the way in."
    return binary_function("vadd_s8", comment, constants, element)
