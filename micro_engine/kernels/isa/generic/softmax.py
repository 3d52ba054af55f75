"""Softmax in plain C, and the constants that the other instruction sets share."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic.fold import TYPE_NAMES
from micro_engine.kernels.layers.reduction import Softmax
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.ops.softmax import SUM_INTEGER_BITS, int16_tables
from micro_engine.program import Code

# The cycles for an element and for a row, by the input's type.
_CYCLES = {"int8": (32, 90), "int16": (45, 70), "float32": (60, 30)}
# Taylor's series for 2^x, from the constant on. For |x| <= 1/2 it is within 2^-22.
POWER_OF_TWO = tuple(math.log(2) ** n / math.factorial(n) for n in range(7))


def microkernels(layer: Softmax) -> Iterator[RowwiseMicrokernel]:
    if accepts(layer):
        for_element, for_row = _CYCLES[layer.input.dtype]
        yield microkernel(layer, code(layer, "c"), layer.depth * for_element + for_row)


def accepts(layer: Softmax) -> bool:
    """In a shorter int8 row, the sum of exponentials cannot saturate."""
    if layer.input.dtype == "float32":
        return layer.op.beta < 1e38  # times log2(e), it is finite
    return layer.input.dtype == "int16" or layer.depth < 1 << SUM_INTEGER_BITS


def microkernel(layer: Softmax, function: Code, row_cycles: float) -> RowwiseMicrokernel:
    pack = partial(_constants, layer)
    return RowwiseMicrokernel(function, layer.rows * row_cycles, pack, reads_first=True)


def code(layer: Softmax, suffix: str) -> Code:
    """A float's exponential takes so long that one function serves every depth."""
    if layer.input.dtype == "float32":
        series = tuple(f"{term:#.9g}f" for term in POWER_OF_TWO)
        return c_function("generic/softmax_f32", f"softmax_f32_{suffix}", ROWWISE, series=series)
    kind, output = TYPE_NAMES[layer.input.dtype], layer.output
    return c_function(
        f"generic/softmax_{kind}",
        f"softmax_{kind}_k{layer.depth}_{suffix}",
        ROWWISE,
        depth=layer.depth,
        result=C_TYPES[output.dtype],
        bits=8 * output.element_bytes,
    )


def _constants(layer: Softmax) -> Array:
    op, source = layer.op, layer.input
    if source.dtype == "float32":
        factor = np.float32(op.beta * math.log2(math.e))
        return np.array([factor.view(np.int32), layer.depth], np.int32)
    if source.dtype == "int8":
        return op.exponentials(source)[::-1].astype(np.int32)
    # Both roundings of a negative number, as one of its magnitude. The limit keeps that in range.
    mantissa, shift = op.multiplier(source)
    left, right = max(shift, 0), max(-shift, 0)
    words = [op.reach(source), left, 2 * mantissa, (1 << 31) - 1, 1 << right >> 1, right]
    return np.concatenate(
        [np.array(words).astype(np.int32).view(np.int16), *int16_tables()], dtype=np.int16
    )
