"""Top-k, suppression and regions, with ties, with few and with many scores that pass."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from tests.support.graphs import Sketch, variable


def graphs(rng):
    sketch, classes = Sketch(), Tensor.constant("classes", rng.integers(0, 3, (2, 23), np.int32))
    for dtype, few, many in (("int8", 100, -60), ("int16", 25000, -9000), ("float32", 1.3, -0.5)):
        for op in (ops.TopK(1), ops.TopK(7), ops.TopK(23), ops.TopK(9, threshold=few)):
            sketch.add(op, variable((3, 23), dtype))
        sketch.add(ops.TopK(4, threshold=many), variable((2, 3, 70), dtype))
        for op in (ops.ConnectedRegions(3, few), ops.ConnectedRegions(40, few)):
            sketch.add(op, variable((6, 7, 3), dtype))
        sketch.add(ops.ConnectedRegions(2, many), variable((5, 4, 1), dtype))
        for op, *more in (
            (ops.NonMaxSuppression(4, 0.2, few),),
            (ops.NonMaxSuppression(30, 0.1),),
            (ops.NonMaxSuppression(12, 0.0, many), classes),
        )[: 3 if dtype == "float32" else 2]:
            sketch.add(op, variable((2, 23, 4), "float32"), variable((2, 3, 23), dtype), *more)
    for dtype in ("uint8", "int64", "float32"):
        sketch.add(ops.TopK(5, smallest=True), variable((2, 30), dtype))
    return [sketch.graph()]
