"""TFLite Micro's requantisation in nine bytes for each filter, valid for all weights and scales."""

from typing import NamedTuple

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rescale, rounding_pair
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.source import Lines

FILTER_BYTES = 9
NOTES = (
    TwoRoundings.note,
    """
    A compact microkernel reads its layer's sizes from the packed weights, so layers of all shapes
    share it. Each filter has a word of bias, a word of multiplier and a byte of right shift. That
    byte is negative for a multiplier of 1 or more, which shifts left first.
    """,
)


class Constants(NamedTuple):
    """Each has an entry for each filter."""

    bias: Array
    multiplier: Array
    right_shift: Array

    @classmethod
    def of(cls, requant: Requantization) -> "Constants":
        assert abs(requant.shift).max() < 128, "a shift has to fit a byte"
        return cls(requant.bias, rounding_pair(requant.mantissa, requant.shift)[0], -requant.shift)


def requantize(
    value: str, multiplier: str, right_shift: str, zero_point: str, bits: int = 8
) -> Lines:
    """Leaves the output in `value`. Only the low byte of `right_shift` counts."""
    yield from rescale(value, multiplier, right_shift, zero_point)
    yield f"ssat {value}, #{bits}, {value}"
