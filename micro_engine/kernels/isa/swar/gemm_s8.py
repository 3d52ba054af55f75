"""Int8 GEMM with three pixels in two multiplications.

For each input of three pixels, x0, x1 and x2, the buffer has two words: `x0 + (x1 << 21)` and
`x2 + (x1 << 10)`. Times the weights and accumulated modulo 2^32, the first gives accumulator 0 and
the low 11 bits of accumulator 1. Without those bits, the second gives accumulator 2, and then all
of accumulator 1. That needs each to fit a lane of 21 bits, so a long filter is taken in chunks.

Nine-bit weights are stored plus their filter's zero point. A call first sums each pixel's inputs,
in the same lanes, and the epilogue takes the zero point times that sum off the accumulator.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic import UNPACKER
from micro_engine.kernels.isa.swar import requantize
from micro_engine.kernels.isa.swar.machine import Machine, Slots, leaf_map, register_map
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import IndirectGemm
from micro_engine.kernels.packing import as_bytes, block_filters, block_steps, pack_blocks
from micro_engine.kernels.prototypes.gemm import GATHER, GEMM
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.program import Code

LANE_BITS = 21
_REST = 32 - LANE_BITS
HEAVIEST = (1 << LANE_BITS - 1) // 128 - 1  # a chunk's summed |w|, so that its result fits a lane
_MOST_SUMMED = HEAVIEST  # inputs whose sum fits a lane
_ALIGNMENT = 4  # of a chunk's steps, which keeps the packed words aligned
_WORTH_MORE_CODE = 0.88  # a narrower tile adds a function: use it only below this cycle ratio


class _Tile(NamedTuple):
    pixels: int  # 6, or 3, in which case it can also store fewer
    filters: int
    unrolled: int
    chunked: bool
    has_nine_bits: bool

    @property
    def words(self) -> int:
        return self.pixels // 3 * 2


class _Chunks(NamedTuple):
    number: int
    steps: int  # in each

    @classmethod
    def of(cls, k: int, number: int) -> "_Chunks":
        return cls(number, -(-k // (number * _ALIGNMENT)) * _ALIGNMENT)

    def split(self, weights: Array) -> Array:
        """[filters, chunks, steps], with zeros at the end."""
        padded = np.pad(weights, ((0, 0), (0, self.number * self.steps - weights.shape[1])))
        return padded.reshape(len(weights), *self)


def microkernels(layer: Gemm, machine: Machine) -> Iterator[IndirectGemm]:
    if not layer.takes_int8_to("int8"):
        return
    if layer.has_nine_bits and layer.taps * layer.depth > _MOST_SUMMED:
        return
    requant = layer.requantization
    filters = _tile_filters(machine, layer.group_filters)
    blocks = layer.panels * -(-layer.group_filters // filters)
    gathering = layer.groups * layer.taps * layer.depth * (6 + 6 * machine.load_cycles)
    for chunks, value_dependent in _chunkings(requant.stored(requant.filters).astype(int)):
        unrolled = min(math.gcd(chunks.steps, 8), machine.gemm_unrolled)
        three, six = (
            _Tile(pixels, filters, unrolled, chunks.number > 1, layer.has_nine_bits)
            for pixels in (3, 6)
        )
        block_bytes = filters * (chunks.number * chunks.steps + requantize.CONSTANT_BYTES) + 4
        for tile in (three, six)[: 1 + (layer.pixels >= 6)]:
            whole, rest = divmod(layer.pixels, tile.pixels)
            cycles = whole * _cycles(machine, tile, chunks)
            cycles += -(-rest // 3) * _cycles(machine, three, chunks)
            sums = layer.groups * layer.has_nine_bits  # each takes about as long as a filter
            yield IndirectGemm(
                _code(machine, tile),
                (blocks + sums / filters) * cycles + -(-layer.pixels // 3) * gathering,
                partial(_pack, layer, chunks, filters),
                tile=tile.pixels,
                value_dependent=value_dependent,
                has_pitch=True,
                unpacker=UNPACKER,
                panel_bytes=16 + blocks // layer.panels * block_bytes,
                gather=_gather(machine),
                remainder=_code(machine, three) if tile is six else None,
                buffer_words=tile.words * chunks.number * chunks.steps,
                load_cycles=machine.load_cycles,
            )


def _tile_filters(machine: Machine, filters: int) -> int:
    def cycles(block: int) -> float:
        return -(-filters // block) * machine.gemm_cycles(4, block)

    most = min(len(machine.accumulators) // 4, filters)
    best = min(range(most, 0, -1), key=cycles)
    return best if cycles(best) < _WORTH_MORE_CODE * cycles(most) else most


def _chunkings(weights: Array) -> Iterator[tuple[_Chunks, bool]]:
    """(chunks, value-dependent): a split safe for any weights, then longer chunks if these fit."""
    k, sizes = weights.shape[1], np.abs(weights)
    safe = -(-k // (HEAVIEST // 128 // _ALIGNMENT * _ALIGNMENT))
    yield _Chunks.of(k, safe), False
    number = max(-(-int(sizes.sum(1).max()) // HEAVIEST), 1)
    while number < safe:
        if (chunks := _Chunks.of(k, number)).split(sizes).sum(2).max() <= HEAVIEST:
            yield chunks, True
            return
        number += 1 + number // 8


def _cycles(machine: Machine, tile: _Tile, chunks: _Chunks) -> float:
    """The estimated cycles for one tile."""
    step = machine.gemm_cycles(tile.words, tile.filters) + 3 / tile.unrolled
    unpack = 5 + 3 * machine.load_cycles * tile.chunked
    output = chunks.number * unpack + requantize.output_cycles(machine)
    output += (2 + 2 * machine.load_cycles) * tile.has_nine_bits
    each_filter = tile.pixels * output + 8 * machine.load_cycles
    return chunks.number * chunks.steps * step + tile.filters * each_filter + 12


def _pack(layer: Gemm, chunks: _Chunks, block: int) -> Array:
    """For each group, a header: its size, the output's stride, a chunk's steps, and the chunks.
    Then for each block of filters: their weights, step by step; their requantisation's constants;
    and the distance to the next block's first filter.

    With nine bits, the header ends with K, and a filter's constants open with minus its zero point.
    """
    requant = layer.requantization
    weights = chunks.split(requant.stored(requant.filters)).reshape(layer.filters, -1)
    header = [layer.output_pixel_bytes, chunks.steps, chunks.number]
    constants = requantize.constants(requant)
    if layer.has_nine_bits:
        header.append(layer.taps * layer.depth)
        constants = np.column_stack([-requant.weight_zero_points, constants])
    blocks = block_filters(layer.filters, block, layer.panels)
    return pack_blocks(
        header,
        as_bytes(weights[blocks].swapaxes(1, 2), "i1"),
        as_bytes(constants[blocks]),
        as_bytes(block_steps(blocks, layer.panels)),
        groups=layer.panels,
    )


@cache
def _gather(machine: Machine) -> Code:
    return asm_function(
        f"gather_s8_x3_{machine.name}",
        GATHER,
        "Packs each three runs into word pairs, `pitch` apart: x0 + (x1 << 21), x2 + (x1 << 10).",
        leaf_map(machine, "buffer", "runs", "count", "pitch"),
        machine.gather(),
    )


@cache
def _code(machine: Machine, tile: _Tile) -> Code:
    return asm_function(
        f"gemm_s8_{tile.pixels}x{tile.filters}_{machine.name}",
        GEMM,
        f"All filters, {tile.filters} at a time, for up to {tile.pixels} pixels in SWAR lanes.",
        register_map(machine, at="a temporary", out="the next input; the output"),
        _Emitter(machine, tile).lines(),
    )


class _Emitter:
    def __init__(self, machine: Machine, tile: _Tile) -> None:
        self.machine, self.tile, words = machine, tile, tile.words
        self.accumulators = [machine.accumulators[k * words :][:words] for k in range(tile.filters)]
        names = ["input", "output", "pixels", "stride", "steps"]
        if tile.has_nine_bits:
            names += ["factor", *(f"sum{pixel}" for pixel in range(tile.pixels))]
        if tile.chunked:
            totals = [f"{k}.{p}" for k in range(tile.filters) for p in range(tile.pixels)]
            names += ["chunks", "left", *totals]
        self.slots = Slots(machine, *names)

    def lines(self) -> Lines:
        words = len(self.slots.names)
        return self.machine.frame(words, self._body(), requantize.subroutine(self.machine))

    def _body(self) -> Lines:
        m, r, slots = self.machine, self.machine.registers, self.slots
        for register, name in ((r.result, "input"), (r.value, "output"), (r.at, "pixels")):
            yield from slots.store(register, name)
        for index, name in enumerate(("stride", "steps", "chunks")[: 2 + self.tile.chunked], 1):
            yield from m.load(r.result, r.spare, 4 * index)
            yield from slots.store(r.result, name)
        yield from m.add_constant(r.weights, r.spare, 16)
        if self.tile.has_nine_bits:
            yield from self._sum_inputs()
        yield note("For each block of filters:")
        yield "1:"
        yield from slots.load(r.out, "input")
        yield from self._chunks() if self.tile.chunked else self._chunk()
        for number in range(self.tile.filters):
            yield from self._epilogue(number)
        yield from m.load_words([r.value], r.weights)
        yield from slots.load(r.out, "output")
        yield from m.add(r.out, r.value)
        yield from slots.store(r.out, "output")
        yield from m.branch("positive", r.value, None, "1b")

    def _sum_inputs(self) -> Lines:
        m, r, totals = self.machine, self.machine.registers, self.accumulators[0]
        yield note("Sum each pixel's inputs:")
        yield from m.load_words([r.slope], r.weights)
        yield from self.slots.load(r.out, "input")
        yield from m.constant(r.result, 0)
        for total in totals:
            yield from m.move(total, r.result)
        yield "4:"
        yield from m.load_words(r[: len(totals)], r.out)
        for total, word in zip(totals, r, strict=False):
            yield from m.add(total, word)
        yield from m.add_constant(r.slope, r.slope, -1)
        yield from m.branch("unequal", r.slope, None, "4b")
        for pixel in range(self.tile.pixels):
            yield from self._lane(0, pixel)
            yield from self.slots.store(r.value, f"sum{pixel}")

    def _chunk(self) -> Lines:
        m, r = self.machine, self.machine.registers
        yield from m.constant(r.result, 0)
        for each in m.accumulators[: self.tile.words * self.tile.filters]:
            yield from m.move(each, r.result)
        yield from self.slots.load(r.slope, "steps")
        yield from m.gemm_steps(self.accumulators, self.tile.unrolled)

    def _chunks(self) -> Lines:
        """The accumulators of each chunk but the last are unpacked, and added up on the stack."""
        m, r, slots = self.machine, self.machine.registers, self.slots
        yield from m.constant(r.result, 0)
        for name in slots.names[slots.names.index("left") + 1 :]:
            yield from slots.store(r.result, name)
        yield from slots.load(r.result, "chunks")
        yield from slots.store(r.result, "left")
        yield from m.jump("3f")
        yield "2:"
        for number in range(self.tile.filters):
            for pixel in range(self.tile.pixels):
                yield from self._unpack(number, pixel)
                yield from slots.store(r.value, f"{number}.{pixel}")
        yield "3:"
        yield from self._chunk()
        yield from slots.add(r.result, "left", -1)
        yield from m.branch("unequal", r.result, None, "2b")

    def _epilogue(self, number: int) -> Lines:
        m, r, slots = self.machine, self.machine.registers, self.slots
        yield note(f"Requantise and store filter {number}:")
        if self.tile.has_nine_bits:
            yield from m.load_words([r.result], r.weights)
            yield from slots.store(r.result, "factor")
        yield from requantize.load_constants(m)
        yield from slots.load(r.out, "output")
        yield from m.add_constant(r.out, r.out, number)
        for pixel in range(self.tile.pixels):
            if pixel and self.tile.pixels == 3:
                yield from slots.load(r.result, "pixels")
                yield from m.add_constant(r.result, r.result, -pixel)
                yield from m.branch("equal", r.result, None, "5f")
            if pixel:
                yield from slots.load(r.result, "stride")
                yield from m.add(r.out, r.result)
            yield from self._unpack(number, pixel)
            if self.tile.has_nine_bits:
                yield from slots.load(r.result, f"sum{pixel}")
                yield from slots.load(r.spare, "factor")
                yield from m.multiply(r.result, r.result, r.spare)
                yield from m.add(r.value, r.result)
            yield from m.add(r.value, r.start)
            yield from requantize.store_output(m, r.value)
        yield "5:"
        yield from m.add_constant(r.weights, r.weights, 12)

    def _unpack(self, number: int, pixel: int) -> Lines:
        """`_lane`, plus what the earlier chunks have summed."""
        m, r = self.machine, self.machine.registers
        yield from self._lane(number, pixel)
        if self.tile.chunked:
            yield from self.slots.load(r.result, f"{number}.{pixel}")
            yield from m.add(r.value, r.result)

    def _lane(self, number: int, pixel: int) -> Lines:
        """Extracts a pixel's accumulator into `value`. Call in order for each three pixels."""
        m, r = self.machine, self.machine.registers
        first, second = self.accumulators[number][pixel // 3 * 2 :][:2]
        if pixel % 3 == 0:
            yield from self._low_lane(r.value, first)
            yield from m.subtract(r.at, first, r.value)
            yield from m.shift("right", r.at, r.at, _REST)
        elif pixel % 3 == 1:
            yield from m.subtract(r.value, second, r.at)
            yield from self._low_lane(r.at, r.value)
            yield from m.subtract(r.value, second, r.at)
            yield from m.shift("signed_right", r.value, r.value, LANE_BITS - _REST)
        else:
            yield from m.move(r.value, r.at)

    def _low_lane(self, to: str, source: str) -> Lines:
        yield from self.machine.shift("left", to, source, _REST)
        yield from self.machine.shift("signed_right", to, to, _REST)
