"""Tells whether a quantised graph keeps to `--min-snr` and `--max-accuracy-drop`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from micro_engine.errors import Error
from micro_engine.graph import Array, Graph
from micro_engine.quantization.noise import (
    Measurement,
    chosen_classes,
    decibels,
    measure,
    noise_ratio,
)
from micro_engine.quantization.parts import Part
from micro_engine.quantization.ranges import tail_length
from micro_engine.quantization.request import Request
from micro_engine.quantization.samples import Samples

_TAILS = 4  # beyond the greatest value seen: as many samples again go further one time in fifty
_LARGEST_GAIN = 1.5


@dataclass(frozen=True)
class Bounds:
    request: Request
    model: Graph  # in float
    parts: Sequence[Part]
    everything: Samples
    unseen: Samples  # by calibration, unless there are too few to hold any out
    labels: Array | None

    def noise(self, graph: Graph, most_samples: int) -> float:
        """One figure for all that the bounds depend on, by which to compare graphs."""
        found = measure(graph, self.unseen.thinned(most_samples), self.parts)
        ratios = found.ratios + noise_ratio(self._risk(graph), found.signal.mean(axis=0))
        return float(ratios[np.isfinite(ratios)].sum())

    def might_hold(self, graph: Graph) -> bool:
        """The quick test of a search. Accuracy moves in whole samples, so it needs them all."""
        samples = self.unseen if self.request.max_accuracy_drop is None else self.everything
        return not self._miss(graph, measure(graph, samples, self.parts), is_picked=True)

    def miss(self, graph: Graph) -> str | None:
        """How the graph misses a bound, on the unseen samples or on all."""
        return self._miss(graph, measure(graph, self.everything, self.parts, unbroken=True))

    def _miss(self, graph: Graph, found: Measurement, is_picked: bool = False) -> str | None:
        """A search among many favours what was lucky, so a graph that it picks needs more to spare:
        one decibel, and two standard errors of accuracy in place of one."""
        least, most = self.request.min_snr, self.request.max_accuracy_drop
        unseen, risk = found.of(self.unseen.rows), self._risk(graph)
        if least is not None:
            reached = decibels(max(each.likely_ratios(risk).max() for each in (unseen, found)))
            if reached < least + is_picked:
                return f"can be relied on for only {reached:.1f} dB"
        if most is not None:
            losses = self._losses(found)
            likely = losses.mean() + (1 + is_picked) * math.sqrt(np.abs(losses).sum()) / len(losses)
            if (drop := 100 * max(likely, self._losses(unseen).mean())) > most:
                return f"may lose {drop:.2f} points of accuracy"
        return None

    def _losses(self, found: Measurement) -> Array:
        """1 for a sample that only the float model gets right, and -1 for the opposite. Without
        labels, every choice that changes is taken to be a loss."""
        before = chosen_classes(self.everything.outputs[0][found.rows])
        truth = before if self.labels is None else self.labels[found.rows]
        return np.asarray((before == truth).astype(int) - (found.classes == truth))

    def _risk(self, graph: Graph) -> Array:
        """For each part, the error that one sample beyond all those seen adds to the mean."""
        if not self._louder:
            return np.zeros(len(self.parts))
        worst = measure(graph, self._louder, self.parts).error.max(axis=0)
        return np.asarray(worst / len(self.everything))

    @cached_property
    def _louder(self) -> Samples | None:
        """For each part, the sample in which it peaks, with its inputs enlarged as far as their
        tails make likely. Where an output grows fast, as an exponential does, saturating one such
        sample is worse than rounding all the others."""
        samples = self.everything
        if self.request.min_snr is None or self.request.io != "float32" or samples.states:
            return None
        peaks = (np.abs(samples.outputs[p.output][:, p.mask], dtype=float) for p in self.parts)
        rows = sorted({int(each.max(axis=1, initial=0).argmax()) for each in peaks})
        inputs = [_enlarged(each, rows) for each in samples.inputs]
        with suppress(Error):  # the float model may not bear them itself
            return Samples.of(self.model, zip(*inputs, strict=True))
        return None


def _enlarged(values: Array, rows: Sequence[int]) -> Array:
    if values.dtype != np.float32 or not values.any():
        return values[rows]
    peaks = np.abs(values).reshape(len(values), -1).max(axis=1)
    gain = min(1 + _TAILS * tail_length(peaks) / peaks.max(), _LARGEST_GAIN)
    return np.asarray(values[rows] * np.float32(gain))
