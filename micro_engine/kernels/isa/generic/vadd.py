"""Quantised ADD and SUB in plain C, with no 64-bit multiplication, which is slow on small cores.

Where `linear_fits` has no exact formula, 32-bit multiplications estimate the output. The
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
from micro_engine.kernels.source import C_TYPES, c_function

NOTE = """
A fitted ADD or SUB is (a * a_slope + b * b_slope + intercept) >> shift, saturated. The compiler
proved that this gives TFLite Micro's output for all 65,536 pairs of inputs.
"""
MOST_SHIFT = 24  # an int8 output and its fraction then fill an int32

# The estimate's bits of fraction, which leave room for outputs several times finer than the inputs.
# Then the further bits of each slope, which take a multiplication of their own.
_BITS = {"int8": (18, 0), "int16": (11, 15)}


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    dtype = layer.output.dtype
    if dtype not in _BITS or not layer.is_quantized(dtype, "add", "sub"):
        return
    if dtype == "int8" and (plane := fit_plane(layer, MOST_SHIFT)):
        yield fitted(layer, plane).microkernel(14, value_dependent=True)
    addition, (fraction, fine) = Addition.of(layer), _BITS[dtype]
    exact = np.hstack([*addition, layer.output.zero_point])
    constants = np.array([*_estimate(layer, addition), *layer.bounds, *exact], np.int32)
    values = {"element": C_TYPES[dtype], "fraction": fraction, "fine": fine}
    code = c_function("generic/vadd", f"vadd_s{dtype[3:]}_c", ELEMENTWISE, **values)
    cycles = (28 if fine else 22) * layer.output.size
    yield Microkernel(code, cycles, lambda: constants, clamps=True)


def fitted(layer: Binary, plane: Plane) -> Formula:
    """The intercept is packed without a half, for the sake of a shift that rounds."""
    a_slope, b_slope, intercept, shift = plane
    half = 1 << shift - 1
    constants = {"a_slope": a_slope, "b_slope": b_slope, "intercept": intercept - half}
    constants |= dict(zip(("low", "high"), layer.bounds, strict=True))
    bounds = "p.low, p.high" if layer.needs_clamp else "INT8_MIN, INT8_MAX"
    return Formula(
        layer,
        "add",
        "Adds or subtracts, on a plane that the compiler proved exact for all pairs of inputs.",
        constants,
        f"me_clamp((int32_t)(a_part + b_part) >> {shift}, {bounds})",
        (
            f"const uint32_t base = (uint32_t)p.intercept + {half}u",
            "const uint32_t a_part = (uint32_t)x * (uint32_t)p.a_slope + base",
            "const uint32_t b_part = (uint32_t)y * (uint32_t)p.b_slope",
        ),
    )


def _estimate(layer: Binary, addition: Addition) -> list[int]:
    """The two slopes, their further bits, the base and the margin.

    `slopes . inputs + base` is never below the unrounded output plus a half, and is above it by
    less than the margin. Where it could overflow, every element is left to the exact path.
    """
    multipliers = addition.b_multiplier, addition.result
    b_scale, result = (math.ldexp(mantissa, shift - 31) for mantissa, shift in multipliers)
    (fraction, fine), largest = _BITS[layer.output.dtype], -layer.output.limits[0]
    one = 1 << fraction
    factors = addition.a_factor, addition.b_factor * addition.b_sign * b_scale
    slopes = np.array(factors) * result * one
    # Each rescaling of an operand is off by at most 1, and the first rounding of their sum by
    # at most `result`. Each slope's last bit is off by a half, and the base and the shift of the
    # further bits by 1 each.
    error = math.ceil(3 * result * one) + (largest >> fine) + 2
    if 2 * largest * (np.abs(slopes).sum() + 1) + (largest + 2) * one + 2 * error >= 1 << 31:
        return [0, 0, 0, 0, 0, 1]
    zero_points = [tensor.type.zero_point for tensor in layer.operands]
    base = (layer.output.zero_point + 0.5) * one - slopes @ zero_points
    rests = np.ldexp(slopes - np.rint(slopes), fine)
    return [*map(round, (*slopes, *rests)), round(base) + error, 2 * error]
