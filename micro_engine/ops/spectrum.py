"""From a signal to the energy in bands of frequency. Every audio front end is made of these four.

Integers here are plain numbers without a quantisation, and the results are those of TFLite Micro's
Signal library.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_fft import FixedFft
from micro_engine.ops.operands import expect_constant, expect_dtype, expect_inputs
from micro_engine.ops.traits import Primitive, Traits

MAX_FFT_LENGTH = 1 << 14


@dataclass(frozen=True)
class WindowFrames(Primitive):
    """Inputs: signals of [..., samples], and a window of [length]. Gives [..., frames, length].

    A frame starts every `hop` samples, and is multiplied by the window, whose type the output has.
    An int16 product is shifted right by `shift`, and saturates.
    """

    hop: int
    shift: int = 0

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        signal, window = inputs
        expect_constant(window)
        expect_dtype(window, "float32", "int16")
        expect_dtype(signal, *dict.fromkeys((window.dtype, "int16")))
        require(self.hop > 0, f"its hop is {self.hop}, and must be positive")
        require(0 <= self.shift <= 31 * (window.dtype == "int16"), f"its shift is {self.shift}")
        require(
            window.type.rank == 1 and signal.shape and 0 < window.shape[0] <= signal.shape[-1],
            f"the window {window.type} does not fit in {signal.type}",
        )
        frames = (signal.shape[-1] - window.shape[0]) // self.hop + 1
        return (TensorType(window.dtype, (*signal.shape[:-1], frames, *window.shape)),)

    def traits(self, node: Node) -> Traits:
        return Traits(by_frames=True)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        signal, window = values
        frames = np.lib.stride_tricks.sliding_window_view(signal, len(window), -1)
        frames = frames[..., :: self.hop, :]
        if window.dtype == np.float32:
            return (frames.astype(np.float32) * window,)
        products = frames.astype(np.int32) * window >> self.shift
        return (np.clip(products, *node.output.type.limits).astype(np.int16),)


@dataclass(frozen=True)
class RealFft(Primitive):
    """[..., samples] gives [..., length / 2 + 1, 2]: the real and the imaginary part of each bin.

    The samples are padded with zeros to `length`. The `inverse` takes such bins to [..., length],
    as NumPy's irfft does: it divides by `length`, and ignores imaginary parts that must be 0.

    In int16 and int32 both directions divide by `length`, and round as KissFFT does.
    """

    length: int
    inverse: bool = False

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        (signal,) = inputs
        expect_dtype(signal, "float32", "int16", "int32")
        require(
            self.length <= MAX_FFT_LENGTH,
            f"an FFT of {self.length} points is above the limit of {MAX_FFT_LENGTH}",
        )
        if signal.dtype != "float32":
            FixedFft(self.length, signal.dtype)  # refuses a length that it has no stages for
        if self.inverse:
            require(
                self.length > 0 and signal.shape[-2:] == (self.length // 2 + 1, 2),
                f"{signal.type} does not hold the bins of an FFT of {self.length} points",
            )
            return (TensorType(signal.dtype, (*signal.shape[:-2], self.length)),)
        require(
            signal.shape and 0 < signal.shape[-1] <= self.length,
            f"{signal.type} does not fit in an FFT of {self.length} points",
        )
        return (TensorType(signal.dtype, (*signal.shape[:-1], self.length // 2 + 1, 2)),)

    def traits(self, node: Node) -> Traits:
        return Traits(by_frames=True)

    def work(self, node: Node) -> float:
        return node.output.type.size * math.log2(2 * self.length)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        if node.output.dtype != "float32":
            return (FixedFft(self.length, node.output.dtype, self.inverse)(values[0]),)
        if self.inverse:
            pairs = np.ascontiguousarray(values[0], np.float64).view(np.complex128)
            return (np.fft.irfft(pairs[..., 0], self.length).astype(np.float32),)
        bins = np.fft.rfft(values[0].astype(np.float64), self.length)
        return (np.stack([bins.real, bins.imag], -1).astype(np.float32),)


@dataclass(frozen=True)
class Energy(Primitive):
    """[..., 2] gives [...]: the squared magnitude of complex numbers, or with `root` the magnitude.

    That of int16 is an int32, whose bits stand for an unsigned number.
    """

    root: bool = False

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        (bins,) = inputs
        expect_dtype(bins, "float32", *["int16"] * (not self.root))
        require(bins.shape[-1:] == (2,), f"{bins.type} does not end in pairs")
        return (TensorType("int32" if bins.dtype == "int16" else "float32", bins.shape[:-1]),)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        squares = np.square(values[0].astype(node.output.dtype))
        energy = squares[..., 0] + squares[..., 1]
        return (np.sqrt(energy) if self.root else energy,)


@dataclass(frozen=True)
class FilterBank(Primitive):
    """Inputs: [..., bins] energies, and [bands, bins] weights. Gives their sums, [..., bands].

    Unlike a dense layer, a band reads only the bins from its first weight that is not zero to its
    last. int32 energies stand for unsigned numbers, take int16 weights, and are summed in int64.
    """

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        energies, weights = inputs
        expect_dtype(energies, "float32", "int32")
        is_float = energies.dtype == "float32"
        expect_constant(weights)
        expect_dtype(weights, "float32" if is_float else "int16")
        require(
            weights.type.rank == 2 and energies.shape[-1:] == weights.shape[1:],
            f"the weights {weights.type} do not fit {energies.type}",
        )
        shape = (*energies.shape[:-1], weights.shape[0])
        return (TensorType("float32" if is_float else "int64", shape),)

    @staticmethod
    def bands(weights: Array) -> list[range]:
        """The bins that each band reads."""
        used = (np.flatnonzero(band) for band in weights)
        return [range(each[0], each[-1] + 1) if each.size else range(0) for each in used]

    def work(self, node: Node) -> float:
        return node.output.type.size * node.inputs[1].shape[1]

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        energies, weights = values
        if weights.dtype == np.int16:
            return (energies.view(np.uint32).astype(np.int64) @ weights.T.astype(np.int64),)
        sums = [
            energies[..., bins.start : bins.stop] @ band[bins.start : bins.stop].astype(np.float64)
            for band, bins in zip(weights, self.bands(weights), strict=True)
        ]
        return (np.stack(sums, -1).astype(np.float32),)
