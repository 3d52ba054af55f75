"""A grouped convolution of few channels, as an ordinary one.

A group's few inputs would fill little of a vector. All groups' together fill it, and the weights of
zero cost nothing more.
"""

from collections.abc import Iterator

from micro_engine.kernels.isa.thumb.helium import gemm_s8
from micro_engine.kernels.layers.sliding import MergedGroups
from micro_engine.kernels.microkernel import Im2colGemm, Microkernel


def microkernels(layer: MergedGroups) -> Iterator[Microkernel | Im2colGemm]:
    return gemm_s8.microkernels(layer.gemm)
