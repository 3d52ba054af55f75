"""Drivers: the C that pads, gathers and tiles around a microkernel, for every instruction set.

Only drivers write `Rows`, size scratch and apply the epilogue. They know no instructions.
"""

from collections.abc import Callable, Iterable
from typing import Any

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers import elementwise, gemm, im2col, window
from micro_engine.kernels.drivers.reduction import accumulate
from micro_engine.kernels.layers import Elementwise, Gemm, Layer, MatMul, Window
from micro_engine.kernels.microkernel import (
    AnyMicrokernel,
    Im2colGemm,
    IndirectGemm,
    LineMicrokernel,
    Microkernel,
)

__all__ = ["accumulate", "drive"]

_DRIVERS: dict[tuple[type, type], Callable[[Any, Any], Iterable[Candidate]]] = {
    (Elementwise, Microkernel): elementwise.binary,
    (Gemm, Im2colGemm): im2col.im2col,
    (Gemm, IndirectGemm): gemm.indirect,
    (Gemm, Microkernel): gemm.in_place,
    (MatMul, Microkernel): gemm.matmul,
    (Window, LineMicrokernel): window.by_lines,
    (Window, Microkernel): window.indirect,
}


def drive(layer: Layer, microkernel: AnyMicrokernel) -> Iterable[Candidate]:
    return _DRIVERS[type(layer), type(microkernel)](layer, microkernel)
