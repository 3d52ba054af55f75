"""Elementwise operators and conversions."""

from micro_engine import ops
from tests.support.graphs import Sketch
from tests.support.layers import pick, source
from tests.support.vectors import as_float


def _broadcasts(sketch, rng):
    for shapes in [((3, 5, 20), (20,)), ((7,), (2, 3, 7)), ((4, 9), ()), ((3, 1), (3, 17))]:
        for op in (ops.Add(pick(rng, "none", "relu")), ops.Binary("mul"), ops.Binary("sub")):
            operands = (source(rng, shape) for shape in shapes)
            sketch.add(op, *operands, scale=0.05, zero_point=rng.integers(-128, 128))


def graphs(rng):
    sketch = Sketch()
    _broadcasts(sketch, rng)
    return [sketch.graph(), as_float(sketch.graph(), rng)]
