"""Any function from one byte to another, as a table."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.microkernel import Microkernel


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if layer.function == "lookup":
        yield Formula.of(layer).microkernel(7)
