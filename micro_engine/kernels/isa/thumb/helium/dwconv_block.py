"""The instructions for a block of 8 or 16 channels of an int8 depthwise convolution.

Products are made in 16-bit lanes and accumulated in 32-bit ones. Where the values allow it, two
taps are added before they are widened, and VQDMLAH by 2^15 adds a lane's upper half in one step.
Nine-bit weights are stored as int16, and their products still fit those lanes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from micro_engine.kernels.isa.thumb.helium import requantize
from micro_engine.kernels.isa.thumb.helium.moves import VECTOR, access, limit_lanes
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.isa.thumb.window_loop import OUTPUT, WEIGHTS
from micro_engine.kernels.source import Lines, RegisterMap


class Block(NamedTuple):
    lanes: int
    channels: int  # fewer than `lanes` only if a pixel has no more
    epilogue: Epilogue
    paired: bool
    zero_point: str  # these two are core registers
    half: str
    multiplier: int = 1  # or 2 or 4, for 16 lanes: the filters that each input channel has
    ones: str = ""  # then, a further core register
    weight_bytes: int = 1

    @property
    def accumulators(self) -> Sequence[str]:
        return ("q4", "q5", "q6", "q7")[: self.lanes // LANES]

    def registers(self) -> RegisterMap:
        yield self.zero_point, "zero_point", "the output's"
        yield self.half, "half", "2^15, for VQDMLAH"
        yield self.ones, "ones", "a 1 in each byte of a lane, to repeat an input for its filters"
        yield self.accumulators, "acc", "accumulators; channels are dealt out to them in turn"

    def prepare(self) -> Lines:
        yield from limit_lanes(self.channels, self.lanes, self.half)
        yield f"ldr {self.zero_point}, [{WEIGHTS}, #4]"
        yield f"adds {WEIGHTS}, #8"
        yield f"mov {self.half}, #0x8000"
        yield from [f"mov {self.ones}, #0x01010101"] * (self.multiplier > 1)
        yield from self.biases()

    def biases(self) -> Lines:
        return (f"vldrw.32 {total}, [{WEIGHTS}], #16" for total in self.accumulators)

    def accumulate(self, pointers: Sequence[str], advance: int = 0) -> Lines:
        """Takes the tap at each pointer, and advances the pointer."""
        size, vectors = 1 + self.paired, ["q0", "q1", "q2", "q3"]
        for first in range(0, len(pointers), size):
            taps = pointers[first : first + size]
            if self.lanes == VECTOR:
                multiply = self._multiply_16 if self.weight_bytes == 1 else self._multiply_int16
                yield from multiply(taps, advance, vectors)
                yield from self._widen(vectors[2], vectors[3], *self.accumulators[0::2])
                yield from self._widen(vectors[0], vectors[3], *self.accumulators[1::2])
                vectors = [
                    vectors[n] for n in (1, 3, 2, 0)
                ]  # the next taps load into those free first
            else:
                yield from self._multiply_8(taps, advance, vectors)
                yield from self._widen(vectors[0], vectors[3], *self.accumulators)
                vectors = [*vectors[1:], vectors[0]]

    def finish(self) -> Lines:
        """Stores the outputs. The next block's biases are loaded while those are narrowed."""
        kind, totals = self.epilogue, self.accumulators
        for total, spare in zip(totals, [("q0", "q1"), ("q2", "q3")] * 2, strict=False):
            yield from requantize.rescale(kind, [total], spare, WEIGHTS, self.zero_point)
        yield from requantize.narrow(kind, totals, ("q0", "q2"), self.zero_point)
        yield from self.biases()
        address = f"[{OUTPUT}], #{self.channels}"
        yield from access("vstrb", "q0", address, self.channels, self.lanes)

    def _multiply_8(self, taps: Sequence[str], advance: int, vectors: Sequence[str]) -> Lines:
        """Leaves the sum of the taps' products in the first vector."""
        for pointer, x, weights in zip(taps, vectors[::2], vectors[1::2], strict=False):
            yield from self._input(x, pointer, advance)
            yield from self._weights(weights)
            yield f"vmul.i16 {x}, {x}, {weights}"
        if len(taps) == 2:
            yield f"vadd.i16 {vectors[0]}, {vectors[0]}, {vectors[2]}"

    def _multiply_16(self, taps: Sequence[str], advance: int, vectors: Sequence[str]) -> Lines:
        """Leaves the sums for the even channels in the third vector, and the odd in the first."""
        odd, weights, even, x = vectors
        yield from self._input(odd, taps[0], advance)
        yield from self._weights(weights)
        yield f"vmullb.s8 {even}, {odd}, {weights}"
        yield f"vmullt.s8 {odd}, {odd}, {weights}"
        for pointer in taps[1:]:
            yield from self._weights(weights)
            for end, sums, step in (("b", even, 0), ("t", odd, advance)):
                yield from self._input(x, pointer, step)  # twice: no vector is free to keep it in
                yield f"vmull{end}.s8 {x}, {x}, {weights}"
                yield f"vadd.i16 {sums}, {sums}, {x}"

    def _multiply_int16(self, taps: Sequence[str], advance: int, vectors: Sequence[str]) -> Lines:
        """As `_multiply_16`. A tap has the weights of the even channels, and then of the odd."""
        odd, weights, even, x = vectors
        yield from self._input(odd, taps[0], advance)
        for end, products in (("b", even), ("t", odd)):
            yield f"vmovl{end}.s8 {products}, {odd}"
            yield from self._weights(weights)
            yield f"vmul.i16 {products}, {products}, {weights}"
        for pointer in taps[1:]:
            for end, sums, step in (("b", even, 0), ("t", odd, advance)):
                yield from self._input(x, pointer, step)
                yield f"vmovl{end}.s8 {x}, {x}"
                yield from self._weights(weights)
                yield f"vmul.i16 {x}, {x}, {weights}"
                yield f"vadd.i16 {sums}, {sums}, {x}"

    def _input(self, vector: str, pointer: str, advance: int) -> Lines:
        address = f"[{pointer}], #{advance}" if advance else f"[{pointer}]"
        if self.multiplier == 1:
            yield from access("vldrb", vector, address, self.channels, self.lanes)
        else:
            yield f"vldrb.u{8 * self.multiplier} {vector}, {address}"
            yield f"vmul.i{8 * self.multiplier} {vector}, {vector}, {self.ones}"

    def _weights(self, vector: str) -> Lines:
        if self.weight_bytes == 2:
            yield f"vldrh.16 {vector}, [{WEIGHTS}], #{VECTOR}"
        else:
            yield from access(
                "vldrb", vector, f"[{WEIGHTS}], #{self.lanes}", self.lanes, self.lanes
            )

    def _widen(self, products: str, spare: str, low: str, high: str) -> Lines:
        """Adds the lower and the upper half of each 32-bit lane to an accumulator each."""
        if self.paired:
            yield f"vqdmlah.s32 {high}, {products}, {self.half}"
            yield f"vmovlb.s16 {products}, {products}"
            yield f"vadd.i32 {low}, {low}, {products}"
        else:
            for end, total in (("b", low), ("t", high)):
                yield f"vmovl{end}.s16 {spare}, {products}"
                yield f"vadd.i32 {total}, {total}, {spare}"
