"""Ranges of real values, and the quantisation parameters that cover them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Quantization, Shape, Tensor, TensorType

# An int16 tensor can hold twice the range that calibration saw. That bit of precision costs little,
# since most of an int16 layer's error comes from its int8 weights.
_INT16_HEADROOM = 2
_LEAST_SPAN = 1e-30  # a narrower range is taken to be all zeros


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, values: Array) -> "Range":
        low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        return cls() if math.isnan(low) else cls(low, high)

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def within(self, other: "Range") -> "Range":
        """This range after its values are clamped to `other`."""
        return Range(*(min(max(end, other.low), other.high) for end in (self.low, self.high)))

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))


class ElementType(NamedTuple):
    """A tensor's type without its shape: the dtype, with a scale and a zero point if it has any."""

    dtype: str
    quantization: Quantization | None = None

    @classmethod
    def of(cls, type_: TensorType) -> "ElementType":
        return cls(type_.dtype, type_.quantization)

    @classmethod
    def covering(cls, values: Range, dtype: str, ceiling: float = math.inf) -> "ElementType":
        """The finest quantisation that holds `values`, and that stores real zero exactly.

        In int8 the zero point is -128 if no value is negative. In int16 it is 0, and the range has
        headroom, though none above `ceiling`.
        """
        low, high = min(values.low, 0), max(values.high, 0)
        if high - low < _LEAST_SPAN:
            low, high = 0, 1
        if dtype == "int16":
            peak = min(_INT16_HEADROOM * max(-low, high), ceiling)
            return cls(dtype, Quantization.per_tensor(peak / 32767))
        scale = (high - low) / 255
        return cls(dtype, Quantization.per_tensor(scale, round(-128 - low / scale)))

    def type(self, shape: Shape = ()) -> TensorType:
        return TensorType(self.dtype, shape, self.quantization)

    def holds(self, values: Range) -> bool:
        """Whether all of `values` can be stored, saturating by at most one quantisation step."""
        type_ = self.type()
        low, high = (limit - type_.zero_point for limit in type_.limits)
        return (low - 1) * type_.scale <= values.low and values.high <= (high + 1) * type_.scale

    def store(self, real: Array) -> Array:
        """Quantise `real`, rounding to nearest and saturating. A float type leaves it as it is."""
        if not self.quantization:
            return real
        type_ = self.type()
        steps = np.rint(np.asarray(real, np.float64) / type_.scale) + type_.zero_point
        return np.asarray(np.clip(steps, *type_.limits)).astype(self.dtype)

    def applied_to(self, tensor: Tensor) -> Tensor:
        """A copy of `tensor` with this element type. A constant's values are quantised."""
        data = None if tensor.data is None else self.store(tensor.value)
        return Tensor(tensor.name, self.type(tensor.shape), data)


FLOAT = ElementType("float32")
