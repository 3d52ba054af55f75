"""Int8 PReLU with a slope for each channel, on the lines that `linear_fits` proved exact.

It takes a tile of pixels channel by channel, so a channel's line is read from flash once a tile.
"""

from collections.abc import Iterator
from functools import cache, partial

from micro_engine.kernels.isa.generic.vprelu_s8 import NOTE, pack
from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, add_constant
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
)
from micro_engine.kernels.layers.elementwise import ChannelPrelu
from micro_engine.kernels.layers.linear_fits import PRELU_SHIFT
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_MOST_PIXELS = 8


def microkernels(layer: ChannelPrelu) -> Iterator[Microkernel]:
    channels, pixels = layer.channels, layer.output.size // layer.channels
    if 4 * channels > MAX_OFFSET:
        return
    # Calls take whole lines of an image, so a tile that divides a line leaves no pixels over.
    line = layer.output.shape[-2] if layer.output.rank > 2 else pixels
    tiles = range(min(_MOST_PIXELS, MAX_OFFSET // channels, pixels), 0, -1)
    tile = min(tiles, key=lambda each: line // each + line % each)
    cycles = layer.output.size * (7.25 + 9 / tile)
    code = _code(channels, tile)
    yield Microkernel(code, cycles, partial(pack, layer), tile=tile, value_dependent=True)


@cache
def _code(channels: int, tile: int) -> Code:
    values, line = (B, "r4", "r5", "r6"), ("r7", "r11")
    zero_point, slope, intercept, end = "r8", "r9", "r10", "lr"

    def one_channel(pixels: int) -> Lines:
        yield f"ldr {line[1]}, [{CONSTANTS}, #{4 * channels}]"
        for first in range(0, pixels, len(values)):
            places = list(zip(values, range(first, pixels), strict=False))
            yield from (f"ldrsb {value}, [{A}, #{pixel * channels}]" for value, pixel in places)
            yield from [f"ldr {line[0]}, [{CONSTANTS}], #4"] * (first == 0)
            for value, pixel in places:
                yield from (f"cmp {value}, {zero_point}", "ite lt")
                yield f"mlalt {value}, {value}, {line[0]}, {line[1]}"
                yield f"mlage {value}, {value}, {slope}, {intercept}"
                yield f"ssat {value}, #8, {value}, asr #{PRELU_SHIFT}"
                yield f"strb {value}, [{OUTPUT}, #{pixel * channels}]"
        yield from (f"adds {pointer}, #1" for pointer in (A, OUTPUT))

    def tiles(pixels: int) -> Lines:
        yield from ("b 3f", "1:", *one_channel(pixels), f"cmp {CONSTANTS}, {end}", "bne 1b")
        yield from add_constant(CONSTANTS, CONSTANTS, -4 * channels)
        for pointer in (A, OUTPUT):
            yield from add_constant(pointer, pointer, (pixels - 1) * channels)
        yield from ("3:", f"movw {B}, #{pixels * channels}", f"subs {COUNT}, {COUNT}, {B}")
        yield from ("bge 1b", f"add {COUNT}, {B}")

    body = [f"ldm {CONSTANTS}!, {{{line[0]}, {zero_point}, {slope}, {intercept}}}"]
    body += add_constant(end, CONSTANTS, 4 * channels)
    body += [each for pixels in dict.fromkeys((tile, 1)) for each in tiles(pixels)]
    registers = [
        (values, "value", "inputs, and then outputs"),
        (line[0], "channel_slope", "for inputs below the zero point"),
        (line[1], "channel_intercept", "likewise"),
        (zero_point, "zero_point", "the input's"),
        (slope, "slope", "for the other inputs"),
        (intercept, "intercept", "likewise"),
        (CONSTANTS, "slopes", "the next channel's; the intercepts follow all slopes"),
        (end, "end", "of the slopes"),
    ]
    comment = f"A PReLU of {channels} channels, {tile} pixels at a time."
    return elementwise_function(f"vprelu_s8_{tile}p{channels}c_dsp", comment, registers, body, NOTE)
