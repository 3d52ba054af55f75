"""Drivers: the C that pads, gathers and tiles around a microkernel, for every instruction set.

Only drivers write `Rows`, size scratch and apply the epilogue. They know no instructions.
"""

from collections.abc import Iterable

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers import (
    elementwise,
    gemm,
    im2col,
    interleaved,
    matmul,
    merged,
    microfrontend,
    movement,
    planar,
    recurrent,
    resize,
    rowwise,
    window,
)
from micro_engine.kernels.drivers.driver import Drivers
from micro_engine.kernels.drivers.reduction import accumulate
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.microkernel import AnyMicrokernel

__all__ = ["accumulate", "drive"]

_FAMILIES = (
    elementwise,
    gemm,
    im2col,
    interleaved,
    matmul,
    merged,
    microfrontend,
    movement,
    planar,
    recurrent,
    resize,
    rowwise,
    window,
)
_DRIVERS: Drivers = {
    kinds: driver for family in _FAMILIES for kinds, driver in family.DRIVERS.items()
}


def drive(layer: Layer, microkernel: AnyMicrokernel) -> Iterable[Candidate]:
    kinds = type(layer), type(microkernel)
    if isinstance(layer, FourBitGemm) and kinds not in _DRIVERS:
        return ()  # the microkernel reads a byte for each weight from flash
    return _DRIVERS[kinds](layer, microkernel)
