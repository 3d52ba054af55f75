"""Any arithmetic or comparison that cannot fail, by the reference kernel's formula. On contiguous
runs the loop has no strides to apply, and a compiler can vectorise it."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.reference.arithmetic import expression

_SAVED_CYCLES = 8


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    """Quantised sums have `vadd`."""
    is_sum = layer.function in ("add", "sub") and layer.input.quantization
    if not is_sum and not (found := expression(layer.node)).invalid:
        yield Formula.of(layer).microkernel(found.cycles - _SAVED_CYCLES)
