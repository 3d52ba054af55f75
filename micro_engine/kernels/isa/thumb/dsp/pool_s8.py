"""Int8 max and average pooling, four channels at a time."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, unroll
from micro_engine.program import Code

_UNROLLED_TAPS = 16
_MOST_TAPS = 256  # int8 values whose sum fits an int16


def microkernels(layer: Window) -> Iterator[Microkernel]:
    average = layer.function == "avgpool" and not layer.is_padded  # it divides by all the taps
    if not layer.has_dtype("int8") or layer.channels < 4 or not 2 <= layer.taps <= _MOST_TAPS:
        return
    if average or layer.function == "maxpool":
        cycles = layer.output.size / 4 * (4.5 * layer.taps + (26 if average else 10))
        yield Microkernel(_code(layer.taps, layer.channels, layer.stride_bytes, average), cycles)


@cache
def _code(taps: int, channels: int, stride: int, average: bool) -> Code:
    indirection, channel, output, count, pixel, at, even, odd, reciprocal, left, *values = REGISTERS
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
                    yield f"ssub8 {odd}, {value}, {even}"
                    yield f"sel {even}, {value}, {even}"

    def divide() -> Lines:
        """The reciprocal is slightly too large, which rounds halves away from zero."""
        for lane, value in enumerate(values):
            yield f"sxth {value}, {(even, odd)[lane % 2]}" + (", ror #16" if lane > 1 else "")
            yield f"add {value}, {value}"
            yield f"smmulr {value}, {value}, {reciprocal}"
        yield f"mov {even}, {values[0]}"
        yield from (f"bfi {even}, {values[lane]}, #{8 * lane}, #8" for lane in (1, 2, 3))

    def word() -> Lines:
        yield f"add {at}, {pixel}, {channel}"
        yield from (
            [f"movs {even}, #0", f"movs {odd}, #0"] if average else [f"mov {even}, #0x80808080"]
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
            yield from set_constant(reciprocal, (1 << 31) // taps + 1)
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
        f"{'avgpool' if average else 'maxpool'}_s8_{taps}p4c_dsp",
        WINDOW,
        f"`count` pixels, exactly. It takes four of their {channels} channels at a time, the last "
        "ones first. `weights` is not used.",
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
            (reciprocal, "reciprocal", "2^31 / taps, rounded up"),
            (left, "iterations", "those that are left of the loop over taps"),
        ],
        Stack().around(body()),
    )
