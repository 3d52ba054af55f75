"""The drivers of a convolution whose groups are merged, which are those of an ordinary one."""

from collections.abc import Iterator

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers.driver import Drivers
from micro_engine.kernels.drivers.gemm import in_place
from micro_engine.kernels.drivers.im2col import im2col
from micro_engine.kernels.layers.sliding import MergedGroups
from micro_engine.kernels.microkernel import Im2colGemm, Microkernel


def merged(layer: MergedGroups, microkernel: Microkernel | Im2colGemm) -> Iterator[Candidate]:
    if isinstance(microkernel, Im2colGemm):
        return im2col(layer.gemm, microkernel)
    return in_place(layer.gemm, microkernel)


DRIVERS: Drivers = {(MergedGroups, Microkernel): merged, (MergedGroups, Im2colGemm): merged}
