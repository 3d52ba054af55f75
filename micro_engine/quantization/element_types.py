"""Ranges of real values, and the quantisation parameters that cover them."""

import math
from dataclasses import dataclass

from micro_engine.graph import Array, Quantization
from micro_engine.graph.element_type import ElementType
from micro_engine.ops.activation import FLOAT_MAX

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
        """The largest float counts as infinite, since a `finite` operator gives it for that."""
        peak = max(abs(self.low), abs(self.high))
        return peak if peak < FLOAT_MAX else math.inf

    @property
    def span(self) -> float:
        """What the steps of an int8 type are spread over, which includes zero."""
        return max(self.high, 0) - min(self.low, 0)

    def covering_type(self, dtype: str, ceiling: float = math.inf) -> ElementType:
        """The finest quantisation that holds this range, and that stores real zero exactly.

        In int8 the zero point is -128 if no value is negative. In int16 it is 0, and the range has
        headroom, though none above `ceiling`.
        """
        low, high = min(self.low, 0), max(self.high, 0)
        if high - low < _LEAST_SPAN:
            low, high = 0, 1
        if dtype == "int16":
            peak = min(_INT16_HEADROOM * max(-low, high), ceiling)
            return ElementType(dtype, Quantization.per_tensor(peak / 32767))
        scale = (high - low) / 255
        return ElementType(dtype, Quantization.per_tensor(scale, round(-128 - low / scale)))

    def fits(self, element_type: ElementType) -> bool:
        """Whether all of this range can be stored, saturating by at most one quantisation step."""
        type_ = element_type.type()
        low, high = (limit - type_.zero_point for limit in type_.limits)
        return (low - 1) * type_.scale <= self.low and self.high <= (high + 1) * type_.scale


FLOAT = ElementType("float32")
