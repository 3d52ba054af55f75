"""Smooth float functions from a table of polynomials: see `layers.piecewise`."""

from collections.abc import Iterator
from dataclasses import replace

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.layers.piecewise import PIECES, TERMS, piecewise
from micro_engine.kernels.microkernel import Microkernel


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if not (pieces := piecewise(layer)):
        return
    plain, polynomial = Formula.of(layer), f"terms[{TERMS - 1}]"
    for power in reversed(range(TERMS - 1)):
        polynomial = f"terms[{power}] + rest * ({polynomial})"
    steps = (
        f"const uint32_t piece = me_to_bits(x + {pieces.rounder}f) - {pieces.first_bits:#x}u",
        f"const bool is_tabled = piece < {PIECES}u" + " && x < 0.0f" * pieces.is_rectified,
        f"const int32_t index = (int32_t)(piece % {PIECES}u)",
        f"const float *terms = table + index * {TERMS}",
        f"const float rest = x - (float)(index - {PIECES // 2}) * {pieces.width}f",
        f"const float tabled = {polynomial}",
    )
    comment = f"The {layer.function} of each element, by a polynomial for each {pieces.width} of x."
    result = f"is_tabled ? tabled : ({plain.result})"
    formula = replace(plain, comment=comment, steps=steps, result=result, table=pieces.table)
    yield formula.microkernel(50)
