"""Int8 max pooling, 16 channels at a time, and average pooling, 8 at a time."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.helium.moves import VECTOR, access, limit_lanes
from micro_engine.kernels.nests.stand_ins import helper, with_stand_in
from micro_engine.kernels.nests.taps import FREE, OUT, Taps, count_inside, padded_with, tap_loop
from micro_engine.kernels.sums import is_int8
from micro_engine.kernels.windows import offer_taps
from micro_engine.program import Code

_UNROLLED_PAIRS = 8
_MAX_AVERAGED = 256  # int8 values whose sum fits an int16


def candidates(node: Node) -> Iterator[Candidate]:
    taps, average = Taps.of(node), isinstance(node.op, ops.AveragePool2D)
    if not is_int8(node) or not taps.pixel or (average and taps.count > _MAX_AVERAGED):
        return
    blocks = node.output.type.size // taps.pixel * -(-taps.pixel // (8 if average else VECTOR))
    cost = blocks * (4 * taps.count + (18 if average else 10))
    offered = offer_taps(node, _loop(taps, average), np.zeros(1), cost=cost, value_dependent=False)
    yield padded_with(offered, lambda size: np.full(size, 0 if average else -128, np.int8))


@cache
def _loop(taps: Taps, average: bool) -> Code:
    kind, block = ("average", 8) if average else ("max", VECTOR)
    count, (reciprocal, spare, _) = min(taps.pixel, block), FREE

    def prepare() -> Lines:
        yield from limit_lanes(count, block, spare)
        if average:  # a shade too large, which rounds halves away from zero
            yield from count_inside(spare, taps)
            yield f"mov {reciprocal}, #{1 << 30}"
            yield f"udiv {reciprocal}, {reciprocal}, {spare}"
            yield f"add {reciprocal}, #1"

    def take(pointers: Sequence[str]) -> Lines:
        for pointer in pointers:
            yield from access("vldrb", "q1", f"[{pointer}]", count, block)
            yield f"{'vadd.i16' if average else 'vmax.s8'} q0, q0, q1"

    def finish() -> Lines:
        if average:
            for end, vector in (("t", "q1"), ("b", "q0")):
                yield f"vshll{end}.s16 {vector}, q0, #1"
                yield f"vqrdmulh.s32 {vector}, {vector}, {reciprocal}"
            yield "vmovnt.i32 q0, q1"
        yield from access("vstrb", "q0", f"[{OUT}], #{count}", count, block)

    loop = tap_loop(
        f"helium_{kind}",
        taps,
        block,
        unrolled=_UNROLLED_PAIRS,
        prepare=prepare(),
        start=[f"vmov.i8 q0, #{0 if average else 0x80}"],
        take=take,
        finish=finish(),
    )
    plain = helper("helium", "int8_pool", kind=kind)
    return with_stand_in(loop, "helium", plain, taps.count, taps.pixel, taps.stride)
