"""Smooth float functions as tables of polynomials, which need no division and no exponential.

A piece is centred on a multiple of its width, so adding a large constant to x rounds it to its
piece, whose number is then in the low bits of the sum. An x beyond the table, or a NaN, takes the
reference kernel's formula.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.ops.fixed_point import single
from micro_engine.ops.unary import FUNCTIONS

PIECES = 64
TERMS = 6  # of a polynomial

# With these widths, the polynomials are within 1e-7 of each function's size.
_WIDTHS = dict.fromkeys(("elu", "exp", "logistic"), 0.5)
_WIDTHS |= dict.fromkeys(("erf", "gelu", "gelu_tanh", "tanh"), 0.25)


class Piecewise(NamedTuple):
    width: float
    table: Array  # [PIECES, TERMS] float32: the coefficients of each piece, from the constant up
    is_rectified: bool  # the table is for x <= 0, and any other x is its own output

    @property
    def rounder(self) -> float:
        """Floats near it are `width` apart. x plus it has the bits `first_bits` + x's piece."""
        return ((3 << 22) + PIECES // 2) * self.width

    @property
    def first_bits(self) -> int:
        return int(np.float32((3 << 22) * self.width).view(np.int32))


def piecewise(layer: Unary) -> Piecewise | None:
    op = layer.node.op
    if (
        not isinstance(op, ops.Unary)
        or op.function not in _WIDTHS
        or not layer.has_dtype("float32")
    ):
        return None
    is_elu = op.function == "elu"
    table = _table(op.function) * (single(op.alpha) if is_elu else 1)
    if np.abs(table).max() > 1e30:
        return None
    return Piecewise(_WIDTHS[op.function], table.astype(np.float32), is_elu)


@cache
def _table(function: str) -> Array:
    """Each polynomial passes through the function at Chebyshev's points."""
    half, table = _WIDTHS[function] / 2, np.zeros((PIECES, TERMS))

    def real(x: Array) -> Array:
        return np.asarray(np.expm1(x) if function == "elu" else FUNCTIONS[function](x, 1))

    for piece, centre in enumerate((np.arange(PIECES) - PIECES // 2) * 2 * half):
        points = np.polynomial.chebyshev.chebpts1(TERMS)
        values, first = real(centre + half * points), 0
        if real(np.array([centre]))[0] == 0:  # f(x) / x is fitted, so small results stay accurate
            values, first = values / points, 1
        terms = np.polynomial.polynomial.polyfit(points, values, TERMS - 1 - first)
        # Rounding drops the bits that depend on this computer's library of functions.
        unit = 2.0 ** (np.frexp(max(np.abs(terms).max(), 2**-26))[1] - 30)
        table[piece, first:] = np.rint(terms / unit) * unit
    return np.asarray(table / half ** np.arange(TERMS) + 0.0)
