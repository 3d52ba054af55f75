"""Rescaling of values below 2^16 without a 64-bit multiplication, which is slow on small cores.
It serves int8 MUL, requantisation between 8 and 16 bits, and int16 ReLU and leaky ReLU."""

from collections.abc import Iterator
from dataclasses import dataclass

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.ops.scaling import Rescaling

_LARGEST = 255 * 255  # with a larger value, the product and its rounding could overflow


@dataclass(frozen=True)
class ShortRescaling:
    """The mantissa is high * 2^16 + low, so value * high + (value * low >> 16) is their product
    less its 16 lowest bits. Those cannot change TFLite Micro's first rounding, which drops 17 or
    more. The second rounding's half is 1 less for a negative value."""

    high: int
    low: int
    first_half: int
    first_shift: int
    half: int
    negative_half: int
    shift: int

    @classmethod
    def of(cls, rescaling: Rescaling) -> "ShortRescaling | None":
        left, right = max(rescaling.shift, 0), max(-rescaling.shift, 0)
        if left > 14:
            return None
        high, half = (rescaling.mantissa + (1 << 15)) >> 16, 1 << right >> 1
        low = rescaling.mantissa - (high << 16)
        return cls(high, low, 1 << 14 - left, 15 - left, half, max(half - 1, 0), right)


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not layer.is_narrow or layer.function not in ("mul", "quantize", "relu", "leaky_relu"):
        return
    types, given = [tensor.type for tensor in layer.operands], Formula.of(layer).constants
    largest = 1
    for each in types:
        largest *= max(abs(limit - each.zero_point) for limit in each.limits)
    short = {k: ShortRescaling.of(v) for k, v in given.items() if isinstance(v, Rescaling)}
    if largest > _LARGEST or not all(short.values()) or given.get("sign", 1) != 1:
        return
    zero_points = {f"{name}_zero": each.zero_point for name, each in zip("xy", types, strict=False)}
    output = dict(zip(("low", "high"), layer.bounds, strict=True))
    by = "(x < 0 ? &p.negative : &p.result)" if "negative" in short else "&p.result"
    steps = (
        f"const int32_t value = {' * '.join(f'({name[0]} - p.{name})' for name in zero_points)}",
        f"const me_short_rescaling *by = {by}",
        "const int32_t product = value * by->high + (value * by->low >> 16)",
        "const int32_t once = (product + by->first_half) >> by->first_shift",
        "const int32_t twice = (once + (value < 0 ? by->negative_half : by->half)) >> by->shift",
    )
    formula = Formula(
        layer,
        layer.function,
        f"The {layer.function} of each element, with TFLite Micro's two roundings in 32 bits.",
        {**zero_points, **short, "zero_point": layer.output.zero_point, **output},
        "me_clamp(twice + p.zero_point, p.low, p.high)",
        steps,
    )
    yield formula.microkernel(22 + 3 * len(types), value_dependent=True)
