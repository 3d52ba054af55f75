"""Reductions, normalisations, resizing and products of two activations."""

from micro_engine import ops
from tests.support.graphs import Sketch
from tests.support.layers import source
from tests.support.vectors import as_float


def _matrix_products(sketch, rng):
    for rows, depth, columns in [(2, 1, 2), (3, 7, 5), (4, 16, 4), (5, 70, 3), (1, 9, 6)]:
        for transposed in (False, True):
            right = (columns, depth) if transposed else (depth, columns)
            operands = source(rng, (2, rows, depth)), source(rng, (2, *right))
            sketch.add(ops.MatMul(transposed), *operands, scale=0.05 * depth**0.5, zero_point=3)


def graphs(rng):
    sketch = Sketch()
    _matrix_products(sketch, rng)
    return [sketch.graph(), as_float(sketch.graph(), rng)]
