"""The integer stages before an FFT and after a filter bank. A row of each is one frame."""

from collections.abc import Iterator

from micro_engine import ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.reduction import Rowwise
from micro_engine.kernels.rows import last_axis_rows
from micro_engine.ops.microfrontend import LOG_CORRECTIONS

STAGE_NAMES: dict[type, str] = {
    ops.IntegerLog: "integer_log",
    ops.IntegerSqrt: "integer_sqrt",
    ops.Pcan: "pcan",
    ops.SpectralSubtraction: "spectral_subtraction",
}


class Scaling(Rowwise):
    """Rows of an `AutoScale`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, last_axis_rows(node.inputs[0]))


class BandStage(Layer):
    """One of `STAGE_NAMES`, on `frames` of `bands`."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.name = STAGE_NAMES[type(node.op)]
        self.frames, self.bands = last_axis_rows(node.inputs[0]), self.input.shape[-1]
        self.second = node.inputs[1] if node.inputs[1:] else None  # shifts, or noise
        self.table = node.inputs[2] if node.inputs[2:] else None
        if isinstance(node.op, ops.IntegerLog):
            self.table = Tensor.constant("corrections", LOG_CORRECTIONS)

    @property
    def is_recurrent(self) -> bool:
        """Whether a frame needs the second output of the one before, so that one call takes all."""
        return isinstance(self.node.op, ops.SpectralSubtraction)


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.AutoScale):
        yield Scaling(node)
    elif type(node.op) in STAGE_NAMES:
        yield BandStage(node)
