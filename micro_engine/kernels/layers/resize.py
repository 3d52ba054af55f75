"""Resizing an image."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.resize import FRACTION_BITS
from micro_engine.program import SampledAxis


class Taps(NamedTuple):
    """Where the outputs of one axis lie. The arrays have an entry for each."""

    inputs: int
    indices: Array  # of the input at or before it
    weights: Array  # of the input after that, which is not read if this is 0

    @classmethod
    def of(cls, node: Node, axis: int) -> "Taps":
        assert isinstance(node.op, ops.Resize)
        indices, weights = node.op.taps(node, axis)
        return cls(node.inputs[0].shape[axis], indices, weights * (node.op.method != "nearest"))

    @property
    def outputs(self) -> int:
        return len(self.indices)

    @property
    def axis(self) -> SampledAxis:
        """Coordinates need not rise. Where they fall, more of the input is kept."""
        starts = np.minimum.accumulate(self.indices[::-1])[::-1]
        ends = np.maximum.accumulate(self.indices + 1 + (self.weights > 0))
        return SampledAxis(self.inputs, tuple(starts.tolist()), tuple(ends.tolist()))

    @property
    def bits(self) -> int:
        """The fraction bits that the weights need: 2 for a doubling with half-pixel centres."""
        used = int(np.bitwise_or.reduce(self.weights)) | 1 << FRACTION_BITS
        return FRACTION_BITS + 1 - (used & -used).bit_length()


class Resize(Layer):
    """Its weights are floats for a float image, and else have `FRACTION_BITS`."""

    def __init__(self, node: Node, y: Taps, x: Taps) -> None:
        super().__init__(node)
        self.y, self.x, self.channels = y, x, self.input.shape[3]
        self.blends = bool(y.weights.any() or x.weights.any())
        self.pixel_bytes = self.channels * self.input.element_bytes
        self.lines = self.input.shape[0] * y.outputs


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.Resize) and not node.op.is_in_float32:
        y, x = Taps.of(node, 1), Taps.of(node, 2)
        yield Resize(node, y, x)
        if y.inputs == y.outputs == 1 < x.outputs:
            yield Resize(node, x, y)  # a single line streams as an image one pixel wide
