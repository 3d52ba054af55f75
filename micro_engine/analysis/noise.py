"""Measures a quantised graph against the float one, both run with the NumPy reference."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.graph import Array, Graph, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.passes.nesting import all_nodes
from micro_engine.quantization import Quantized
from micro_engine.quantization.calibration import Recorder


@dataclass
class Noise:
    """A tensor's signal and quantisation error, each as a sum of squares over all samples."""

    signal: float = 0
    error: float = 0
    count: int = 0

    def add(self, right: Array, given: Array) -> None:
        right = right.astype(np.float64)
        finite = np.isfinite(right)
        self.signal += float(np.square(right[finite]).sum())
        self.error += float(np.square(given[finite] - right[finite]).sum())
        self.count += 1

    @property
    def decibels(self) -> float | None:
        """The signal-to-noise ratio. None if nothing was compared."""
        if not self.error:
            return math.inf if self.count else None
        ratio = self.signal / self.error
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


@dataclass(frozen=True)
class Measurement:
    layers: list[Noise]  # for each of `Quantized.layers`, with all the error that has reached it
    outputs: list[Noise]
    classes: list[tuple[int, int]]  # for each sample, the float and the quantised model's choice


def measure(quantized: Quantized, samples: Iterable[Sequence[Array]]) -> Measurement:
    reference, graph = quantized.reference, quantized.graph
    found = Measurement([Noise() for _ in quantized.layers], [Noise() for _ in graph.outputs], [])
    run_float, run_integer = Recorder(reference), Recorder(graph)
    for inputs in samples:
        stored = [
            ElementType.of(port.tensor.type).store(value) if value.dtype == np.float32 else value
            for port, value in zip(graph.inputs, inputs, strict=True)
        ]
        right, given = run_float(inputs), run_integer(stored)
        for layer, noise in zip(quantized.layers, found.layers, strict=True):
            tensor, (low, high) = layer.node.outputs[0], (layer.needed.low, layer.needed.high)
            # A loop may take fewer turns in one graph than in the other.
            for one, other in zip(right.get(tensor, []), given.get(layer.output, []), strict=False):
                noise.add(np.clip(one, low, high), np.clip(_real(other, layer.output), low, high))
        pairs = [
            (_real(right[old.tensor][0], old.tensor), _real(given[new.tensor][0], new.tensor))
            for old, new in zip(reference.outputs, graph.outputs, strict=True)
        ]
        for pair, noise in zip(pairs, found.outputs, strict=True):
            noise.add(*pair)
        found.classes.append((int(pairs[0][0].argmax()), int(pairs[0][1].argmax())))
    return found


def constant_bytes(graph: Graph) -> int:
    """The size of all weights, biases and other constants, with four bytes for each scale.

    Equal constants count once, as they do in an image.
    """
    operands = (tensor for node in all_nodes(graph) for tensor in node.inputs)
    constants = {(t.type, t.value.tobytes()) for t in operands if t.data is not None}
    scales = (len(type_.quantization.scales) for type_, _ in constants if type_.quantization)
    return sum(type_.bytes for type_, _ in constants) + 4 * sum(scales)


def _real(values: Array, tensor: Tensor) -> Array:
    scale = tensor.type.scale if tensor.type.quantization else 1
    return np.asarray((values.astype(np.float64) - tensor.type.zero_point) * scale)
