"""Copies whose runs are bytes, words and longer, at every alignment; and the rankings."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.families import ranking
from tests.support.graphs import Sketch, variable


def graphs(rng):
    sketch = Sketch()
    for dtype, scale in (("int8", 0.1), ("int16", 0.1), ("float32", None), ("int64", None)):

        def source(*shape, dtype=dtype, scale=scale):
            return variable(shape, dtype, scale, zero_point=-3 * (dtype == "int8"))

        for rows, widths in (
            (101, (1, 3)),
            (9, (4, 8, 12)),
            (11, (6, 37, 16)),
            (3, (200, 97)),
            (1, (5, 2)),
        ):
            sketch.add(ops.Concatenate(1), *(source(rows, each) for each in widths))
        for amounts in (
            ((1, 2), (3, 1), (0, 0)),
            ((0, 0), (0, 1), (1, 6)),
            ((0, 0), (0, 0), (0, 4)),
        ):
            channels = int(rng.choice([1, 3, 4, 20]))
            sketch.add(ops.Pad(amounts, 77), source(3, 5, channels))
        sketch.add(ops.Transpose((0, 3, 1, 2)), source(2, 3, 5, 4))
        sketch.add(ops.Transpose((2, 0, 1, 3)), source(3, 4, 5, 6))
        sketch.add(ops.Slice(((0, 6, 1), (0, 10, 1), (1, 18, 1))), source(6, 10, 21))
        sketch.add(ops.Slice(((0, 4, 1), (6, 0, -2), (0, 4, 1))), source(4, 7, 4))
        sequence, index = source(5, 3, 7), Tensor.constant("index", np.array(3, np.int32))
        sketch.add(ops.Gather(0), sequence, index)
        sketch.add(ops.UpdateSlice(0), sequence, source(2, 3, 7), index)
    return [sketch.graph(), *ranking.graphs(rng)]
