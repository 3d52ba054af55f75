"""Int8 MUL: the product of two inputs less their zero points, requantised as in TFLite Micro."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.kernels.isa.thumb.dsp.binary_loop import CONSTANTS, A, B, binary_function
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rounding_pair
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.ops.fixed_point import Multiplier
from micro_engine.program import Code


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not layer.is_quantized("mul", "int8"):
        return
    (a, b), output = (tensor.type for tensor in layer.operands), layer.output
    multiplier = Multiplier.of(a.scale * b.scale / output.scale)
    words = np.array([a.zero_point, b.zero_point, *rounding_pair(*multiplier), output.zero_point])
    # The shorter epilogue holds only for a multiplier below 1, which needs no left shift.
    for epilogue in (TwoRoundings(False), TwoRoundings(True))[multiplier.shift > 0 :]:
        cycles, pack = output.size * (8 + epilogue.cycles), partial(words.astype, np.int32)
        yield Microkernel(_code(epilogue), cycles, pack, value_dependent=epilogue.value_dependent)


@cache
def _code(epilogue: TwoRoundings) -> Code:
    a_zero_point, b_zero_point, *pair, zero_point = CONSTANTS[:5]
    constants = [
        ("a_zero_point", "the first operand's"),
        ("b_zero_point", "the second's"),
        ("multiplier", "with `shifts`, takes the product to the output's scale"),
        ("shifts", "to the right in the lower half, and to the left in the upper"),
        ("zero_point", "the output's"),
    ]
    element = [f"sub {A}, {a_zero_point}", f"sub {B}, {b_zero_point}", f"mul {B}, {A}, {B}"]
    element += epilogue.lines(B, pair, zero_point, scaled=0)
    return binary_function("vmul_s8", "Multiplies int8.", constants, element)
