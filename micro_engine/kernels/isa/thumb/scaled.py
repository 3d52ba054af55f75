"""Quantised elementwise arithmetic with the reference's own roundings, written once for the DSP
extension and for Helium. It serves int16, and the int8 layers that have no shorter formula.

Shifts are part of the code, so a step that does nothing for the layer's scales is left out.
"""

from abc import ABC, abstractmethod

from micro_engine.kernels.isa.thumb.elementwise import Held
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.source import Lines

_BINARY = "add", "sub", "squared_difference", "mul", "prelu"
_UNARY = "abs", "leaky_relu", "quantize", "relu"


class Arithmetic(ABC):
    """Operations on 32-bit values. Each leaves its result in `value`."""

    def __init__(self, held: Held) -> None:
        self.held = held

    @abstractmethod
    def combine(self, operation: str, value: str, left: str, right: str) -> Lines:
        """ "add", "sub" or "mul". `right` may be a constant."""

    @abstractmethod
    def shift_left(self, value: str, bits: int) -> Lines: ...

    @abstractmethod
    def multiply_q31(self, value: str, mantissa: str) -> Lines:
        """By the constant of that name, with halves rounded up."""

    @abstractmethod
    def rounding_shift(self, value: str, bits: int) -> Lines:
        """To the right, with halves rounded away from zero."""

    @abstractmethod
    def split(self, value: str, negative: str) -> Lines:
        """Leaves max(value, 0) in `value`, and min(value, 0) in `negative`."""

    def centre(self, value: str, zero_point: str, operation: str = "sub") -> Lines:
        if self.held.values[zero_point]:
            yield from self.combine(operation, value, value, self.held[zero_point])

    def rescale(self, value: str, name: str, headroom: int = 0) -> Lines:
        """`fixed_point.rescale` by the record `name`, after a left shift by `headroom`."""
        mantissa, shift = (self.held.values[f"{name}_{each}"] for each in ("mantissa", "shift"))
        is_halved = bool(headroom) and (mantissa, shift) == (1 << 30, 0)
        if left := headroom + max(shift, 0) - is_halved:
            yield from self.shift_left(value, left)
        if not is_halved:
            yield from self.multiply_q31(value, f"{name}_mantissa")
        if shift < 0:
            yield from self.rounding_shift(value, -shift)


def accepts(layer: Elementwise) -> bool:
    functions = _BINARY if len(layer.operands) == 2 else _UNARY
    return layer.is_narrow and layer.function in functions


def steps(layer: Elementwise, unit: Arithmetic, a: str, b: str, spare: str) -> Lines:
    """From the operands in `a` and `b`, to an output in `a` that is not yet clamped."""
    function, (x, y) = layer.function, (b, a) if layer.is_swapped else (a, b)
    if function in ("add", "sub", "squared_difference"):
        for value, name in ((x, "x"), (y, "y")):
            headroom = unit.held.values[f"{name}_factor"].bit_length() - 1
            yield from unit.centre(value, f"{name}_zero_point")
            yield from unit.rescale(value, name, headroom)
        yield from unit.combine("add" if function == "add" else "sub", a, x, y)
        if function == "squared_difference":
            yield from unit.combine("mul", a, a, a)
    elif function in ("mul", "prelu"):
        yield from (*unit.centre(a, "x_zero"), *unit.centre(b, "y_zero"))
        if function == "mul":
            yield from unit.combine("mul", a, a, b)
        else:
            yield from (*unit.split(a, spare), *unit.combine("mul", b, b, spare))
    elif function in ("quantize", "relu"):
        yield from unit.centre(a, "offset", "add")
    else:
        yield from unit.split(a, b)
        if function == "abs":
            yield from unit.combine("sub", a, a, b)
    yield from unit.rescale(a, "result")
    if function in ("prelu", "leaky_relu"):  # one side is 0, and stays so
        yield from unit.rescale(b, "negative")
        yield from unit.combine("sub" if unit.held.values.get("sign") == -1 else "add", a, a, b)
    yield from unit.centre(a, "result_zero_point", "add")
