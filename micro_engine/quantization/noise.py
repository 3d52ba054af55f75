"""Measures a quantised graph against the float one, both run with the NumPy reference."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, Graph, Tensor
from micro_engine.quantization.parts import Part
from micro_engine.quantization.rewriting import Layer
from micro_engine.quantization.samples import Run, Samples

# What a figure must clear its bound by: so many standard errors, and then 0.5 dB for what no
# sample has shown.
_DEVIATIONS, _GUARD = 2, 10**0.05


@dataclass(frozen=True)
class Measurement:
    """The float model's outputs, and the quantised one's errors, as sums of squares."""

    rows: Array  # the numbers of the samples
    blocks: Array  # the block of each; samples of different blocks are independent
    signal: Array  # [samples, parts]
    error: Array
    elements: Sequence[Array]  # of each output, over the samples: signal, error, values not 0
    classes: Array  # for each sample, the quantised model's choice

    def of(self, rows: Array) -> "Measurement":
        """For some of its samples. It has no `elements`."""
        at = np.isin(self.rows, rows)
        signal, error = self.signal[at], self.error[at]
        return Measurement(self.rows[at], self.blocks[at], signal, error, (), self.classes[at])

    def noise(self, risk: Array | float = 0) -> float:
        """One figure for all parts, with `risk` added to each sample's error."""
        ratios = self.ratios + self._risked(risk)
        return float(ratios[np.isfinite(ratios)].sum())

    @property
    def ratios(self) -> Array:
        """Each part's noise over its signal."""
        return noise_ratio(self.error.sum(axis=0), self.signal.sum(axis=0))

    def likely_ratios(self, risk: Array) -> Array:
        """What `ratios` is unlikely to exceed on other samples, with `risk` added to each error."""
        excess = self.error - np.nan_to_num(self.ratios, posinf=0) * self.signal
        spread = [np.linalg.norm(np.bincount(self.blocks, each)) for each in excess.T]
        deviations = noise_ratio(np.array(spread), self.signal.sum(axis=0))
        return np.asarray((self.ratios + _DEVIATIONS * deviations) * _GUARD + self._risked(risk))

    def _risked(self, risk: Array | float) -> Array:
        return noise_ratio(np.asarray(risk), self.signal.mean(axis=0))


def measure(
    graph: Graph, samples: Samples, parts: Sequence[Part], *, unbroken: bool = False
) -> Measurement:
    """With `unbroken`, state is carried through the whole stream, as it will be on the device."""
    rows, sums, classes = [], [], []
    elements = [np.zeros((3, *port.tensor.shape)) for port in graph.outputs]
    for run in _runs(graph, samples, unbroken, "Measuring the noise"):
        squares = []
        for (_, tensor), given, right in zip(
            graph.outputs, run.outputs, samples.outputs, strict=True
        ):
            is_float = right.dtype == np.float32
            right = right[run.rows].astype(np.float64)
            error = (_real(given, tensor) if is_float else given) - right
            squares.append(np.square([right, np.nan_to_num(error, nan=1e38), right != 0]))
        for total, each in zip(elements, squares, strict=True):
            total += each.sum(axis=1)
        sums.append([squares[part.output][:2, ..., part.mask].sum(axis=-1) for part in parts])
        rows.append(run.rows)
        classes.append(chosen_classes(run.outputs[0]))
    numbers, (signal, error) = np.concatenate(rows), np.concatenate(sums, axis=2).transpose(1, 2, 0)
    blocks = numbers // samples.length
    return Measurement(numbers, blocks, signal, error, elements, np.concatenate(classes))


def layer_noise(
    reference: Graph, graph: Graph, layers: Sequence[Layer], samples: Samples, *, unbroken: bool
) -> dict[Layer, float]:
    """For each layer that a sample reaches, all the noise that has reached it, over its signal."""
    sums: dict[Layer, Array] = {}
    runs = (_runs(each, samples, unbroken, "Measuring layers", True) for each in (reference, graph))
    for right, given in zip(*runs, strict=True):
        for layer in layers:
            bounds = layer.needed.low, layer.needed.high
            turns = (
                right.history.get(layer.node.outputs[0], []),
                given.history.get(layer.output, []),
            )
            # A loop may take fewer turns in one graph than in the other.
            for one, other in zip(*turns, strict=False):
                one, other = np.broadcast_arrays(one, _real(other, layer.output))
                one, other = (np.clip(each[np.isfinite(one)], *bounds) for each in (one, other))
                signal, error = one.astype(np.float64), other - one
                sums[layer] = sums.get(layer, 0) + np.array([error @ error, signal @ signal])
    return {layer: float(noise_ratio(*each)) for layer, each in sums.items()}


def noise_ratio(error: Array, signal: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(error > 0, error / signal, 0)


def decibels(ratio: Array | float) -> float:
    """The signal-to-noise ratio, for that ratio of noise to signal."""
    return -10 * math.log10(ratio) if ratio else math.inf


def chosen_classes(scores: Array) -> Array:
    """For each sample, the index of the greatest score."""
    return np.asarray(scores.reshape(len(scores), -1).argmax(axis=1))


def _runs(
    graph: Graph, samples: Samples, unbroken: bool, task: str, record: bool = False
) -> Iterator[Run]:
    wanted = set(samples.rows.tolist())
    for run in (samples.unbroken() if unbroken else samples).run(graph, task, record=record):
        if run.rows[0] in wanted:  # a batch of an unbroken stream is one sample
            yield run


def _real(values: Array, tensor: Tensor) -> Array:
    scale = tensor.type.scale if tensor.type.quantization else 1
    return np.asarray((values.astype(np.float64) - tensor.type.zero_point) * scale)
