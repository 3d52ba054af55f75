"""Depthwise convolution with any window: a channel at a time, and each weight for a few pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import Lines, function, note
from micro_engine.kernels.blocks import as_bytes
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.scalar import requantize
from micro_engine.kernels.scalar.machine import Machine, Slots
from micro_engine.kernels.strips import Product
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.kernels.windows import offer_taps
from micro_engine.program import Code

_UNROLLED = 12  # taps


@dataclass(frozen=True)
class _Shape:
    taps: int
    channels: int
    stride: int  # from pixel to pixel, in bytes
    pixels: int  # that go together. Those left over go one by one.


def candidates(machine: Machine, node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or not (product := Product.of(node)).is_depthwise:
        return
    x, taps = product.window.x, product.window.y.taps * product.window.x.taps
    if product.is_pointwise:
        return
    firsts = np.arange(x.outputs) * x.stride - x.before
    inner = int(((firsts >= 0) & (firsts + x.span <= x.inputs)).sum())

    def cycles(pixels: int) -> float:
        finish = pixels * requantize.finish_cycles(machine) + 14 * machine.load_cycles
        return taps * machine.tap_cycles(pixels) + finish

    def line_cycles(pixels: int) -> float:
        together = inner // pixels
        return together * cycles(pixels) + (x.outputs - together * pixels) * cycles(1)

    pixels = min(range(1, machine.most_pixels + 1), key=line_cycles)
    line = line_cycles(pixels)
    yield offer_taps(
        node,
        _loop(machine, _Shape(taps, product.channels, x.stride * product.channels, pixels)),
        lambda: pack_channels(Sums.of(node)).ravel(),
        cost=product.pixels // x.outputs * product.channels * line,
        value_dependent=False,
        tile=pixels,
    )


def pack_channels(sums: Sums) -> Array:
    """For each channel: its weights, filled up to whole words, and its record."""
    weights = np.pad(sums.weights, ((0, 0), (0, -sums.weights.shape[1] % 4)))
    return np.hstack([as_bytes(weights, "i1"), as_bytes(requantize.records(sums))])


@cache
def _loop(machine: Machine, shape: _Shape) -> Code:
    m, r = machine, machine.registers
    slots = Slots(machine, "table", "stream", "out", "count", "end", "turns")

    def sum_taps(sums: tuple[str, ...]) -> Lines:
        turns, rest = divmod(shape.taps, _UNROLLED) if shape.taps > _UNROLLED else (0, shape.taps)
        if turns:
            yield from m.constant(r.result, turns)
            yield from slots.store(r.result, "turns")
            yield "4:"
            yield from m.taps(sums, _UNROLLED, shape.stride)
            yield from m.add_constant(r.stream, r.stream, _UNROLLED)
            yield from slots.add(r.result, "turns", -1)
            yield from m.branch("unequal", r.result, None, "4b")
        yield from m.taps(sums, rest, shape.stride)
        yield from m.add_constant(r.stream, r.stream, rest + -rest % 4)

    def channel(sums: tuple[str, ...]) -> Lines:
        yield from m.constant(r.result, 0)
        for each in sums:
            yield from m.move(each, r.result)
        yield from slots.load(r.out, "table")
        yield from sum_taps(sums)
        yield from requantize.load_record(m)
        yield from slots.load(r.out, "out")
        yield from m.add(r.out, r.at)
        for pixel, each in enumerate(sums):
            yield from m.add_constant(r.out, r.out, shape.channels * bool(pixel))
            yield from m.move(r.value, each)
            yield from m.add(r.value, r.start)
            yield from requantize.finish(m, r.value)
        yield from m.add_constant(r.stream, r.stream, 12)

    def run(pixels: int) -> Lines:
        """`at` counts input bytes, and "out" is kept less by as much."""
        yield note(f"While {pixels} or more are left, for each channel:")
        yield from m.jump("3f")
        yield "1:"
        yield from slots.add(r.result, "count", -pixels)
        yield from slots.load(r.stream, "stream")
        yield from m.add_constant(r.result, r.at, shape.channels)
        yield from slots.store(r.result, "end")
        yield "2:"
        yield from channel(m.sums[:pixels])
        yield from m.add_constant(r.at, r.at, 1)
        yield from slots.load(r.result, "end")
        yield from m.branch("unequal", r.at, r.result, "2b")
        yield from m.add_constant(r.at, r.at, pixels * shape.stride - shape.channels)
        if shape.stride != shape.channels:
            yield from slots.add(r.result, "out", pixels * (shape.channels - shape.stride))
        yield "3:"
        yield from slots.load(r.result, "count")
        yield from m.add_constant(r.result, r.result, 1 - pixels)
        yield from m.branch("positive", r.result, None, "1b")

    def body() -> Lines:
        for register, name in zip(r[:4], slots.names, strict=False):
            yield from slots.store(register, name)
        yield from m.constant(r.at, 0)
        for pixels in dict.fromkeys((shape.pixels, 1)):
            yield from run(pixels)

    return function(
        f"depthwise_{shape.taps}_taps",
        "const int8_t *const *taps, const void *stream, int8_t *out, int32_t count",
        f"`count` pixels of {shape.channels} channels.",
        m.frame(len(slots.names), body(), requantize.subroutine(m)),
    )
