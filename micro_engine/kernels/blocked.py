"""Int8 layers in plain C that any compiler can make fast, for chips without kernels of their own.

Every trip count is a constant and several sums stay in registers, so a scalar core shares its loads
and a vectorising compiler finds dot products at -O2. Nothing here names an instruction set.
"""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.blocks import as_bytes, stream
from micro_engine.kernels.candidate import Candidate, Provider, c_code, either
from micro_engine.kernels.strips import Loops, Product, Strip, offer_strip, strips
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.kernels.windows import offer_taps
from micro_engine.program import Code

_FILTERS = 4  # summed side by side
_LANES = 16  # a loop is vectorised if its trip count is a multiple of this
_MOST_GATHERED = 96  # int16 on the stack
_LEAST_OUTPUTS = 16  # fewer do not repay the RAM of a widened input
_MOST_SCRATCH = 8192
_MOST_SCRATCH_FOR_ONE = 2048  # a single row is rarely much of the work


def product(node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or (sizes := Product.of(node)).depth == 1 < sizes.groups:
        return
    if node.output.type.size < _LEAST_OUTPUTS:
        return
    sums, filters = Sums.of(node), sizes.filters // sizes.groups
    for strip in strips(sizes, element_bytes=2, tile=1):
        if strip.bytes > (_MOST_SCRATCH if sizes.pixels > 1 else _MOST_SCRATCH_FOR_ONE):
            continue
        # A window of short segments is gathered into one run, where little has to be added.
        products = strip.segments * strip.length
        padded = products + -products % _LANES
        gathers = strip.length % _LANES and padded <= min(_MOST_GATHERED, 1.25 * products)
        loop = _code(
            "product",
            **_geometry(strip),
            gathered=padded if gathers else 0,
            filters=filters,
            block=min(filters, _FILTERS),
            stride=sizes.filters,
        )
        yield offer_strip(
            node,
            strip,
            Loops(_code("widen"), _code("fill"), None, loop, tile=1),
            partial(_pack_product, sums, filters, padded - products if gathers else 0),
            cost=node.output.type.size * (4 * products + 35) + 4 * strip.fillings * strip.bytes / 2,
            value_dependent=False,
        )


def _geometry(strip: Strip) -> dict[str, int]:
    pitch = strip.pitch if strip.segments > 1 else 0
    return {"segments": strip.segments, "length": strip.length, "pitch": pitch, "step": strip.step}


def _pack_product(sums: Sums, filters: int, padding: int) -> Array:
    """For each group: its size, the zero point, each filter's record, and the weights."""
    records = np.stack([sums.bias, sums.mantissa, sums.shift], 1)
    weights = np.pad(sums.weights, ((0, 0), (0, padding))).astype(np.int8)
    parts = []
    for first in range(0, len(records), filters):
        own = weights[first : first + filters].ravel()
        columns = (
            as_bytes(records[None, first : first + filters]),
            as_bytes(np.pad(own, (0, -len(own) % 4))[None], "i1"),
        )
        parts.append(stream([sums.zero_point], *columns))
    return np.concatenate(parts)


def depthwise(node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or not (sizes := Product.of(node)).is_depthwise:
        return
    taps, channels = sizes.window.y.taps * sizes.window.x.taps, sizes.channels
    lanes = min(channels, _LANES if channels % _LANES in (0, *range(9, 16)) else _LANES // 2)
    step = sizes.window.x.stride * channels
    yield offer_taps(
        node,
        _code("depthwise", taps=taps, channels=channels, lanes=lanes, step=step),
        partial(_pack_depthwise, Sums.of(node)),
        cost=node.output.type.size * (6 * taps + 35),
        value_dependent=False,
        pointer_bytes=8,
    )


def _pack_depthwise(sums: Sums) -> Array:
    """Its size, the zero point, each channel's record, and the weights tap by tap."""
    records = np.stack([sums.bias, sums.mantissa, sums.shift], 1)
    return stream([sums.zero_point], as_bytes(records[None]), as_bytes(sums.weights.T[None], "i1"))


def _code(template: str, **sizes: Hashable) -> Code:
    name = "_".join(["blocked", template, *map(str, sizes.values())])
    needs = (c_code("blocked/finish", "blocked_finish"),) if sizes else ()
    return c_code(f"blocked/{template}", name, needs, width=_LANES, **sizes)


PROVIDERS: dict[type, Provider] = {
    ops.Conv2D: either(product, depthwise),
    ops.FullyConnected: product,
}
