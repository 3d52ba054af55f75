"""Tells whether a quantised graph keeps to `--min-snr` and `--max-accuracy-drop`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, Graph
from micro_engine.quantization.noise import Measurement, chosen_classes, decibels, measure
from micro_engine.quantization.parts import Part
from micro_engine.quantization.request import Request
from micro_engine.quantization.samples import Samples


@dataclass(frozen=True)
class Bounds:
    request: Request
    parts: Sequence[Part]
    everything: Samples
    unseen: Samples  # by calibration, unless there are too few to hold any out
    labels: Array | None

    def might_hold(self, graph: Graph) -> bool:
        """The quick test of a search. Accuracy moves in whole samples, so it needs them all."""
        if self.request.max_accuracy_drop is None:
            return not self._miss(measure(graph, self.unseen, self.parts))
        return not self.miss(graph, unbroken=False)

    def miss(self, graph: Graph, *, unbroken: bool = True) -> str | None:
        """How the graph misses a bound, on the unseen samples or on all."""
        found = measure(graph, self.everything, self.parts, unbroken=unbroken)
        return self._miss(found.of(self.unseen.rows)) or self._miss(found)

    def _miss(self, found: Measurement) -> str | None:
        least, most = self.request.min_snr, self.request.max_accuracy_drop
        if least is not None and (reached := decibels(found.likely_ratios.max())) < least:
            return f"can be relied on for only {reached:.1f} dB"
        if most is None:
            return None
        # Without labels, every choice that changes is taken to be a loss.
        before = chosen_classes(self.everything.outputs[0][found.rows])
        truth = before if self.labels is None else self.labels[found.rows]
        changes = (before == truth).astype(int) - (found.classes == truth)
        # The search picks what has been lucky, so all samples must clear it by a standard error.
        margin = math.sqrt(np.abs(changes).sum()) * (len(changes) == len(self.everything))
        drop = 100 * (changes.sum() + margin) / len(changes)
        return f"may lose {drop:.2f} points of accuracy" if drop > most else None
