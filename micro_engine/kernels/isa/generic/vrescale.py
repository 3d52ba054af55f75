"""Rescaling of values below 2^16 without a 64-bit multiplication, which is slow on small cores.
It serves int8 MUL, requantisation between 8 and 16 bits, and int16 ReLU and leaky ReLU.

A mantissa is high * 2^16 + low, so value * high + (value * low >> 16) is their product without its
16 lowest bits. Those cannot change TFLite Micro's first rounding, which drops 17 or more.
"""

from collections.abc import Iterator
from math import prod

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.ops.scaling import Rescaling

_LARGEST = 255 * 255  # with a larger value, the product and its rounding could overflow
_MOST_LEFT_SHIFT = 14


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not layer.is_narrow or layer.function not in ("mul", "quantize", "relu", "leaky_relu"):
        return
    types, given = [tensor.type for tensor in layer.operands], Formula.of(layer).constants
    sides = {name: each for name, each in given.items() if isinstance(each, Rescaling)}
    largest = prod(max(abs(end - each.zero_point) for end in each.limits) for each in types)
    if largest > _LARGEST or given.get("sign", 1) != 1:
        return
    if any(each.shift > _MOST_LEFT_SHIFT for each in sides.values()):
        return
    zero_points = dict(zip("xy", (each.zero_point for each in types), strict=False))
    constants = {f"{name}_zero": value for name, value in zero_points.items() if value}
    factors = (
        f"({name} - p.{name}_zero)" if value else name for name, value in zero_points.items()
    )
    steps = [f"const int32_t value = {' * '.join(factors)}", "int32_t steps"]
    for name, rescaling in sides.items():
        high = (rescaling.mantissa + (1 << 15)) >> 16
        constants |= {f"{name}_high": high, f"{name}_low": rescaling.mantissa - (high << 16)}
        side = "" if len(sides) == 1 else "else " if name == "negative" else "if (value >= 0) "
        steps.append(f"{side}steps = {_rescaled(name, rescaling.shift)}")
    constants["zero_point"] = layer.output.zero_point
    comment = f"The {layer.function} of each element, with TFLite Micro's two roundings in 32 bits."
    result = "me_clamp(steps + p.zero_point, {}, {})".format(*layer.bounds)
    formula = Formula(layer, layer.function, comment, constants, result, tuple(steps))
    yield formula.microkernel(16 + 4 * len(types), value_dependent=True)


def _rescaled(name: str, shift: int) -> str:
    """For the second rounding, a negative value's half is 1 less."""
    first = 15 - max(shift, 0)
    once = f"(value * p.{name}_high + (value * p.{name}_low >> 16) + {1 << first - 1}) >> {first}"
    return f"(({once}) + (value >> 31) + {1 << -shift - 1}) >> {-shift}" if shift < 0 else once
