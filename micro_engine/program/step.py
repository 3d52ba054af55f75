"""A kernel bound to its operands."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from micro_engine.graph import Array, Origin, Tensor
from micro_engine.ops.window import Axis
from micro_engine.program.code import Code


@dataclass(frozen=True)
class SampledAxis:
    """An axis with no whole stride, as a resize has. Each tuple rises, with an entry an output."""

    inputs: int
    starts: tuple[int, ...]  # the first input that this output or any later one reads
    ends: tuple[int, ...]  # the end of what this output and all earlier ones read

    @property
    def outputs(self) -> int:
        return len(self.starts)


@dataclass(frozen=True)
class ReceptiveField:
    """Which bytes of an input each row of work reads."""

    row_bytes: int
    # The axis that it walks: rows count the batch, then its outputs. None: row r reads row r.
    axis: Axis | SampledAxis | None = None
    is_late: bool = (
        False  # a call may read it after it has written all its rows, as an epilogue does
    )

    def start(self, row: npt.ArrayLike) -> Array:
        """The first byte that this row or any later one reads."""
        return self._edge(np.asarray(row), is_end=False)

    def end(self, row: npt.ArrayLike) -> Array:
        """The end of what this row and all earlier ones read."""
        return self._edge(np.asarray(row), is_end=True)

    def _edge(self, row: Array, is_end: bool) -> Array:
        if not (axis := self.axis):
            return np.asarray((row + is_end) * self.row_bytes)
        image, line = np.divmod(row, axis.outputs)
        if isinstance(axis, SampledAxis):
            inside = np.take(axis.ends if is_end else axis.starts, line)
        else:
            reached = line * axis.stride - axis.before + axis.span * is_end
            inside = np.minimum(np.maximum(reached, 0), axis.inputs)
        return np.asarray((image * axis.inputs + inside) * self.row_bytes)


@dataclass(frozen=True)
class Rows:
    """How a kernel's work divides. It can be called on any range of rows, in rising order.

    Overlaps and ring buffers are planned from this alone, so it is a promise that the kernel
    must keep. If an input's `ReceptiveField` has an `axis`, it finds each row through `me_at`.
    """

    count: int = 1
    output_bytes: int = 0  # what a row writes of output 0; 0 if any row may write all of it
    inputs: tuple[
        ReceptiveField | None, ...
    ] = ()  # None, or beyond the end: any row may read all of it
    block: int = 1  # while it still reads for row r, it may write up to row r + block - 1
    reads_first: bool = False  # it reads each part of an input row before writing that part
    keeps_scratch: bool = True  # from call to call; if not, other steps may use it in between
    has_gaps: bool = False  # it leaves some bytes of each output row as other steps write them
    # What a row writes of output 1, or 0 as for output 0. That output is never in a ring.
    second_output_bytes: int = 0

    @property
    def ahead_bytes(self) -> int:
        """What it writes beyond the present row. That cannot overlap the input, so it costs RAM."""
        return (self.block - 1) * self.output_bytes

    def bytes_written(self, index: int) -> int:
        """By one row, of that output; 0 if any row may write all of it."""
        return {0: self.output_bytes, 1: self.second_output_bytes}.get(index, 0)

    def receptive_field(self, index: int) -> ReceptiveField | None:
        return self.inputs[index] if index < len(self.inputs) else None


WHOLE = Rows()


@dataclass(frozen=True, eq=False)
class Step:
    name: str
    kernel: Code | None  # None for a view, and for the test of a loop or a branch
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origins: tuple[Origin, ...] = ()
    parameters: bytes = b""
    rows: Rows = WHOLE
    scratch_bytes: int = 0
    cycles: int = 0  # an estimate, with the waits for flash

    @property
    def constant_bytes(self) -> int:
        return sum(tensor.type.bytes for tensor in self.inputs if tensor.data is not None)
