"""The usual ways in which a kernel's work divides into rows."""

from collections.abc import Sequence

from micro_engine.graph import Tensor
from micro_engine.ops.window import Axis
from micro_engine.program import ReceptiveField, Rows, SampledAxis


def window_rows(source: Tensor, output: Tensor, axis: Axis | SampledAxis, block: int = 1) -> Rows:
    """A row of work is one output position along `axis` of an NHWC tensor: a line of an image
    for the vertical axis, or a pixel for the long axis of a single line."""
    batch = source.shape[0]
    count = batch * axis.outputs
    field = ReceptiveField(source.type.bytes // (batch * axis.inputs), axis)
    return Rows(count, output.type.bytes // count, (field,), block)


def matching_rows(
    count: int,
    inputs: Sequence[Tensor | None],
    output: Tensor,
    *,
    block: int = 1,
    reads_first: bool = False,
) -> Rows:
    """Each operand has `count` rows, and row r of the output needs row r of each input."""
    fields = tuple(ReceptiveField(each.type.bytes // count) if each else None for each in inputs)
    return Rows(count, output.type.bytes // count, fields, block, reads_first)


def last_axis_rows(tensor: Tensor) -> int:
    """How many runs along its last axis a tensor has."""
    return tensor.type.size // tensor.shape[-1] if tensor.shape else 1
