"""Camera frames: each format with each way of resizing, into tables of each width."""

from itertools import cycle

from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.ops.pixels import PIXEL_BYTES
from tests.support.graphs import Sketch, random_values, variable


def graphs(rng):
    sketch = Sketch()
    channels, dtypes = cycle(("rgb", "gray", "bgr", "rgb")), cycle(("int8", "int8", "float32"))
    methods = cycle(("nearest", "bilinear", "area"))
    sizes = cycle(((5, 3), (23, 20), (4, 7), (9, 5), (3, 9)))
    for number, (format, pixel_bytes) in enumerate([*PIXEL_BYTES.items()] * 2):
        border = ((2, 1), (1, 3)) if number % 4 > 1 else ((0, 0), (0, 0))
        kind, yuv_range = next(channels), ("limited", "full")[number % 2]
        op = ops.ReadFrame(
            format, (1, 2, 11, 9), next(sizes), next(methods), kind, border, 114, yuv_range
        )
        columns = 3 if kind != "gray" and number % 5 > 1 else 1
        table = Tensor.constant("table", random_values(rng, next(dtypes), (256, columns)))
        sketch.add(op, variable((1, 12, 12, pixel_bytes), "uint8"), table)
    return [sketch.graph()]
