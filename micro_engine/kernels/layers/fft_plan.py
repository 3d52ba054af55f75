"""The passes and the tables of a float FFT, which its C and its assembly share.

An even number of real samples is taken as half as many complex points. Their transform is
Stockham's: each pass reads one buffer and writes another, in an order that needs no bit reversal.
A last pass separates the spectra of the even and the odd samples, and joins them.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.butterflies import RADICES

_MOST_EIGHTS = 3  # the legs of a fourth such pass are so far apart that each needs a pointer


class Pass(NamedTuple):
    """Makes `blocks` transforms of `radix * done` points, from transforms of `done` points.

    Butterfly k of block b reads leg j at `k + done * (b + j * blocks)`, and writes it at
    `k + done * (j + b * radix)`.
    """

    radix: int
    done: int
    blocks: int

    def table(self, lanes: int) -> Array:
        """The twiddle factors of `lanes` butterflies, leg by leg, and then those of the next ones.

        A radix that has no butterfly gets every root of unity of the transform that it makes.
        """
        size = self.radix * self.done
        if self.radix not in RADICES:
            return _roots(np.arange(size), size)
        butterflies = np.arange(self.done if self.done > 1 else 0).reshape(-1, 1, lanes)
        return _roots((butterflies * np.arange(1, self.radix)[:, None]).ravel(), size)


@dataclass(frozen=True)
class FftPlan:
    length: int  # of the real signal
    largest_even_radix: int = 8  # or 4
    lanes: int = 1  # the butterflies that go side by side; it must divide `done` in later passes

    @property
    def is_halved(self) -> bool:
        """Whether two samples make a point. Otherwise a point has an imaginary part of 0."""
        return self.length % 2 == 0

    @property
    def points(self) -> int:
        return self.length // 2 if self.is_halved else self.length

    @cached_property
    def passes(self) -> tuple[Pass, ...]:
        """The first needs no twiddle factors, so a large radix gains most there. Odd radices come
        early too, while the legs that they write are close together."""
        primes = _prime_factors(self.points)
        twos = primes.count(2)
        eights = min(twos // 3, _MOST_EIGHTS) if self.largest_even_radix == 8 else 0
        eights -= bool(eights and (twos - 3 * eights) % 2)  # 4 and 4 are faster than 8 and 2
        fours, two = divmod(twos - 3 * eights, 2)
        even, first = [8] * eights + [4] * fours + [2] * two, max(eights, 1)
        passes, done = [], 1
        for radix in [*even[:first], *reversed(primes[twos:]), *even[first:]]:
            passes.append(Pass(radix, done, self.points // (radix * done)))
            done *= radix
        return tuple(passes)

    @cached_property
    def _tables(self) -> list[Array]:
        """Those of the passes, and then (1 - i w^k) / 2 for the pairs of bins k and points - k."""
        bins = np.arange((self.points + 1) // 2 if self.is_halved else 0)
        last = (1 - 1j * _roots(bins, self.length)) / 2
        return [*(each.table(self.lanes) for each in self.passes), last]

    @property
    def offsets(self) -> list[int]:
        """In floats, where the table of each pass starts, and then that of the last pass."""
        return [0, *np.cumsum([2 * len(table) for table in self._tables[:-1]]).tolist()]

    def pack(self) -> Array:
        """A spare pair ends the tables, since no constant may be empty."""
        return np.concatenate([*self._tables, [0]]).astype(np.complex64).view(np.float32)


def _roots(powers: Array, size: int) -> Array:
    return np.exp(-2j * np.pi * powers / size)


def _prime_factors(number: int) -> list[int]:
    if number == 1:
        return []
    least = next(each for each in count(2) if number % each == 0)
    return [least, *_prime_factors(number // least)]
