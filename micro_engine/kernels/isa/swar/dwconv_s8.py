"""Int8 depthwise convolution with any window: one channel of a few pixels at a time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.swar import requantize
from micro_engine.kernels.isa.swar.machine import Machine, Slots, register_map
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.program import Code

_UNROLLED = 12  # taps


def microkernels(layer: Window, machine: Machine) -> Iterator[Microkernel]:
    if layer.function != "dwconv" or not layer.takes_int8_to("int8"):
        return
    x, firsts = layer.x, np.arange(layer.x.outputs) * layer.x.stride - layer.x.before
    inner = int(((firsts >= 0) & (firsts + x.span <= x.inputs)).sum())

    def cycles(pixels: int) -> float:
        epilogue = pixels * requantize.output_cycles(machine) + 14 * machine.load_cycles
        return layer.taps * machine.dwconv_cycles(pixels) + epilogue

    def line_cycles(tile: int) -> float:
        """Pixels at the edges, and those that do not fill a tile, go one by one."""
        return inner // tile * cycles(tile) + (x.outputs - inner // tile * tile) * cycles(1)

    tile = min(range(1, machine.dwconv_pixels + 1), key=line_cycles)
    yield Microkernel(
        _code(
            machine, layer.taps, layer.channels, layer.stride_bytes, tile, 1 + layer.has_nine_bits
        ),
        layer.pixels // x.outputs * layer.channels * line_cycles(tile),
        lambda: pack_channels(layer.requantization).ravel(),
        tile=tile,
    )


def pack_channels(requant: Requantization) -> Array:
    """For each channel: its weights, padded to whole words, and its requantisation's constants.

    Nine-bit weights are int16.
    """
    weights = as_bytes(requant.filters, requant.filters.dtype.name)
    weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4)))
    return np.hstack([weights, as_bytes(requantize.constants(requant))])


@cache
def _code(machine: Machine, taps: int, channels: int, stride: int, tile: int, size: int) -> Code:
    """`size` is the bytes of a weight."""
    m, r = machine, machine.registers
    slots = Slots(machine, "indirection", "weights", "output", "count", "end", "iterations")

    def accumulate(accumulators: tuple[str, ...]) -> Lines:
        iterations, rest = divmod(taps, _UNROLLED) if taps > _UNROLLED else (0, taps)
        if iterations:
            yield from m.constant(r.result, iterations)
            yield from slots.store(r.result, "iterations")
            yield "4:"
            yield from m.dwconv_taps(accumulators, _UNROLLED, stride, size)
            yield from m.add_constant(r.weights, r.weights, size * _UNROLLED)
            yield from slots.add(r.result, "iterations", -1)
            yield from m.branch("unequal", r.result, None, "4b")
        yield from m.dwconv_taps(accumulators, rest, stride, size)
        yield from m.add_constant(r.weights, r.weights, -(-size * rest // 4) * 4)

    def channel(accumulators: tuple[str, ...]) -> Lines:
        yield from m.constant(r.result, 0)
        for each in accumulators:
            yield from m.move(each, r.result)
        yield from slots.load(r.out, "indirection")
        yield from accumulate(accumulators)
        yield from requantize.load_constants(m)
        yield from slots.load(r.out, "output")
        yield from m.add(r.out, r.at)
        for pixel, each in enumerate(accumulators):
            yield from m.add_constant(r.out, r.out, channels * bool(pixel))
            yield from m.move(r.value, each)
            yield from m.add(r.value, r.start)
            yield from requantize.store_output(m, r.value)
        yield from m.add_constant(r.weights, r.weights, 12)

    def run(pixels: int) -> Lines:
        """`at` is an input offset, so the stack slot "output" holds the address minus `at`."""
        yield note(f"While {pixels} or more are left, for each channel:")
        yield from m.jump("3f")
        yield "1:"
        yield from slots.add(r.result, "count", -pixels)
        yield from slots.load(r.weights, "weights")
        yield from m.add_constant(r.result, r.at, channels)
        yield from slots.store(r.result, "end")
        yield "2:"
        yield from channel(m.accumulators[:pixels])
        yield from m.add_constant(r.at, r.at, 1)
        yield from slots.load(r.result, "end")
        yield from m.branch("unequal", r.at, r.result, "2b")
        yield from m.add_constant(r.at, r.at, pixels * stride - channels)
        if stride != channels:
            yield from slots.add(r.result, "output", pixels * (channels - stride))
        yield "3:"
        yield from slots.load(r.result, "count")
        yield from m.add_constant(r.result, r.result, 1 - pixels)
        yield from m.branch("positive", r.result, None, "1b")

    def body() -> Lines:
        for register, name in zip(r[:4], slots.names, strict=False):
            yield from slots.store(register, name)
        yield from m.constant(r.at, 0)
        for pixels in dict.fromkeys((tile, 1)):
            yield from run(pixels)

    return asm_function(
        f"dwconv_s8_{taps}p_x{tile}_{machine.name}",
        WINDOW,
        f"`count` pixels of {channels} channels from {taps} taps, {tile} pixels at a time.",
        register_map(m, at="the offset from each tap", out="the next tap's pointer; the output"),
        m.frame(len(slots.names), body(), requantize.subroutine(m)),
    )
