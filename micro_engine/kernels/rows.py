"""The usual ways in which a kernel's work divides into rows."""

from collections.abc import Sequence

from micro_engine.graph import Tensor
from micro_engine.ops.window import Axis, Window
from micro_engine.program import ReceptiveField, Rows


def image_rows(source: Tensor, output: Tensor, window: Window, block: int = 1) -> Rows:
    """A row of work is a line of the output image."""
    batch = source.shape[0]
    count = batch * window.y.outputs
    reach = ReceptiveField(source.type.bytes // (batch * window.y.inputs), window.y)
    return Rows(count, output.type.bytes // count, (reach,), block)


def matching_rows(
    count: int,
    inputs: Sequence[Tensor | None],
    output: Tensor,
    *,
    block: int = 1,
    reads_first: bool = False,
) -> Rows:
    """Each operand has `count` rows, and row r of the output needs row r of each input."""
    reaches = tuple(
        ReceptiveField(tensor.type.bytes // count) if tensor else None for tensor in inputs
    )
    return Rows(count, output.type.bytes // count, reaches, block, reads_first)


def last_axis_rows(tensor: Tensor) -> int:
    """How many runs along its last axis a tensor has."""
    return tensor.type.size // tensor.shape[-1] if tensor.shape else 1


def sequence_rows(source: Tensor, output: Tensor, axis: Axis, block: int = 1) -> Rows:
    """A row of work is an output pixel of a single image that is one pixel high or wide."""
    return Rows(
        axis.outputs,
        output.type.bytes // axis.outputs,
        (ReceptiveField(source.type.bytes // axis.inputs, axis),),
        block,
    )
