"""Int8 depthwise convolution with any window, 8 or 16 channels at a time.

Products are made in 16-bit lanes and summed in 32-bit ones. Where the values allow it, two taps
are added before they are widened, and VQDMLAH by 2^15 adds a lane's upper half in one step.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.blocks import as_bytes, block_filters, stream
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.helium import requantize
from micro_engine.kernels.helium.moves import VECTOR, access, limit_lanes
from micro_engine.kernels.helium.requantize import LANES, Form
from micro_engine.kernels.nests.stand_ins import helper, with_stand_in
from micro_engine.kernels.nests.taps import FREE, OUT, STREAM, Taps, tap_loop
from micro_engine.kernels.strips import Product
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.kernels.windows import offer_taps
from micro_engine.program import Code

_UNROLLED_PAIRS = 6


def candidates(node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or not (product := Product.of(node)).is_depthwise:
        return
    sums, taps = Sums.of(node), Taps.of(node)
    for form in requantize.forms(sums):
        paired = form.value_dependent and _can_pair(sums)
        widths = (8, VECTOR) if taps.pixel > 8 else (8,)
        cycles, block = min((_cycles(taps, block, form, paired), block) for block in widths)
        yield offer_taps(
            node,
            _loop(taps, block, form, paired),
            partial(_pack, sums, block, form),
            cost=product.pixels * cycles,
            value_dependent=form.value_dependent,
        )


def _can_pair(sums: Sums) -> bool:
    """Only -128 * -128, twice, overflows 16 bits. VQDMLAH saturates, so no sum may wrap."""
    lowest = sums.weights == -128
    overflows = (lowest[:, :-1:2] & lowest[:, 1::2]).any()
    return not overflows and bool(sums.stays_within(sums.bias, 31).all())


def _cycles(taps: Taps, block: int, form: Form, paired: bool) -> float:
    tap = 2 + (6 if block == 8 else 10) * (1 if paired else 1.3)
    return -(-taps.pixel // block) * (8 + taps.count * tap + block / LANES * (2 + form.value))


@cache
def _loop(taps: Taps, block: int, form: Form, paired: bool) -> Code:
    sums, (zero_point, half, _) = ("q4", "q5", "q6", "q7")[: block // LANES], FREE
    count = min(taps.pixel, block)

    def prepare() -> Lines:
        yield from limit_lanes(count, block, half)
        yield f"ldr {zero_point}, [{STREAM}, #4]"
        yield f"adds {STREAM}, #8"
        yield f"mov {half}, #0x8000"

    def load(vector: str, pointer: str) -> Lines:
        return access("vldrb", vector, f"[{pointer}]", count, block)

    def weights() -> Lines:
        return access("vldrb", "q1", f"[{STREAM}], #{block}", block, block)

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

    def take(pointers: Sequence[str]) -> Lines:
        for together in [pointers] if paired else zip(pointers):
            yield from multiply(together)
            for index, products in enumerate(("q2", "q0")[: block // 8]):
                yield from widen(products, *sums[index :: block // 8])

    def finish() -> Lines:
        for total in sums:
            yield from requantize.rescale(form, [total], ("q0", "q1"), STREAM, zero_point)
        yield from requantize.narrow(form, sums, zero_point)
        yield from access("vstrb", sums[0], f"[{OUT}], #{count}", count, block)

    loop = tap_loop(
        "helium_depthwise",
        taps,
        block,
        unrolled=_UNROLLED_PAIRS,
        prepare=prepare(),
        start=[f"vldrw.32 {total}, [{STREAM}], #16" for total in sums],
        take=take,
        finish=finish(),
    )
    plain = helper("helium", "int8_depthwise", requantize.STAND_IN)
    sizes = taps.count, taps.pixel, taps.stride, block
    return with_stand_in(loop, "helium", plain, *sizes, form.shifts_left)


def _pack(sums: Sums, block: int, form: Form) -> Array:
    """For each block: the biases, a weight of each channel for each tap, and how to requantise."""
    blocks = block_filters(len(sums.weights), block)
    return stream(
        [sums.zero_point],
        as_bytes(sums.bias[requantize.by_vector(blocks)]),
        as_bytes(np.swapaxes(sums.weights[blocks], 1, 2), "i1"),
        requantize.constants(form, sums, blocks),
    )
