"""The layers of an audio front end. A row of each is one frame."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.reduction import Rowwise
from micro_engine.kernels.rows import last_axis_rows


class Framing(Rowwise):
    """Frames of `length` samples, each `hop` after the one before, times `window`."""

    def __init__(self, node: Node, op: ops.WindowFrames) -> None:
        super().__init__(node, last_axis_rows(node.output))
        self.window, self.length = node.inputs[1].value, node.output.shape[-1]
        self.shift = op.shift
        self.hop = self.input.shape[-1] if node.output.shape[-2] == 1 else op.hop

    @property
    def input_row_bytes(self) -> int:
        return self.hop * self.input.element_bytes

    @property
    def reads_own_row(self) -> bool:
        return self.length <= self.hop and self.rows * self.hop == self.input.size


class Fft(Rowwise):
    """Rows of `samples`, which are padded with zeros to `length`. The `inverse` writes them."""

    def __init__(self, node: Node, op: ops.RealFft) -> None:
        signal = node.output if op.inverse else node.inputs[0]
        super().__init__(node, last_axis_rows(signal))
        self.samples, self.length, self.inverse = signal.shape[-1], op.length, op.inverse


class Energy(Rowwise):
    """Rows of `bins` complex numbers."""

    def __init__(self, node: Node, op: ops.Energy) -> None:
        super().__init__(node, last_axis_rows(node.output))
        self.bins, self.root = self.output.size // self.rows, op.root


class Bank(Rowwise):
    """Rows of `bins` energies, of which each of `bands` reads a range."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, last_axis_rows(node.output))
        self.bins, self.bands = self.input.shape[-1], ops.FilterBank.bands(node.inputs[1].value)

    @cached_property
    def weights(self) -> Array:
        """Those of each band's range, band after band."""
        pairs = zip(self.node.inputs[1].value, self.bands, strict=True)
        return np.concatenate([band[bins.start : bins.stop] for band, bins in pairs])


def layers(node: Node) -> Iterator[Layer]:
    op = node.op
    if isinstance(op, ops.WindowFrames):
        if last_axis_rows(node.inputs[0]) == 1 or node.output.shape[-2] == 1:
            yield Framing(node, op)  # its frames are evenly spaced
    elif isinstance(op, ops.RealFft):
        yield Fft(node, op)
    elif isinstance(op, ops.Energy):
        yield Energy(node, op)
    elif isinstance(op, ops.FilterBank):
        yield Bank(node)
