"""Int8 max and average pooling, and int16 max pooling, a word of channels at a time."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.window_loop import WindowShape, reciprocal_of_taps
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, unroll
from micro_engine.program import Code

_UNROLLED_TAPS = 16
_MOST_TAPS = 256  # int8 values whose sum fits an int16


def microkernels(layer: Window) -> Iterator[Microkernel]:
    average = layer.function == "avgpool"
    # No driver clamps int16.
    is_int16_max = layer.has_dtype("int16") and not average and layer.activation == "none"
    if layer.has_weights or not (layer.has_dtype("int8") or is_int16_max):
        return
    if layer.pixel_bytes >= 4 and 2 <= layer.taps <= _MOST_TAPS:
        cycles = layer.output.bytes / 4 * (4.5 * layer.taps + (26 if average else 10))
        code = _code(WindowShape.of(layer), 8 * layer.input.element_bytes, average, layer.rounds_up)
        yield Microkernel(code, cycles)


@cache
def _code(shape: WindowShape, bits: int, average: bool, rounds_up: bool) -> Code:
    """A channel here is a byte of a pixel."""
    taps, channels, stride, _ = shape
    # `reciprocal_of_taps` reads r0 and r1, and uses r4, r7 and r9.
    indirection, channel, output, count, pixel, at, even, odd, reciprocal, left, *values = REGISTERS
    lowest = "0x80808080" if bits == 8 else "0x80008000"
    straight, iterations, length = unroll(taps, _UNROLLED_TAPS)

    def accumulate(entries: range) -> Lines:
        for start in range(0, len(entries), len(values)):
            run = list(zip(values, entries[start:], strict=False))
            yield from (f"ldr {value}, [{indirection}, #{4 * entry}]" for value, entry in run)
            yield from (f"ldr {value}, [{value}, {at}]" for value, _ in run)
            for value, _ in run:
                if average:
                    yield f"sxtab16 {even}, {even}, {value}"
                    yield f"sxtab16 {odd}, {odd}, {value}, ror #8"
                else:
                    yield f"ssub{bits} {odd}, {value}, {even}"
                    yield f"sel {even}, {value}, {even}"

    def divide() -> Lines:
        for lane, value in enumerate(values):
            yield f"sxth {value}, {(even, odd)[lane % 2]}" + (", ror #16" if lane > 1 else "")
            yield f"lsl {value}, {value}, #2"
            yield from [f"add {value}, #1"] * rounds_up  # a quarter tips only the halves
            yield f"smmulr {value}, {value}, {reciprocal}"
        yield f"mov {even}, {values[0]}"
        yield from (f"bfi {even}, {values[lane]}, #{8 * lane}, #8" for lane in (1, 2, 3))

    def word() -> Lines:
        yield f"add {at}, {pixel}, {channel}"
        yield from (
            [f"movs {even}, #0", f"movs {odd}, #0"] if average else [f"mov {even}, #{lowest}"]
        )
        yield from accumulate(range(straight))
        if iterations:
            yield f"mov {left}, #{iterations}"
            yield "3:"
            yield from accumulate(range(straight, straight + length))
            yield f"adds {indirection}, #{4 * length}"
            yield f"subs {left}, #1"
            yield "bne 3b"
            yield from add_constant(indirection, indirection, -4 * length * iterations)
        if average:
            yield from divide()
        yield f"str {even}, [{output}, {channel}]"

    def body() -> Lines:
        if average:
            yield from reciprocal_of_taps(reciprocal, values[0], shape)
        yield f"movs {pixel}, #0"
        yield "1:"
        yield from set_constant(channel, channels - 4)
        yield "2:"
        yield from word()
        yield f"subs {channel}, #4"
        yield "bge 2b"
        if channels % 4:  # the lowest channels are done by a word that repeats some
            yield f"cmn {channel}, #4"
            yield f"mov {channel}, #0"
            yield "bne 2b"
        yield from add_constant(output, output, channels)
        yield from add_constant(pixel, pixel, stride)
        yield f"subs {count}, #1"
        yield "bne 1b"

    return asm_function(
        f"{'avgpool' if average else 'maxpool'}_s{bits}_{taps}p{32 // bits}c_dsp",
        WINDOW,
        f"`count` pixels, exactly. It takes four of their {channels} bytes at a time, the last "
        "ones first. `weights` points to the padding.",
        [
            (indirection, "indirection", "a pointer to each tap of the first pixel"),
            (channel, "channel", "the first of these four"),
            (output, "output", "this pixel's outputs"),
            (count, "count", "the pixels that are left"),
            (pixel, "pixel", "its offset from each pointer"),
            (at, "offset", "that, plus the channel"),
            (
                (even, odd),
                "acc",
                "16-bit sums, even and odd channels" if average else "maxima; spare",
            ),
            (reciprocal, "reciprocal", "2^30 / taps, rounded up"),
            (left, "iterations", "those that are left of the loop over taps"),
        ],
        Stack().around(body()),
    )
