"""Int8 max pooling, 16 channels at a time, and average pooling, 8 at a time."""

from collections.abc import Iterator, Sequence
from functools import cache

from micro_engine.kernels.isa.generic import pool_s8 as generic
from micro_engine.kernels.isa.thumb import window_loop
from micro_engine.kernels.isa.thumb.fallback import with_fallback, without
from micro_engine.kernels.isa.thumb.helium.moves import VECTOR, access, limit_lanes
from micro_engine.kernels.isa.thumb.window_loop import FREE, OUTPUT, WindowShape
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_UNROLLED_PAIRS = 8
_MAX_AVERAGED = 256  # int8 values whose sum fits an int16


def microkernels(layer: Window) -> Iterator[Microkernel]:
    average = layer.function == "avgpool" and layer.taps <= _MAX_AVERAGED
    if layer.has_dtype("int8") and (average or layer.function == "maxpool"):
        blocks = layer.pixels * -(-layer.channels // (8 if average else VECTOR))
        cycles = blocks * (4 * layer.taps + (18 if average else 10))
        plain = without("helium", generic.code(layer, "without_helium"))
        code = with_fallback(_code(WindowShape.of(layer), average), "helium", plain)
        yield Microkernel(code, cycles)


@cache
def _code(shape: WindowShape, average: bool) -> Code:
    kind, block = ("avgpool", 8) if average else ("maxpool", VECTOR)
    count, (reciprocal, spare, _) = min(shape.pixel_bytes, block), FREE

    def prepare() -> Lines:
        yield from limit_lanes(count, block, spare)
        if average:  # the reciprocal is slightly too large, which rounds halves away from zero
            yield from window_loop.count_inside(spare, shape)
            yield f"mov {reciprocal}, #{1 << 30}"
            yield f"udiv {reciprocal}, {reciprocal}, {spare}"
            yield f"add {reciprocal}, #1"

    def accumulate(pointers: Sequence[str]) -> Lines:
        for pointer in pointers:
            yield from access("vldrb", "q1", f"[{pointer}]", count, block)
            yield f"{'vadd.i16' if average else 'vmax.s8'} q0, q0, q1"

    def epilogue() -> Lines:
        if average:
            for end, vector in (("t", "q1"), ("b", "q0")):
                yield f"vshll{end}.s16 {vector}, q0, #1"
                yield f"vqrdmulh.s32 {vector}, {vector}, {reciprocal}"
            yield "vmovnt.i32 q0, q1"
        yield from access("vstrb", "q0", f"[{OUTPUT}], #{count}", count, block)

    return window_loop.window_function(
        f"{kind}_s8_{shape.taps}p{block}c_helium",
        shape,
        block,
        [
            (reciprocal, "reciprocal", "2^30 / taps, rounded up"),
            ("q0", "acc", "the sums or the maxima"),
        ],
        unrolled=_UNROLLED_PAIRS,
        prepare=prepare(),
        start=[f"vmov.i8 q0, #{0 if average else 0x80}"],
        accumulate=accumulate,
        epilogue=epilogue(),
    )
