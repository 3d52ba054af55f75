"""Tells whether a quantised graph keeps to `--min-snr` and `--max-accuracy-drop`."""

import math
from collections.abc import Iterator, Sequence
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
)
from micro_engine.quantization.parts import Part
from micro_engine.quantization.ranges import tail_length
from micro_engine.quantization.request import Request
from micro_engine.quantization.samples import Samples, magnitudes

_TAILS = 4  # beyond the greatest value seen: as many samples again go further one time in fifty
_LARGEST_GAIN = 1.25
_LEAST_UNSEEN = 12  # samples, for their standard error to mean anything
_CERTAINTY = 3  # of n samples, none shows a change that has a chance of 3 / n one time in twenty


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
        return found.noise(self._risk(graph))

    def might_hold(self, graph: Graph) -> bool:
        """The quick test of a search. Accuracy moves in whole samples, so it needs them all."""
        samples = self.unseen if self.request.max_accuracy_drop is None else self.everything
        return not self._miss(graph, measure(graph, samples, self.parts), luck=1)

    def miss(self, graph: Graph, luck: int = 0) -> str | None:
        """How the graph misses a bound, on the unseen samples or on all."""
        return self._miss(graph, measure(graph, self.everything, self.parts, unbroken=True), luck)

    def doubts(self) -> Iterator[str]:
        """A note for each bound that so few samples cannot vouch for."""
        count, most = len(self.everything), self.request.max_accuracy_drop
        is_few = len(self.unseen) < _LEAST_UNSEEN or len(self.unseen) == count
        if self.request.min_snr is not None and is_few:
            yield (
                f"fewer than {_LEAST_UNSEEN} samples were held out, so new ones may miss "
                "--min-snr; give a few hundred"
            )
        if most is not None and (blind := 100 * _CERTAINTY / count) > most:
            yield (
                f"{count:,} samples cannot rule out a loss of {min(blind, 100):.2g} points of "
                "accuracy; give more, or check the result with `evaluate`"
            )

    def _miss(self, graph: Graph, found: Measurement, luck: int) -> str | None:
        """A search among many graphs favours a lucky one. It therefore asks for `luck` more
        decibels, and as many more standard errors of accuracy."""
        least, most = self.request.min_snr, self.request.max_accuracy_drop
        unseen, risk = found.of(self.unseen.rows), self._risk(graph)
        if least is not None:
            reached = decibels(max(each.likely_ratios(risk).max() for each in (unseen, found)))
            if reached < least + luck:
                return f"can be relied on for only {reached:.1f} dB"
        if most is not None:
            losses = self._losses(found)
            likely = losses.mean() + (1 + luck) * math.sqrt(np.abs(losses).sum()) / len(losses)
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
    """Those samples, moved further from the mean."""
    if values.dtype != np.float32 or not values.size:
        return values[rows]
    mean, deviation = values.mean(axis=0), values.std(axis=0)
    peaks = magnitudes((values - mean) / np.where(deviation > 0, deviation, 1))
    gain = min(1 + _TAILS * tail_length(peaks) / max(peaks.max(), 1), _LARGEST_GAIN)
    # What has never gone beyond a limit, such as 0, may not be able to.
    low, high = (
        each if (values == each).sum() > 1 else None for each in (values.min(), values.max())
    )
    return np.asarray(np.clip(mean + (values[rows] - mean) * gain, low, high), np.float32)
