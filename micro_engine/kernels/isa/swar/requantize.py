"""Requantises an accumulator to int8 with one 32-bit multiplication, and still exactly.

`(accumulator + start) * slope` estimates the output plus 128, with 24 bits of fraction. It is never
too low, and too high by less than `margin`. So its whole part is right unless its fraction is below
`margin`, and only then, for about one output in a hundred, is the exact subroutine called. Beyond
`span` the output is saturated. A filter for which that cannot be shown always takes the exact path.
"""

from functools import cache

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.swar.machine import Machine, leaf_map
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.source import Lines, Prototype, asm_function, note
from micro_engine.program import Code

FRACTION = 24
CONSTANT_BYTES = 24  # that `constants` gives a filter
_ONE = 1 << FRACTION
_EXACT = "9"  # the subroutine's label
_ALWAYS_EXACT = 0, (1 << 32) - 1, 0, 1  # nothing is beyond this span, and each fraction is 0


def exact_constants(requant: Requantization, offset: Array, margin: Array | int = 0) -> Array:
    """For each filter: the offset to add to the accumulator; the mantissa; and a word with the
    shift in its lowest byte, the zero point in the next, and `margin` in its upper half."""
    packed = margin << 16 | (requant.zero_point & 255) << 8 | requant.shift & 255
    return np.stack([offset, requant.mantissa, packed], 1)


def constants(requant: Requantization) -> Array:
    """For each filter: start, slope, span, and its `exact_constants`."""
    scales = zip(requant.mantissa.tolist(), (-requant.shift).tolist(), strict=True)
    lines = np.array([_line(mantissa, shift, requant.zero_point) for mantissa, shift in scales])
    for offset in (0, requant.zero_point, -lines[:, 0]):  # the estimate ignores overflow
        lines[~requant.stays_within(requant.bias + offset, 32)] = _ALWAYS_EXACT
    origin, span, slope, margin = lines.T
    return np.column_stack(
        [requant.bias - origin, slope, span, exact_constants(requant, origin, margin)]
    )


def _line(mantissa: int, shift: int, zero_point: int) -> tuple[int, int, int, int]:
    """The biased accumulator at which the estimate is 0; how far above that it fits 32 bits;
    its slope; and its margin, in 16 bits of fraction.

    Before saturation the output is floor(sum * scale + 1/2 + nudge) + zero_point. The first of
    the two roundings makes the nudge 2^-(shift + 1), negated for negative results.
    """
    if shift < 0:
        return _ALWAYS_EXACT
    unit = 1 << 31 + shift  # the scale is mantissa / unit
    nudge = 1 << 30 if shift else 0
    highest = (zero_point + 128) * unit + unit // 2 + nudge
    origin = -highest // mantissa
    slope = -(-mantissa * _ONE // unit)
    span = ((1 << 32) - 1) // slope
    at_origin = 2 * nudge * (zero_point > -128) - (origin * mantissa + highest)
    excess = at_origin * _ONE + span * (slope * unit - mantissa * _ONE)
    margin = excess // (unit << 8) + 1
    fits = margin < 1 << 16 and span < 1 << 31  # a negative number has to be beyond the span
    return (origin, span, slope, margin) if fits else _ALWAYS_EXACT


def load_constants(machine: Machine) -> Lines:
    """Loads a filter's `constants`, and leaves `weights` at its `exact_constants`."""
    r = machine.registers
    yield from machine.load(r.result, r.weights, 20)
    yield from machine.move(r.margin, r.result)
    yield from machine.load_words([r.start, r.slope, r.span], r.weights)


def store_output(machine: Machine, value: str) -> Lines:
    """Stores at `out` the output for the accumulator in `value`, which already has its `start`."""
    r = machine.registers
    yield from machine.branch("below", r.span, value, "6f")
    yield from machine.multiply(r.result, value, r.slope)
    yield from machine.shift("left", r.spare, r.result, 32 - FRACTION)
    yield from machine.shift("right", r.result, r.result, FRACTION)
    yield from machine.branch("at_least", r.spare, r.margin, "7f")
    yield from machine.move(r.result, value)
    yield from machine.move(r.spare, r.weights)
    yield from machine.call(f"{_EXACT}f")
    yield from machine.jump("8f")
    yield "6:"
    yield from machine.shift("signed_right", r.result, value, 31)
    yield from machine.invert(r.result)
    yield "7:"
    yield from machine.add_constant(r.result, r.result, -128)
    yield "8:"
    yield from machine.store_byte(r.result, r.out)


def output_cycles(machine: Machine) -> int:
    return 8 + 3 * machine.load_cycles


def subroutine(machine: Machine) -> Lines:
    """The exact path that `store_output` calls. It follows the function."""
    yield note("Exact requantisation, for an estimate that is too near a rounding boundary:")
    yield f"{_EXACT}:"
    yield from machine.requantize()


@cache
def exact_function(machine: Machine) -> Code:
    return asm_function(
        f"requantize_s8_{machine.name}",
        Prototype("requantize_fn", "int32_t accumulator, const int32_t *constants", "", "int32_t"),
        "TFLite Micro's requantisation, by an offset, a multiplier, and a shift and zero point.",
        leaf_map(machine, "accumulator", "constants"),
        machine.requantize(),
    )
