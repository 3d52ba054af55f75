"""Float depthwise convolution and pooling, a few registers of channels at a time.

With a channel multiplier, one load of four channels serves each of their filters in turn. The
accumulators are then in another order than the outputs, and are stored lane by lane.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

from micro_engine.kernels.isa.thumb import staging, window_loop
from micro_engine.kernels.isa.thumb.assembly import add_constant
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Unit
from micro_engine.kernels.isa.thumb.vfp.weights import pack, packed_bytes
from micro_engine.kernels.isa.thumb.window_loop import FREE, OUTPUT, WEIGHTS, WindowShape
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.ops.activation import Bounds
from micro_engine.program import Code

_NEUTRAL = {"avgpool": 0.0, "maxpool": -math.inf}
_UNROLLED = 16  # pairs of taps, times the registers of a block
_FAN_OUT_CHANNELS, _MOST_MULTIPLIER = 4, 6  # with its inputs and weights, a block has 32 floats


def microkernels(layer: Window, unit: Unit) -> Iterator[Microkernel]:
    kind = "dwconv" if layer.has_weights else layer.function
    channels, multiplier = layer.channels, layer.multiplier
    storage = Storage.of(layer) if layer.has_weights else Storage.FLOAT32
    if layer.input.dtype != "float32" or not storage or channels < unit.lanes:
        return
    if multiplier > 1 and (channels < _FAN_OUT_CHANNELS or multiplier > _MOST_MULTIPLIER):
        return
    # Cover the channels in the fewest blocks, then give each block the fewest registers.
    widest = _FAN_OUT_CHANNELS // unit.lanes if multiplier > 1 else unit.width
    blocks = math.ceil(channels / (min(widest, channels // unit.lanes) * unit.lanes))
    width = widest if multiplier > 1 else math.ceil(channels / (blocks * unit.lanes))
    tap = 3 + width * unit.add_cycles * (1 if kind == "avgpool" else 1 + multiplier)
    tap += width * multiplier * unit.convert_cycles[storage]
    block, has_weights = width * unit.lanes * multiplier, layer.has_weights
    yield Microkernel(
        _code(unit, kind, WindowShape.of(layer), width, multiplier, storage, layer.real_bounds),
        layer.pixels * blocks * (layer.taps * tap + 10 + 6 * width * multiplier),
        partial(pack, layer, block, multiplier=multiplier) if has_weights else None,
        staging=staging.copying(packed_bytes(layer, layer.filters, block)) if has_weights else None,
    )


@cache
def _code(
    unit: Unit,
    kind: str,
    shape: WindowShape,
    width: int,
    multiplier: int,
    storage: Storage,
    bounds: Bounds,
) -> Code:
    inputs, weights = unit.registers[:width], unit.registers[width : 2 * width]
    accumulators = unit.registers[2 * width :][: width * multiplier]
    block, reciprocal, spare = width * unit.lanes, unit.registers[-1], FREE[0]

    def prepare() -> Lines:
        if kind == "dwconv":
            yield f"adds {WEIGHTS}, #4"
        elif kind == "avgpool":
            yield from window_loop.count_inside(spare, shape)
            yield f"vmov s0, {spare}"
            yield "vcvt.f32.s32 s0, s0"
            yield "vmov.f32 s1, #1.0"
            yield "vdiv.f32 s0, s1, s0"
            yield f"vmov {spare}, s0"
            yield from unit.broadcast(reciprocal, spare)

    def start() -> Lines:
        if kind == "dwconv":
            yield from unit.start([accumulators], storage)
        else:
            yield from unit.splat(accumulators[0], _NEUTRAL[kind])
            yield from (line for total in accumulators[1:] for line in unit.broadcast(total, "r12"))

    def accumulate(pointers: Sequence[str]) -> Lines:
        for pointer in pointers:
            yield from unit.load(inputs, pointer)
            if kind == "dwconv":
                for first in range(0, len(accumulators), width):
                    yield from unit.load_weights(weights, storage, FREE)
                    yield from unit.multiply_add(accumulators[first:][:width], weights, inputs)
                continue
            for total, value in zip(accumulators, inputs, strict=True):
                if kind == "avgpool":
                    yield f"vadd.f32 {total}, {total}, {value}"
                else:
                    yield from unit.replace_if_greater(value, total, total, value)

    def epilogue() -> Lines:
        if kind == "avgpool":
            yield from (f"vmul.f32 {total}, {total}, {reciprocal}" for total in accumulators)
        yield from unit.finish([accumulators], storage)
        yield from unit.activate(accumulators, bounds, unit.registers[:2])
        if multiplier == 1:
            yield from unit.store(accumulators, OUTPUT)
            return
        for output in range(block * multiplier):
            channel, index = divmod(output, multiplier)
            lane = unit.scalar.registers[(2 + index) * block + channel]
            yield f"vstr {lane}, [{OUTPUT}, #{FLOAT * output}]"
        yield from add_constant(OUTPUT, OUTPUT, FLOAT * block * multiplier)

    types = "_".join(filter(None, ("f32", storage.kind)))
    fan_out = f"x{multiplier}" * (multiplier > 1)
    code = window_loop.window_function(
        f"{kind}_{types}_{shape.taps}p{block}c{fan_out}_{unit.name}",
        shape,
        block * FLOAT,
        [(inputs, "", "inputs"), (weights, "", "weights"), (accumulators, "", "accumulators")],
        unrolled=max(_UNROLLED // len(accumulators) // (2 if storage is Storage.FLOAT32 else 4), 1),
        prepare=prepare(),
        start=start(),
        accumulate=accumulate,
        epilogue=epilogue(),
        output_bytes=block * multiplier * FLOAT,
    )
    sizes = {"channels": shape.pixel_bytes // FLOAT, "stride": shape.stride_bytes // FLOAT}
    return unit.with_fallback(
        code,
        "window_f32",
        bounds,
        f"{kind} {storage.kind}",
        taps=shape.taps,
        **sizes,
        multiplier=multiplier,
        block=block * multiplier,
    )
