"""The contract of a convolution on planes. `layers/planes.py` has a picture of them."""

from dataclasses import dataclass

from micro_engine.kernels.layers.planes import Planes
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Prototype
from micro_engine.program import Code

PLANAR = Prototype(
    "me_planar_fn",
    "void *scratch, const void *runs, const void *weights, int8_t *output, int32_t pixels, "
    "int32_t lines",
    "For each group: copies its channels to the planes by `runs`, and computes its filters.",
)
RUN_BYTES = 12  # of a `me_plane_run` on a 32-bit core


@dataclass(frozen=True, kw_only=True)
class PlanarMicrokernel(Microkernel):
    """A `PLANAR` function, which reads its weights once for each filling of the planes."""

    planes: Planes
    fill: Code  # a `FILL` function that counts int16
    planes_at: int  # the scratch before them is its own
    spare_bytes: int  # that it may read beyond the planes
