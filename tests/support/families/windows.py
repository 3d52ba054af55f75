"""Pools, and convolutions of unusual shapes and types."""

from micro_engine import ops
from tests.support.graphs import Sketch
from tests.support.layers import source
from tests.support.vectors import as_float


def _pools(sketch, rng):
    for channels in (3, 8, 20):
        for kind in (ops.MaxPool2D, ops.AveragePool2D):
            sketch.add(kind((5, 3)), source(rng, (1, 5, 3, channels)))
            sketch.add(kind((3, 3), (2, 1), "same"), source(rng, (2, 5, 4, channels)))
            sketch.add(kind((2, 2)), source(rng, (1, 4, 6, channels)))
            sketch.add(kind((1, 3), (1, 2), "same"), source(rng, (1, 1, 13, channels)))


def graphs(rng):
    sketch = Sketch()
    _pools(sketch, rng)
    return [sketch.graph(), as_float(sketch.graph(), rng)]
