"""Fixed-point rescaling of operands and results. Kernels take these records as parameters."""

from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, TensorType
from micro_engine.ops.fixed_point import Multiplier, rescale, wrap


@dataclass(frozen=True)
class Lifting:
    """Subtracts an operand's zero point and rescales it to a finer scale, shared with another."""

    zero_point: int
    factor: int
    mantissa: int
    shift: int

    @classmethod
    def of(cls, source: TensorType, headroom: int, multiplier: Multiplier) -> "Lifting":
        return cls(source.zero_point, 1 << headroom, *multiplier)

    def __call__(self, values: Array) -> Array:
        steps = values.astype(np.int64) - self.zero_point
        return rescale(steps * self.factor, self.mantissa, self.shift)


@dataclass(frozen=True)
class Rescaling:
    """Requantises an int32 result: rescales it, adds the output's zero point, and clamps."""

    mantissa: int
    shift: int
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(
        cls, multiplier: Multiplier, output: TensorType, bounds: tuple[int, int] | None = None
    ) -> "Rescaling":
        return cls(*multiplier, output.zero_point, *(bounds or output.limits))

    def __call__(self, values: Array) -> Array:
        return self.store(rescale(values, self.mantissa, self.shift))

    def store(self, steps: Array) -> Array:
        """Add the zero point and clamp, for a result that already has the output's scale."""
        return np.asarray(np.clip(wrap(steps + self.zero_point), self.low, self.high))


def centered(values: Array, source: TensorType) -> Array:
    """Stored integers less their zero point."""
    return values.astype(np.int64) - source.zero_point
