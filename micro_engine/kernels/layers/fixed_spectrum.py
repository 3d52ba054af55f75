"""What the microkernels of an integer audio front end share: their conditions and their tables."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.spectrum import Bank, Fft, Framing
from micro_engine.ops.fixed_fft import FixedFft

POINT_BYTES = 4  # an int16 real part, and then the imaginary one
_MOST_POINTS = 1024  # up to here, the legs of a butterfly are within the reach of a load's offset


class Segment(NamedTuple):
    """Butterflies of the first stage that have as many legs in the signal. The rest are padding."""

    butterflies: int
    legs: int


@dataclass(frozen=True)
class FixedFftPlan:
    """A forward int16 FFT of a power of two, in place in its output.

    The first stage, of radix 2 or 4, reads the signal in order and writes with the digits reversed.
    It needs no twiddle: that would be 32767, by which a number of 15 bits is rounded to itself.
    The later stages have radix 4. Last, the complex FFT is split into the real signal's bins.
    """

    points: int
    filled: int  # the points that are not padding
    lanes: int = 1  # the butterflies that go side by side

    @classmethod
    def of(cls, layer: Fft, lanes: int = 1) -> "FixedFftPlan | None":
        points = layer.length // 2
        is_planned = 16 <= points <= _MOST_POINTS and points.bit_count() == 1
        if layer.has_dtype("int16") and not layer.inverse and is_planned:
            filled, rest = divmod(layer.samples, 2)
            return None if rest or filled % lanes else cls(points, filled, lanes)
        return None

    @property
    def name(self) -> str:
        return f"rfft_s16_n{2 * self.points}_k{2 * self.filled}"

    @property
    def first_radix(self) -> int:
        return FixedFft(2 * self.points).radices[0]

    @property
    def leg_points(self) -> int:
        """From one input of a butterfly of the first stage to the next."""
        return self.points // self.first_radix

    @property
    def segments(self) -> list[Segment]:
        legs, longer = divmod(self.filled, self.leg_points)
        both = Segment(longer, legs + 1), Segment(self.leg_points - longer, legs)
        return [each for each in both if each.butterflies]

    @property
    def spans(self) -> list[int]:
        """For each later stage, the points from one leg to the next. A block has four legs."""
        return [self.first_radix << 2 * n for n in range(self.leg_points.bit_length() // 2)]

    def table_bytes(self, span: int) -> int:
        return 3 * POINT_BYTES * max(span, self.lanes)

    def cycles(self, first: float, later: float, split: float) -> float:
        """Of a row, from those of a butterfly of each kind."""
        return self.points * (first / 4 + later / 4 * len(self.spans) + split / 2)

    def pack(self) -> Array:
        """The int16 tables, in the order in which they are read.

        First, for each butterfly of the first stage, the byte at which its outputs start. Then for
        each later stage the twiddles of `lanes` butterflies, leg by leg, and those of the next
        ones. Last, the twiddles of the split.
        """
        fft, legs = FixedFft(2 * self.points), np.arange(1, 4)[:, None]
        tables = [POINT_BYTES * np.argsort(fft.order)[: self.leg_points]]
        for span in self.spans:
            steps = np.arange(max(span, self.lanes)) % span * (self.points // (4 * span))
            tables.append(fft.twiddles[steps.reshape(-1, 1, self.lanes) * legs])
        return np.concatenate([*tables, fft.split_twiddles], axis=None).astype(np.int16)


def saturations(layer: Framing) -> list[bool]:
    """Whether an int16 microkernel saturates, for each that is worth having. One that does not is
    valid only while no weight is beyond -1 to 1, and is not -1, which would turn -32768 round."""
    if not layer.has_dtype("int16"):
        return []
    window = layer.window.astype(np.int64)
    is_gentle = np.all((-(1 << layer.shift) < window) & (window <= 1 << layer.shift))
    return [True, False] if is_gentle and layer.shift <= 16 else [True]


def has_unsigned_weights(layer: Bank) -> bool:
    """Whether it is an integer bank that `pack_bank` can hold."""
    return (
        layer.input.dtype == "int32" and layer.bins < 1 << 14 and bool(np.all(layer.weights >= 0))
    )


def pack_bank(layer: Bank, lanes: int = 1) -> Array:
    """For each band, in uint16: the byte of its first bin, its count of bins, and their weights,
    with zeros up to a multiple of `lanes`."""
    words: list[int] = []
    for band, bins in zip(layer.node.inputs[1].value, layer.bands, strict=True):
        weights = band[bins.start : bins.stop].tolist()
        words += [4 * bins.start, len(bins), *weights, *[0] * (-len(bins) % lanes)]
    return np.array(words, np.uint16).view(np.int16)
