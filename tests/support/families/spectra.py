"""The float layers of an audio front end."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.graphs import Sketch, variable


def _floats(*shape):
    return variable(shape, "float32")


def _transforms(sketch):
    """Each radix in a first pass and in a later one, and padding that ends anywhere in a leg."""
    for length, samples, rows in [
        *((1, 1, 2), (2, 2, 2), (12, 12, 2), (15, 11, 2), (44, 44, 2), (70, 3, 1)),
        *((16, 16, 6), (128, 128, 2), (80, 61, 2), (96, 72, 2)),
    ]:
        sketch.add(ops.RealFft(length), _floats(rows, samples))
    for length in (9, 12):
        sketch.add(ops.RealFft(length, inverse=True), _floats(2, length // 2 + 1, 2))


def _frames(sketch, rng):
    """Frames that overlap, that leave gaps, and that are the only ones of their signals."""
    for dtype, shape, length, hop in [
        ("int16", (50,), 19, 7),
        ("int16", (1, 20), 3, 5),
        ("int16", (3, 16), 16, 1),
        ("float32", (1, 41), 21, 4),
        ("float32", (2, 13), 6, 3),
    ]:
        window = Tensor.constant("window", rng.random(length, np.float32))
        sketch.add(ops.WindowFrames(hop), variable(shape, dtype), window)


def _bands(sketch, rng):
    for shape, root in [((3, 9, 2), False), ((2, 3, 2), True), ((2, 14, 2), True), ((2,), False)]:
        sketch.add(ops.Energy(root), _floats(*shape))
    weights = np.zeros((12, 17), np.float32)  # a band of each width from 0 to 11, up to each end
    for width, band in enumerate(weights):
        band[:width] = rng.random(width) + 0.1
        band[:] = np.roll(band, (17 - width) * (width % 3) // 2)
    sketch.add(ops.FilterBank(), _floats(3, 17), Tensor.constant("weights", weights))
    sketch.add(ops.FilterBank(), _floats(17), Tensor.constant("weights", weights[:1]))


def graphs(rng):
    sketch = Sketch()
    _transforms(sketch)
    _frames(sketch, rng)
    _bands(sketch, rng)
    sketch.add(ops.Unary("log"), _floats(3, 11))
    yield sketch.graph()
