"""Float depthwise convolution and pooling, a few registers of channels at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.byte_views import in_bytes, is_float, reading
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.floats.product import pack
from micro_engine.kernels.floats.unit import FLOAT, Unit
from micro_engine.kernels.nests.taps import (
    FREE,
    OUT,
    STREAM,
    Taps,
    count_inside,
    padded_with,
    tap_loop,
)
from micro_engine.kernels.strips import Product
from micro_engine.kernels.windows import offer_taps
from micro_engine.ops.activation import Activation
from micro_engine.program import Code

_NEUTRAL = {"average": 0.0, "max": -math.inf}
_UNROLLED = 16  # pairs of taps, times the registers of a block


def depthwise(unit: Unit, node: Node) -> Iterator[Candidate]:
    if is_float(node) and Product.of(node).is_depthwise and (width := _width(unit, node)):
        weights = partial(pack, node, width * unit.lanes, node.output.shape[3])
        yield _offer(unit, node, "depthwise", width, weights)


def pool(unit: Unit, node: Node) -> Iterator[Candidate]:
    kind = "average" if isinstance(node.op, ops.AveragePool2D) else "max"
    if is_float(node) and (width := _width(unit, node)):
        offered = _offer(unit, node, kind, width, np.zeros(1))
        yield padded_with(offered, lambda size: np.full(size // FLOAT, _NEUTRAL[kind], np.float32))


def _width(unit: Unit, node: Node) -> int:
    """The registers of a block: as few as cover the channels in the fewest blocks, or 0."""
    channels = node.output.shape[3]
    if not (most := min(unit.width, channels // unit.lanes)):
        return 0
    blocks = math.ceil(channels / (most * unit.lanes))
    return math.ceil(channels / (blocks * unit.lanes))


def _offer(unit: Unit, node: Node, kind: str, width: int, weights: Operand) -> Candidate:
    assert isinstance(node.op, ops.Conv2D | ops.MaxPool2D | ops.AveragePool2D)
    taps = Taps.of(node)
    blocks = node.output.type.bytes // taps.pixel * -(-taps.pixel // (width * unit.lanes * FLOAT))
    tap = 3 + width * unit.add_cycles * (1 if kind == "average" else 2)
    loop = _loop(unit, kind, taps, width, node.op.activation)
    cost = blocks * (taps.count * tap + 10 + 6 * width)
    return reading(
        node, offer_taps(in_bytes(node), loop, weights, cost=cost, value_dependent=False)
    )


@cache
def _loop(unit: Unit, kind: str, taps: Taps, width: int, activation: Activation) -> Code:
    inputs, weights, sums = (unit.registers[index * width :][:width] for index in range(3))
    reciprocal, spare = unit.registers[-1], FREE[0]

    def prepare() -> Lines:
        if kind == "depthwise":
            yield f"adds {STREAM}, #4"
        elif kind == "average":
            yield from count_inside(spare, taps)
            yield f"vmov s0, {spare}"
            yield "vcvt.f32.s32 s0, s0"
            yield "vmov.f32 s1, #1.0"
            yield "vdiv.f32 s0, s1, s0"
            yield f"vmov {spare}, s0"
            yield from unit.spread(reciprocal, spare)

    def start() -> Lines:
        if kind == "depthwise":
            yield from unit.load(sums, STREAM)
        else:
            yield from unit.splat(sums[0], _NEUTRAL[kind])
            yield from (line for total in sums[1:] for line in unit.spread(total, "r12"))

    def take(pointers: Sequence[str]) -> Lines:
        for pointer in pointers:
            yield from unit.load(inputs, pointer)
            if kind == "depthwise":
                yield from unit.load(weights, STREAM)
                yield from unit.multiply_add(sums, inputs, weights)
                continue
            for total, value in zip(sums, inputs, strict=True):
                if kind == "average":
                    yield f"vadd.f32 {total}, {total}, {value}"
                else:
                    yield from unit.replace_if_greater(value, total, total, value)

    def finish() -> Lines:
        if kind == "average":
            yield from (f"vmul.f32 {total}, {total}, {reciprocal}" for total in sums)
        yield from unit.activate(sums, activation)
        yield from unit.store(sums, OUT)

    block = width * unit.lanes
    loop = tap_loop(
        f"{unit.name}_{kind}",
        taps,
        block * FLOAT,
        unrolled=max(_UNROLLED // width // 2, 1),
        prepare=prepare(),
        start=start(),
        take=take,
        finish=finish(),
    )
    sizes = taps.count, taps.pixel // FLOAT, taps.stride // FLOAT, block
    return unit.with_stand_in(loop, "window", activation, *sizes, kind=kind)
