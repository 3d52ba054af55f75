"""The prototype of layers that compute each row by itself, and the record of their microkernels."""

from dataclasses import dataclass

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype

ROWWISE = Prototype(
    "me_rowwise_fn",
    "const void *input, void *output, int32_t rows, const void *constants, void *scratch",
    "Computes one row of output or more, each from the same row of input.",
)


@dataclass(frozen=True, kw_only=True)
class RowwiseMicrokernel(Microkernel):
    """A `ROWWISE` function."""

    clamps: bool = True
    reads_first: bool = False  # as for `Rows`
    scratch_bytes: int = 0
    visited_bytes: float | None = None  # as for a `Candidate`
