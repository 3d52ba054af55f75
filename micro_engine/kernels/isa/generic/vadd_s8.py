"""Int8 ADD in plain C, for cores on which a 64-bit multiplication is slow.

Two 32-bit multiplications estimate the output. The exact arithmetic is needed only where that
estimate is too near a rounding boundary.
"""

import math
from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.layers.elementwise import HEADROOM, Addition, Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import BINARY
from micro_engine.kernels.source import c_function

_FRACTION = 18  # leaves room for outputs some 16 times finer than the inputs


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not layer.is_quantized("add", "int8"):
        return
    a_offset, b_offset, b_multiplier, result = addition = Addition.of(layer)
    exact = [a_offset, b_offset, *b_multiplier, *result, layer.output.zero_point]
    constants = np.array([*_estimate(layer, addition), *layer.bounds, *exact], np.int32)
    code = c_function("generic/vadd_s8", "vadd_s8_c", BINARY, fraction=_FRACTION, headroom=HEADROOM)
    yield Microkernel(code, 22 * layer.output.size, lambda: constants, clamps=True)


def _estimate(layer: Elementwise, addition: Addition) -> list[int]:
    """The two slopes, the base and the margin.

    `slopes . inputs + base` is never below the unrounded output plus a half, and is above it by
    less than the margin. Where it could overflow, every element is left to the exact path.
    """
    b_scale, result = (math.ldexp(mantissa, shift - 31) for mantissa, shift in addition[2:])
    one = 1 << _FRACTION
    slopes = np.array([0.5, b_scale]) * result * (one << HEADROOM)
    # Each rescaling of an operand is off by at most 1, and the first rounding of their sum by
    # at most `result`. Each slope is off by a half.
    error = math.ceil(3 * result * one) + 128 + 2
    if 255 * slopes.sum() + 130 * one + 2 * error >= 1 << 31:
        return [0, 0, 0, 1]
    zero_points = [tensor.type.zero_point for tensor in layer.operands]
    base = (layer.output.zero_point + 0.5) * one - slopes @ zero_points
    return [*map(round, slopes), round(base) + error, 2 * error]
