"""The integer stages that TFLite Micro's microfrontend and Signal operators put around a spectrum.

A graph has no unsigned words. Here the bits of an int32 or an int64 stand for an unsigned number,
and arithmetic on them wraps as it does in those libraries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_point import INT32_MAX
from micro_engine.ops.operands import expect_choice, expect_constant, expect_dtype, expect_inputs
from micro_engine.ops.traits import Primitive

GAIN_TABLE_SIZE = 125
LN_2 = 45426  # with 16 fractional bits
# log2(1 + x) - x at 129 points from 0 to 1, with 16 fractional bits.
LOG_CORRECTIONS = np.array(
    [round(65536 * (math.log2(1 + k / 128) - k / 128)) for k in range(129)], np.int16
)
_WORD = 0xFFFFFFFF


@dataclass(frozen=True)
class AutoScale(Primitive):
    """Shifts each int16 row of [..., samples] left as far as its peak allows, so that an FFT keeps
    more bits. Gives those rows, and the int32 shifts as [...].

    Neither `library` takes -32768 for a peak, so a row that has one may wrap. "microfrontend"
    passes over it, and shifts a row without a peak by 15. "signal" shifts such a row by 0, and
    forgets all samples up to the last -32768 and the rising negative ones that follow it.
    """

    library: Literal["signal", "microfrontend"] = "signal"

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_choice("the library", self.library, ("signal", "microfrontend"))
        shape = _rows_of(inputs[0], "int16")
        return TensorType("int16", shape), TensorType("int32", shape[:-1])

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        samples = values[0].astype(np.int64)
        shifts = np.apply_along_axis(self._shift, -1, samples)
        return (samples << shifts[..., None]).astype(np.int16), shifts.astype(np.int32)

    def _shift(self, row: Array) -> int:
        is_lowest = row == -32768
        if self.library == "microfrontend":
            return 15 - int(np.abs(row[~is_lowest]).max(initial=0)).bit_length()
        if is_lowest.any():
            row = row[np.flatnonzero(is_lowest)[-1] :]
            row = row[1:][np.logical_or.accumulate((row[1:] >= 0) | (row[1:] <= row[:-1]))]
        peak = int(np.abs(row).max(initial=0))
        return 15 - peak.bit_length() if peak else 0


@dataclass(frozen=True)
class IntegerSqrt(Primitive):
    """Inputs: int64 [..., bands], and int32 shifts of [...]. Gives int32 [..., bands].

    Each root is rounded to the nearest that has half the bits of its number, 16 or 32. It is then
    shifted right by the low five bits of its row's shift, which undoes `AutoScale`.
    """

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        shape, shifts = _rows_of(inputs[0], "int64"), inputs[1]
        expect_dtype(shifts, "int32")
        require(shifts.shape == shape[:-1], f"the shifts {shifts.type} do not fit {inputs[0].type}")
        return (TensorType("int32", shape),)

    def work(self, node: Node) -> float:
        return 100 * node.output.type.size

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        squares, shifts = values
        roots = [
            min((math.isqrt(4 * square) + 1) // 2, _WORD if square > _WORD else 0xFFFF)
            for square in squares.astype(np.uint64).ravel().tolist()
        ]
        return ((np.reshape(roots, squares.shape) >> (shifts[..., None] & 31)).astype(np.int32),)


@dataclass(frozen=True)
class SpectralSubtraction(Primitive):
    """Takes from each band a running average of it, which stands for steady noise.

    Inputs: int32 [frames, bands], and the [bands] of noise before the first frame. Gives what is
    left of each frame, and the noise after each. The noise has `noise_bits` more fractional bits.
    """

    # The weights of a new frame and of the old average, for the even bands and for the odd ones.
    smoothing: tuple[int, int]
    retention: tuple[int, int]
    floor: int  # the least share of a band that is left
    weight_bits: int = 14  # the fractional bits of those three
    noise_bits: int = 10
    clamps_noise: bool = False  # it falls at once to a band that is below it

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        shape, noise = _rows_of(inputs[0], "int32"), inputs[1]
        expect_dtype(noise, "int32")
        require(
            len(shape) == 2 and noise.shape == shape[1:],
            f"the noise {noise.type} does not fit {inputs[0].type}",
        )
        for weight in (*self.smoothing, *self.retention, self.floor):
            _expect_range("a weight", weight, 0, INT32_MAX)
        for bits in (self.weight_bits, self.noise_bits):
            _expect_range("a count of fractional bits", bits, 0, 31)
        return (TensorType("int32", shape),) * 2

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        signal, noise = map(_unsigned, values)
        smoothing, retention = (
            np.resize(np.array(pair, np.uint64), noise.shape)
            for pair in (self.smoothing, self.retention)
        )
        raised, noises = signal << self.noise_bits & _WORD, np.empty_like(signal)
        for number, frame in enumerate(raised):
            noise = (frame * smoothing + noise * retention) >> self.weight_bits & _WORD
            noises[number] = noise = np.minimum(noise, frame) if self.clamps_noise else noise
        left = (raised - np.minimum(noises, raised)) >> self.noise_bits
        least = signal * self.floor >> self.weight_bits & _WORD
        return np.maximum(left, least).astype(np.int32), noises.astype(np.int32)


@dataclass(frozen=True)
class Pcan(Primitive):
    """Per-channel amplitude normalisation. Inputs: int32 bands, their noise, and int16 gains.

    A band times the gain for its noise, shifted right by `shift`, is a ratio x with 12 fractional
    bits. The result is x * x / 4 below 2, and x - 1 from there on, with 6 fractional bits.

    The table has the gains for a noise of 0 and of 1. Then, at every fourth place, it has the
    three coefficients of a parabola for each octave.
    """

    shift: int

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 3)
        bands, noise, table = inputs
        require(
            _rows_of(bands, "int32") == _rows_of(noise, "int32"),
            f"the noise {noise.type} does not fit {bands.type}",
        )
        expect_constant(table)
        expect_dtype(table, "int16")
        require(
            table.shape == (GAIN_TABLE_SIZE,),
            f"its table is {table.type}, and must have {GAIN_TABLE_SIZE} elements",
        )
        _expect_range("its shift", self.shift, 0, 63)
        return (TensorType("int32", bands.shape),)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        noise, table = _unsigned(values[1]).astype(np.int64), values[2].astype(np.int64)
        octave, place = _octave(noise, 10)
        first, slope, curve = (table[4 * np.maximum(octave, 1) - 2 + k] for k in range(3))
        rise = (((curve * place >> 5) + 32 * slope) * place + (1 << 14)) >> 15
        gains = np.where(noise < 2, table[noise & 1], first + rise).astype(np.int16)
        ratios = _unsigned(values[0]) * _unsigned(gains) >> self.shift & _WORD
        shrunk = np.where(ratios < 2 << 12, ratios * ratios >> 20, (ratios >> 6) - 64)
        return (shrunk.astype(np.int32),)


@dataclass(frozen=True)
class IntegerLog(Primitive):
    """`scale` times the natural logarithm of each int32, up to `maximum`. That of 0 is 0.

    The input is first shifted left by `shift`, or right if that is negative. The output is int16
    if `maximum` fits in one, and else int32.
    """

    scale: int
    shift: int = 0
    maximum: int = 32767

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        _expect_range("its scale", self.scale, 0, INT32_MAX)
        _expect_range("its shift", self.shift, -31, 31)
        _expect_range("its maximum", self.maximum, 0, 0xFFFF)
        dtype = "int32" if self.maximum >> 15 else "int16"
        return (TensorType(dtype, _rows_of(inputs[0], "int32")),)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        x = _unsigned(values[0]) << max(self.shift, 0) >> max(-self.shift, 0) & _WORD
        octave, place = _octave(x.astype(np.int64), 16)
        low, high = (LOG_CORRECTIONS[(place >> 9) + k].astype(np.int64) for k in (0, 1))
        # The libraries take a 128th of the slope that would interpolate, so this is not smooth.
        binary = (octave << 16) + place + low + ((high - low) * (place & 511) >> 16)
        natural = (binary * LN_2 + (1 << 15)) >> 16
        scaled = ((natural * self.scale + (1 << 15)) & _WORD) >> 16
        return (np.minimum(scaled, self.maximum).astype(node.output.dtype),)


def _rows_of(tensor: Tensor, dtype: str) -> tuple[int, ...]:
    expect_dtype(tensor, dtype)
    require(
        tensor.shape and tensor.type.size, f"{tensor.name!r} is {tensor.type}, which has no rows"
    )
    return tensor.shape


def _expect_range(what: str, value: int, least: int, most: int) -> None:
    require(least <= value <= most, f"{what} is {value}, and must be from {least} to {most}")


def _unsigned(words: Array) -> Array:
    """Widened, so that products of two fit."""
    return words.astype(np.uint32).astype(np.uint64)


def _octave(x: Array, bits: int) -> tuple[Array, Array]:
    """The place of each number's leading one, and the `bits` bits after it. 0 is taken for 1."""
    x = np.maximum(x, 1)
    octave = np.frexp(x)[1].astype(np.int64) - 1
    return octave, (x << bits >> octave) - (1 << bits)
