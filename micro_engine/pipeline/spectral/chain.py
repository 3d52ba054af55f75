"""The nodes from samples to float features: frames, FFT, power, bands, logarithm, DCT."""

import math
from dataclasses import dataclass

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.ops.composite import take
from micro_engine.pipeline.audio import FrontEnd, Layout
from micro_engine.pipeline.padding import Padding
from micro_engine.pipeline.spectral import keys
from micro_engine.pipeline.splicing import Inlet

_FULL_SCALE = 32768  # of int16 samples
_LEAST_POWER = 0.01


@dataclass(frozen=True)
class NaturalLog:
    """ln(x + offset)."""

    offset: float

    @classmethod
    def of(cls, log_offset: float | keys.Off) -> "NaturalLog | None":
        offset = keys.optional("log_offset", log_offset)
        return None if offset is None else cls(offset)

    def of_frames(self, emit: Emitter, rows: Tensor) -> Tensor:
        rows = _binary(emit, "add", rows, self.offset) if self.offset else rows
        return emit(ops.Unary("log"), rows)


@dataclass(frozen=True)
class Decibels:
    """multiplier * log10(max(x, least) / reference), and at most `top_db` below the greatest."""

    multiplier: float
    least: float
    reference: float | None  # None: the greatest x
    top_db: float | None

    @property
    def needs_all_frames(self) -> bool:
        return self.reference is None or self.top_db is not None

    def of_frames(self, emit: Emitter, rows: Tensor) -> Tensor:
        rows = emit(ops.Unary("log"), _binary(emit, "maximum", rows, self.least))
        rows = _binary(emit, "mul", rows, self.multiplier / math.log(10))
        if self.reference is None or self.reference == 1:
            return rows
        return _binary(emit, "sub", rows, self.multiplier * math.log10(self.reference))

    def of_all_frames(self, emit: Emitter, rows: Tensor) -> Tensor:
        greatest = emit(ops.Reduce("max", (0, 1)), rows)
        if self.top_db is not None:
            rows = _binary(emit, "maximum", rows, _binary(emit, "sub", greatest, self.top_db))
        return _binary(emit, "sub", rows, greatest) if self.reference is None else rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain:
    sample_rate: float
    length: int  # of a frame
    hop: int
    fft_length: int
    # It may cover only a part of the frame. That part is moved to the start of the FFT, which
    # changes no magnitude.
    window: Array
    window_start: int = 0
    power: float  # of the magnitudes
    filters: Array | None = None  # [bands, bins]
    logarithm: NaturalLog | Decibels | None = None
    transform: Array | None = None  # [coefficients, bands]
    layout: Layout = "frames_first"
    paddings: tuple[Padding, ...] = ()

    def __post_init__(self) -> None:
        keys.within("power", self.power, _LEAST_POWER, keys.MAX_POWER)

    @property
    def bins(self) -> int:
        return self.fft_length // 2 + 1

    def front_end(self) -> FrontEnd:
        matrices = [len(each) for each in (self.filters, self.transform) if each is not None]
        logarithm = self.logarithm

        def of_signal(inlet: Inlet, signal: Tensor) -> Tensor:
            return self._finish(inlet, self._bands(inlet, signal))

        def of_all_frames(inlet: Inlet, rows: Tensor) -> Tensor:
            assert isinstance(logarithm, Decibels)
            return self._finish(inlet, logarithm.of_all_frames(inlet.emit, rows))

        needs_all = isinstance(logarithm, Decibels) and logarithm.needs_all_frames
        return FrontEnd(
            sample_rate=self.sample_rate,
            length=self.length,
            hop=self.hop,
            features=[self.bins, *matrices][-1],
            layout=self.layout,
            of_signal=self._bands if needs_all else of_signal,
            of_all_frames=of_all_frames if needs_all else None,
            paddings=self.paddings,
        )

    def _frames(self, emit: Emitter, signal: Tensor) -> Tensor:
        """The window starts at an even sample, since a slice from there needs no copy."""
        window = np.pad(self.window, (self.window_start % 2, 0))
        start, end = self.window_start // 2 * 2, signal.shape[0]
        unread = self.length - start - len(window)
        if (end - self.length) % self.hop + unread >= self.hop:  # one window more would fit
            end -= unread
        signal = take(emit, signal, {0: range(start, end)})
        return emit(
            ops.WindowFrames(self.hop), signal, emit.constant(window / _FULL_SCALE, "float32")
        )

    def _bands(self, inlet: Inlet, signal: Tensor) -> Tensor:
        emit = inlet.emit
        bins = emit(ops.RealFft(self.fft_length), self._frames(emit, signal))
        rows = emit(ops.Energy(root=self.power == 1), bins)
        if self.power not in (1, 2):
            rows = _binary(emit, "pow", rows, self.power / 2)
        if self.filters is not None:
            rows = emit(ops.FilterBank(), rows, emit.constant(self.filters, "float32"))
        return self.logarithm.of_frames(emit, rows) if self.logarithm else rows

    def _finish(self, inlet: Inlet, rows: Tensor) -> Tensor:
        if self.transform is not None:
            weights = inlet.emit.constant(self.transform, "float32")
            rows = inlet.emit(ops.FullyConnected(), rows, weights)
        return inlet.stored(rows)


def _binary(emit: Emitter, function: str, x: Tensor, y: Tensor | float) -> Tensor:
    y = y if isinstance(y, Tensor) else emit.constant(y, "float32")
    if function == "add":
        return emit(ops.Add(), x, y)
    # No energy is NaN, so a maximum may take the form that is faster.
    return emit(ops.Binary(function, skips_nan=function == "maximum"), x, y)
