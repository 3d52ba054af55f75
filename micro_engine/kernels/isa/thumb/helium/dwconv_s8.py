"""Int8 depthwise convolution with any window, 8 or 16 channels at a time.

Products are made in 16-bit lanes and accumulated in 32-bit ones. Where the values allow it, two
taps are added before they are widened, and VQDMLAH by 2^15 adds a lane's upper half in one step.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb import window_loop
from micro_engine.kernels.isa.thumb.fallback import fallback, with_fallback
from micro_engine.kernels.isa.thumb.helium import requantize
from micro_engine.kernels.isa.thumb.helium.moves import VECTOR, access, limit_lanes
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.isa.thumb.window_loop import FREE, OUTPUT, WEIGHTS, WindowShape
from micro_engine.kernels.layers import Requantization, Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_UNROLLED_PAIRS = 6


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function != "dwconv" or not layer.has_dtype("int8"):
        return
    requant, widths = layer.requantization, (8, VECTOR) if layer.channels > 8 else (8,)
    for epilogue in requantize.epilogues(requant):
        paired = epilogue.value_dependent and _can_pair(requant)
        cycles, block = min((_cycles(layer, block, epilogue, paired), block) for block in widths)
        yield Microkernel(
            _code(WindowShape.of(layer), block, epilogue, paired),
            layer.pixels * cycles,
            partial(_pack, requant, block, epilogue),
            value_dependent=epilogue.value_dependent,
        )


def _can_pair(requant: Requantization) -> bool:
    """Whether taps can be summed in pairs in 16 bits, which only -128 * -128 twice overflows.
    VQDMLAH saturates, so the accumulators must not wrap either."""
    lowest = requant.filters == -128
    overflows = (lowest[:, :-1:2] & lowest[:, 1::2]).any()
    return not overflows and bool(requant.stays_within(requant.bias, 31).all())


def _cycles(layer: Window, block: int, epilogue: Epilogue, paired: bool) -> float:
    taps = layer.taps * (2 + (6 if block == 8 else 10) * (1 if paired else 1.3))
    return -(-layer.channels // block) * (8 + taps + block / LANES * (2 + epilogue.value))


@cache
def _code(shape: WindowShape, block: int, epilogue: Epilogue, paired: bool) -> Code:
    accumulators, (zero_point, half, _) = ("q4", "q5", "q6", "q7")[: block // LANES], FREE
    count = min(shape.pixel_bytes, block)

    def prepare() -> Lines:
        yield from limit_lanes(count, block, half)
        yield f"ldr {zero_point}, [{WEIGHTS}, #4]"
        yield f"adds {WEIGHTS}, #8"
        yield f"mov {half}, #0x8000"

    def load(vector: str, pointer: str) -> Lines:
        return access("vldrb", vector, f"[{pointer}]", count, block)

    def weights() -> Lines:
        return access("vldrb", "q1", f"[{WEIGHTS}], #{block}", block, block)

    def multiply(pointers: Sequence[str]) -> Lines:
        """Leaves the products of 8 channels, or of the even ones, in q2, and of the odd in q0."""
        even = "vmul.i16" if block == 8 else "vmullb.s8"
        yield from load("q0", pointers[0])
        yield from weights()
        yield f"{even} q2, q0, q1"
        for pointer in pointers[1:]:
            yield from load("q3", pointer)
        if block == VECTOR:
            yield "vmullt.s8 q0, q0, q1"
        for pointer in pointers[1:]:
            yield from weights()
            yield f"{even} q3, q3, q1"
            yield "vadd.i16 q2, q2, q3"
            if block == VECTOR:  # no register is free to keep the input in
                yield from load("q3", pointer)
                yield "vmullt.s8 q3, q3, q1"
                yield "vadd.i16 q0, q0, q3"

    def widen(products: str, low: str, high: str) -> Lines:
        yield f"vmovlb.s16 q1, {products}"
        if paired:
            yield f"vqdmlah.s32 {high}, {products}, {half}"
        else:
            yield f"vmovlt.s16 {products}, {products}"
            yield f"vadd.i32 {high}, {high}, {products}"
        yield f"vadd.i32 {low}, {low}, q1"

    def accumulate(pointers: Sequence[str]) -> Lines:
        for together in [pointers] if paired else zip(pointers):
            yield from multiply(together)
            for index, products in enumerate(("q2", "q0")[: block // 8]):
                yield from widen(products, *accumulators[index :: block // 8])

    def store() -> Lines:
        for total in accumulators:
            yield from requantize.rescale(epilogue, [total], ("q0", "q1"), WEIGHTS, zero_point)
        yield from requantize.narrow(epilogue, accumulators, zero_point)
        yield from access("vstrb", accumulators[0], f"[{OUTPUT}], #{count}", count, block)

    code = window_loop.window_function(
        f"dwconv_s8_{shape.taps}p{block}c_helium",
        shape,
        block,
        [
            (zero_point, "zero_point", "the output's"),
            (half, "half", "2^15, for VQDMLAH"),
            (accumulators, "acc", "accumulators; channels are dealt out to them in turn"),
        ],
        unrolled=_UNROLLED_PAIRS,
        prepare=prepare(),
        start=[f"vldrw.32 {total}, [{WEIGHTS}], #16" for total in accumulators],
        accumulate=accumulate,
        epilogue=store(),
    )
    plain = fallback("helium", "fallback/dwconv_s8", requantize.FALLBACK)
    sizes = {"taps": shape.taps, "channels": shape.pixel_bytes, "stride": shape.stride_bytes}
    return with_fallback(code, "helium", plain, **sizes, block=block, left=epilogue.shifts_left)


def _pack(requant: Requantization, block: int, epilogue: Epilogue) -> Array:
    """For each block: the biases, a weight of each channel for each tap, and `rescale`'s data."""
    blocks = block_filters(len(requant.filters), block)
    return pack_blocks(
        [requant.zero_point],
        as_bytes(requant.bias[requantize.by_vector(blocks)]),
        as_bytes(requant.filters[blocks].swapaxes(1, 2), "i1"),
        requantize.constants(epilogue, requant, blocks),
    )
