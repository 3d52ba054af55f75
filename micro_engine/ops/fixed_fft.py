"""The real FFT of int16 and int32, with the roundings of KissFFT as TFLite Micro builds it.

The even and the odd samples are taken as one complex signal of half the length. Its FFT is by
decimation in time, and is then split into the bins of the real signal. Each stage divides its
inputs by its radix, so the result is the DFT over the length. Every sum wraps.

A complex array has its real and imaginary parts on a last axis of two.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array


@dataclass(frozen=True)
class FixedFft:
    length: int  # of the real signal
    dtype: str = "int16"
    inverse: bool = False

    def __post_init__(self) -> None:
        require(
            self.length >= 4 and 2 * math.prod(self.radices) == self.length,
            f"an FFT of {self.dtype} has {self.length} points, and must have an even number "
            "from 4 up without a prime factor above 5",
        )

    @property
    def points(self) -> int:
        """Of the complex FFT."""
        return self.length // 2

    @property
    def radices(self) -> list[int]:
        """Of the stages, in the order in which they run."""
        found, rest = list[int](), self.points
        for radix in (4, 2, 3, 5):
            while rest > 1 and rest % radix == 0:
                found, rest = [radix, *found], rest // radix
        return found

    @property
    def order(self) -> Array:
        """For each input of the first stage, its index in the signal: the digits reversed."""
        return np.arange(self.points).reshape(self.radices).transpose().ravel()

    @property
    def twiddles(self) -> Array:
        """Once round the unit circle, in `points` steps."""
        return self._on_circle(-2 * math.pi * k / self.points for k in range(self.points))

    @property
    def split_twiddles(self) -> Array:
        """For the bins from 1 to `points` / 2."""
        bins = range(1, self.points // 2 + 1)
        return self._on_circle(-math.pi * (k / self.points + 0.5) for k in bins)

    def __call__(self, values: Array) -> Array:
        """From [..., samples] to [..., points + 1, 2], or if `inverse` back to [..., length]."""
        values = values.astype(np.int64)
        if self.inverse:
            result = self._transform(self._merge(values)).reshape(*values.shape[:-2], self.length)
        else:
            padded = np.zeros((*values.shape[:-1], self.length), np.int64)
            padded[..., : values.shape[-1]] = values
            result = self._split(self._transform(padded.reshape(-1, self.points, 2)))
            result = result.reshape(*values.shape[:-1], self.points + 1, 2)
        return result.astype(self.dtype)

    def _transform(self, signal: Array) -> Array:
        data, twiddles, span = signal[..., self.order, :], self.twiddles, 1
        for radix in self.radices:
            # Each block joins `radix` transforms of `span` points.
            blocks = self._divide(data.reshape(-1, radix, span, 2), radix)
            steps = np.arange(span) * (self.points // (radix * span))
            turned = [self._multiply(blocks[:, q], twiddles[q * steps]) for q in range(1, radix)]
            roots = twiddles[:: self.points // radix]
            data = self._wrap(np.stack(self._butterfly([blocks[:, 0], *turned], roots), 1))
            span *= radix
        return data.reshape(signal.shape)

    def _butterfly(self, x: list[Array], roots: Array) -> list[Array]:
        """The DFT of 2 to 5 points, whose `roots` of unity are given."""
        if len(x) == 2:
            return [x[0] + x[1], x[0] - x[1]]
        if len(x) == 4:
            across = _times_i(x[1] - x[3]) * (1 if self.inverse else -1)
            even, odd, rest = x[0] + x[2], x[1] + x[3], x[0] - x[2]
            return [even + odd, rest + across, even - odd, rest - across]
        outer, across = self._wrap(x[1] + x[-1]), self._wrap(x[1] - x[-1])
        if len(x) == 3:
            middle, side = x[0] - (outer >> 1), _times_i(self._round(across * roots[1, 1]))
            return [x[0] + outer, middle + side, middle - side]
        inner, within = self._wrap(x[2] + x[3]), self._wrap(x[2] - x[3])
        outputs = [x[0] + outer + inner] * 5
        for k, near, far, sign in ((1, roots[1], roots[2], 1), (2, roots[2], roots[1], -1)):
            middle = x[0] + self._round(outer * near[0]) + self._round(inner * far[0])
            side = _times_i(self._round(across * near[1]) + sign * self._round(within * far[1]))
            outputs[k], outputs[-k] = middle + side, middle - side
        return outputs

    def _split(self, spectrum: Array) -> Array:
        """Bins k and `points` - k both come from those two of the complex FFT."""
        half, bins = self.points // 2, np.zeros((len(spectrum), self.points + 1, 2), np.int64)
        real, imaginary = self._divide(spectrum[:, 0], 2).T
        bins[:, 0, 0], bins[:, -1, 0] = real + imaginary, real - imaginary
        even, odd = self._mirror(spectrum[:, 1 : half + 1], spectrum[:, : -half - 1 : -1])
        bins[:, 1 : half + 1] = (even + odd).astype(np.int32) >> 1  # the sum is a C int
        bins[:, -2 : -half - 2 : -1] = _conjugate(even - odd).astype(np.int32) >> 1
        return bins

    def _merge(self, bins: Array) -> Array:
        """The way back."""
        half, bins = self.points // 2, bins.reshape(-1, self.points + 1, 2)
        spectrum, first, last = np.empty_like(bins[:, 1:]), bins[:, 0, 0], bins[:, -1, 0]
        spectrum[:, 0] = self._divide(self._wrap(np.stack([first + last, first - last], -1)), 2)
        even, odd = self._mirror(bins[:, 1 : half + 1], bins[:, -2 : -half - 2 : -1])
        spectrum[:, 1 : half + 1] = even + odd
        spectrum[:, : -half - 1 : -1] = _conjugate(even - odd)
        return self._wrap(spectrum)

    def _mirror(self, low: Array, high: Array) -> tuple[Array, Array]:
        low, high = self._divide(low, 2), self._divide(self._wrap(_conjugate(high)), 2)
        return low + high, self._multiply(low - high, self.split_twiddles)

    def _on_circle(self, phases: Iterable[float]) -> Array:
        one, sign = np.iinfo(self.dtype).max, -1 if self.inverse else 1
        parts = [(math.cos(phase), math.sin(sign * phase)) for phase in phases]
        return np.asarray(np.floor(0.5 + one * np.array(parts)).astype(np.int64))

    def _wrap(self, values: Array) -> Array:
        return values.astype(self.dtype).astype(np.int64)

    def _round(self, products: Array) -> Array:
        bits = np.iinfo(self.dtype).bits - 1
        return self._wrap((products + (1 << bits - 1)) >> bits)

    def _divide(self, values: Array, divisor: int) -> Array:
        return self._round(values * (np.iinfo(self.dtype).max // divisor))

    def _multiply(self, values: Array, twiddles: Array) -> Array:
        return self._round(values * twiddles[:, :1] + _times_i(values) * twiddles[:, 1:])


def _times_i(values: Array) -> Array:
    return np.asarray(values[..., ::-1] * (-1, 1))


def _conjugate(values: Array) -> Array:
    return np.asarray(values * (1, -1))
