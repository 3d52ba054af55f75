"""Float depthwise convolution and pooling, a few registers of channels at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial

from micro_engine.kernels.isa.thumb import staging, window_loop
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Unit
from micro_engine.kernels.isa.thumb.vfp.weights import Storage, pack, packed_bytes
from micro_engine.kernels.isa.thumb.window_loop import FREE, OUTPUT, WEIGHTS, WindowShape
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.ops.activation import Activation
from micro_engine.program import Code

_NEUTRAL = {"avgpool": 0.0, "maxpool": -math.inf}
_UNROLLED = 16  # pairs of taps, times the registers of a block


def microkernels(layer: Window, unit: Unit) -> Iterator[Microkernel]:
    kind, channels = layer.function, layer.channels
    storage = Storage.of(layer) if layer.has_weights else Storage.FLOAT32
    if layer.input.dtype != "float32" or not storage or channels < unit.lanes:
        return
    # Cover the channels in the fewest blocks, then give each block the fewest registers.
    blocks = math.ceil(channels / (min(unit.width, channels // unit.lanes) * unit.lanes))
    width = math.ceil(channels / (blocks * unit.lanes))
    tap = 3 + width * unit.add_cycles * (1 if kind == "avgpool" else 2)
    block, has_weights = width * unit.lanes, kind == "dwconv"
    tap += width * unit.convert_cycles[storage]
    yield Microkernel(
        _code(unit, kind, WindowShape.of(layer), width, storage, layer.activation),
        layer.pixels * blocks * (layer.taps * tap + 10 + 6 * width),
        partial(pack, layer, block) if has_weights else None,
        staging=staging.copying(packed_bytes(layer, channels, block)) if has_weights else None,
    )


@cache
def _code(
    unit: Unit, kind: str, shape: WindowShape, width: int, storage: Storage, activation: Activation
) -> Code:
    inputs, weights, accumulators = (unit.registers[index * width :][:width] for index in range(3))
    reciprocal, spare = unit.registers[-1], FREE[0]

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
                yield from unit.load_weights(weights, storage, FREE)
                yield from unit.multiply_add(accumulators, inputs, weights)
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
        yield from unit.activate(accumulators, activation)
        yield from unit.store(accumulators, OUTPUT)

    block, types = width * unit.lanes, "_".join(filter(None, ("f32", storage.kind)))
    code = window_loop.window_function(
        f"{kind}_{types}_{shape.taps}p{block}c_{unit.name}",
        shape,
        block * FLOAT,
        [(inputs, "", "inputs"), (weights, "", "weights"), (accumulators, "", "accumulators")],
        unrolled=max(_UNROLLED // width // (2 if storage is Storage.FLOAT32 else 4), 1),
        prepare=prepare(),
        start=start(),
        accumulate=accumulate,
        epilogue=epilogue(),
    )
    sizes = {"channels": shape.pixel_bytes // FLOAT, "stride": shape.stride_bytes // FLOAT}
    return unit.with_fallback(
        code,
        "window_f32",
        activation,
        f"{kind} {storage.kind}",
        taps=shape.taps,
        **sizes,
        block=block,
    )
