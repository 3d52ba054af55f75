"""The contract of a GEMM whose im2col buffer interleaves the whole windows of one tile.

No offset in that buffer depends on the layer, so one function serves layers of every shape.
"""

from dataclasses import dataclass

from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype
from micro_engine.program import Code

INTERLEAVE = Prototype(
    "me_interleave_fn",
    "void *buffer, const void *input, int32_t count, int32_t moves",
    "Adds `count` inputs to one pixel's window, and returns where its next one goes. If `moves` "
    "is 0 rather than 1, it repeats the word at `input`.",
    "void *",
)
GEMM_TILE = Prototype(
    "me_gemm_tile_fn",
    "const void *buffer, const void *weights, int8_t *output, int32_t count",
    "Computes all filters for the first `count` pixels of one tile.",
)


@dataclass(frozen=True, kw_only=True)
class InterleavedGemm(Microkernel):
    """A `GEMM_TILE` function. Each pixel's window starts one word after the last pixel's."""

    interleave: Code
    interleave_cycles: float  # for each input
    buffer_bytes: int
