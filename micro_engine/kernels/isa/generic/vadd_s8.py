"""Int8 ADD and SUB in plain C, with no 64-bit multiplication, which is slow on small cores.

Where `linear_fits` finds no exact formula, two 32-bit multiplications estimate the output. The
reference's arithmetic is then needed only where that estimate is too near a rounding boundary.
"""

import math
from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Addition, Binary
from micro_engine.kernels.layers.linear_fits import Plane, fit_plane
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE
from micro_engine.kernels.source import c_function

NOTE = """
A fitted ADD or SUB is (a * a_slope + b * b_slope + intercept) >> shift, saturated. The compiler
proved that this gives TFLite Micro's output for all 65,536 pairs of inputs.
"""
MOST_SHIFT = 24  # an int8 output and its fraction then fill an int32

_FRACTION = 18  # leaves room for outputs some 16 times finer than the inputs


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if not layer.is_quantized("int8", "add", "sub"):
        return
    if plane := fit_plane(layer, MOST_SHIFT):
        yield fitted(layer, plane).microkernel(14, value_dependent=True)
    addition = Addition.of(layer)
    exact = np.hstack([*addition, layer.output.zero_point])
    constants = np.array([*_estimate(layer, addition), *layer.bounds, *exact], np.int32)
    code = c_function("generic/vadd_s8", "vadd_s8_c", ELEMENTWISE, fraction=_FRACTION)
    yield Microkernel(code, 22 * layer.output.size, lambda: constants, clamps=True)


def fitted(layer: Binary, plane: Plane) -> Formula:
    """The intercept is packed without a half, for the sake of a shift that rounds."""
    plane = plane._replace(intercept=plane.intercept - (1 << plane.shift - 1))
    return Formula(
        layer,
        "add",
        "Adds or subtracts, on a plane that the compiler proved exact for all pairs of inputs.",
        plane._asdict() | dict(zip(("low", "high"), layer.bounds, strict=True)),
        "me_clamp((int32_t)(a_part + b_part + half) >> p.shift, p.low, p.high)",
        (
            "const uint32_t half = UINT32_C(1) << (p.shift - 1)",
            "const uint32_t a_part = (uint32_t)x * (uint32_t)p.a_slope + (uint32_t)p.intercept",
            "const uint32_t b_part = (uint32_t)y * (uint32_t)p.b_slope",
        ),
    )


def _estimate(layer: Binary, addition: Addition) -> list[int]:
    """The two slopes, the base and the margin.

    `slopes . inputs + base` is never below the unrounded output plus a half, and is above it by
    less than the margin. Where it could overflow, every element is left to the exact path.
    """
    multipliers = addition.b_multiplier, addition.result
    b_scale, result = (math.ldexp(mantissa, shift - 31) for mantissa, shift in multipliers)
    one = 1 << _FRACTION
    factors = addition.a_factor, addition.b_factor * addition.b_sign * b_scale
    slopes = np.array(factors) * result * one
    # Each rescaling of an operand is off by at most 1, and the first rounding of their sum by
    # at most `result`. Each slope is off by a half.
    error = math.ceil(3 * result * one) + 128 + 2
    if 255 * np.abs(slopes).sum() + 130 * one + 2 * error >= 1 << 31:
        return [0, 0, 0, 1]
    zero_points = [tensor.type.zero_point for tensor in layer.operands]
    base = (layer.output.zero_point + 0.5) * one - slopes @ zero_points
    return [*map(round, slopes), round(base) + error, 2 * error]
