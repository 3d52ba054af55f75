"""Records the values that every float tensor of a graph takes on the calibration samples."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from micro_engine.graph import Array, Graph, Tensor
from micro_engine.quantization.batches import for_each
from micro_engine.quantization.element_types import Range
from micro_engine.quantization.samples import Samples

REACH = 5  # the most sizes by which a standardised channel lies from its centre


class Seen:
    """Statistics of one float tensor over all samples. A NaN makes its range infinite."""

    def __init__(self) -> None:
        self.count = 0  # of its values: in a loop, a sample gives one for each turn
        self.least_peak = math.inf  # the least of the maxima along the last axis
        # For each element:
        self.lows: Array = np.array(math.inf, np.float32)
        self.highs: Array = -self.lows
        self.total: Array = np.zeros(())
        self.squares: Array = np.zeros(())
        self._extremes: list[Array] = []  # for each batch, its part of `by_sample`

    def add(self, values: Array) -> None:
        """The axes of `values` are the samples, the turns of loops, and then the tensor's own."""
        self.count += math.prod(values.shape[:2])
        self.least_peak = min(self.least_peak, float(values.max(axis=-1).min()))
        flat = values.reshape(len(values), -1)
        with np.errstate(all="ignore"):
            self.lows = np.minimum(self.lows, values.min(axis=(0, 1)))
            self.highs = np.maximum(self.highs, values.max(axis=(0, 1)))
            self.total = self.total + values.sum(axis=(0, 1), dtype=np.float64)
            self.squares = self.squares + np.square(values, dtype=np.float64).sum(axis=(0, 1))
        self._extremes.append(np.stack([flat.min(axis=1), flat.max(axis=1)]))

    @cached_property
    def range(self) -> Range:
        return Range.of(self.lows) | Range.of(self.highs)

    @property
    def elements(self) -> int:
        """How many numbers it has held in all."""
        return self.count * self.total.size

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def by_sample(self) -> Array:
        """Two rows: each sample's least value, and its greatest."""
        return np.concatenate(self._extremes, axis=1).astype(np.float64)

    def standardization(self, channels: int, *, keeps_zero: bool) -> tuple[Array, Array]:
        """A centre and a size for each of so many channels, which lie along the last axes.

        They are the mean and the deviation, which unlike extremes also hold for later samples. But
        a channel that is rarely far from its mean must not come out much wider than the others.
        With `keeps_zero` the centres are 0, and the sizes allow for that.
        """
        means, squares = (
            each.reshape(-1, channels).mean(axis=0) / self.count
            for each in (self.total, self.squares)
        )
        reaches = np.abs([each.reshape(-1, channels) - means for each in (self.lows, self.highs)])
        deviations = np.sqrt(np.maximum(squares - means**2, 0))
        sizes = np.maximum(deviations, reaches.max(axis=(0, 1)) / REACH)
        return (0 * means, sizes + np.abs(means) / REACH) if keeps_zero else (means, sizes)

    def channels(self, axis: int = -1) -> tuple[Array, Array]:
        """The least and the greatest value at each index of that axis."""
        lows, highs = (np.moveaxis(np.atleast_1d(e), axis, 0) for e in (self.lows, self.highs))
        lows, highs = (each.reshape(len(each), -1).astype(np.float64) for each in (lows, highs))
        return lows.min(axis=1), highs.max(axis=1)


Statistics = dict[Tensor, Seen]  # without constants, and tensors that no sample reached


@dataclass(frozen=True, eq=False)
class Calibration:
    graph: Graph
    samples: Samples
    statistics: Statistics

    def values(self, task: str) -> Iterator[tuple[Tensor, Array]]:
        """Runs the samples again, for statistics that depend on the first ones."""
        return _values(self.graph, self.samples, task)


def calibrate(graph: Graph, samples: Samples) -> Calibration:
    statistics: Statistics = defaultdict(Seen)
    for tensor, values in _values(graph, samples, "Calibrating"):
        statistics[tensor].add(values)
    return Calibration(graph, samples, dict(statistics))


def _values(graph: Graph, samples: Samples, task: str) -> Iterator[tuple[Tensor, Array]]:
    """For each batch, each float tensor and its values as `Seen.add` takes them."""
    for rows, _, history in samples.run(graph, task, record=True):
        for tensor, turns in history.items():
            if tensor.dtype == "float32" and tensor.type.size:
                each = [for_each(values, len(rows)) for values in turns]
                yield tensor, np.stack(each, axis=1) if each[1:] else each[0][:, None]
