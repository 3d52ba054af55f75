"""Finds a multiplication that quantises floats exactly as the reference's division does.

Both are rising step functions, so they are equal if they agree on the few floats round each step.
"""

from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.ops.fixed_point import round_half_away

NOTE = """
The quotient x / scale is x * high, or x * high + x * low with a fused multiply-add. The compiler
proved that this gives the division's output on both sides of every step, and so for every float.
"""

_NEIGHBOURS = np.arange(-3, 4, dtype=np.int32)


class Reciprocal(NamedTuple):
    """The bits of two floats that add up to about 1 / scale. `low` may be 0, and is never less."""

    high: int
    low: int


def fit_reciprocal(layer: Unary) -> Reciprocal | None:
    op, output = layer.node.op, layer.output
    assert isinstance(op, ops.Quantize)
    if not 2.0**-60 < output.scale < 2.0**60:  # within these, no subnormal number matters
        return None
    scale, (least, greatest) = float(np.float32(output.scale)), output.limits
    halves = (np.arange(least, greatest) + 0.5 - output.zero_point) * scale
    inputs = (halves.astype(np.float32).view(np.int32)[:, None] + _NEIGHBOURS).view(np.float32)
    wanted = layer.results(inputs)
    if (wanted[:, 0] == wanted[:, -1]).any():
        return None

    def is_exact(quotients: Array) -> bool:
        rounded = quotients.astype(np.float32)
        steps = round_half_away(rounded) if op.halves == "away" else np.rint(rounded)
        return bool((steps + output.zero_point == wanted).all())

    high = np.float32(1 / scale)
    if is_exact(inputs * high):
        return Reciprocal(int(high.view(np.int32)), 0)
    if float(high) >= 1 / scale:  # with a negative `low`, an infinity would give NaN
        high = np.nextafter(high, np.float32(0))
    low = np.float32(1 / scale - float(high))
    # The product is exact in float64 but the sum may not be, so both its neighbours are tried.
    sums = inputs.astype(np.float64) * float(high) + inputs * low
    if all(is_exact(np.nextafter(sums, end)) for end in (-np.inf, np.inf)):
        return Reciprocal(int(high.view(np.int32)), int(low.view(np.int32)))
    return None
