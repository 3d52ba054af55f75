"""The step `microfrontend`: TFLite Micro's integer mel features, bit for bit."""

import math
from dataclasses import dataclass

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Quantization, Tensor
from micro_engine.ops.composite import reshape, take
from micro_engine.ops.spectrum import MAX_FFT_LENGTH
from micro_engine.pipeline import microfrontend_tables as tables
from micro_engine.pipeline.audio import AudioStep, FrontEnd
from micro_engine.pipeline.spectral.keys import within
from micro_engine.pipeline.splicing import Inlet

_MOST_FEATURE = 0xFFFF
# A table up to this size is not cut short, so that an update may bring another scale.
_WHOLE_TABLE = 2048
_SMOOTHING_ONE = 1 << 14
# Both projects train on the features times this, and expect those to range from 0 to 26.
_REAL_FEATURE, _REAL_RANGE = 10 / 256, 26

_RANGES: dict[str, tuple[float, float]] = {
    "sample_rate": (1, 1_000_000),
    "num_channels": (1, 1024),
    "lower_band_limit": (0, 500_000),
    "smoothing_bits": (0, 31),
    "even_smoothing": (0, 1),
    "odd_smoothing": (0, 1),
    "min_signal_remaining": (0, 1),
    "pcan_strength": (0, 100),
    "pcan_offset": (0, 1e9),
    "gain_bits": (0, 31),
    "scale_shift": (0, 30),
}


@dataclass(frozen=True, kw_only=True)
class MicroWakeWord(AudioStep):
    """The keys are the settings of the library's `FrontendConfig`."""

    sample_rate: int = 16000
    window_ms: int = 30
    hop_ms: int = 10
    num_channels: int = 40
    lower_band_limit: float = 125.0
    upper_band_limit: float = 7500.0
    smoothing_bits: int = 10
    even_smoothing: float = 0.025
    odd_smoothing: float = 0.06
    min_signal_remaining: float = 0.05
    enable_pcan: bool = True
    pcan_strength: float = 0.95
    pcan_offset: float = 80.0
    gain_bits: int = 21
    enable_log: bool = True
    scale_shift: int = 6

    def front_end(self) -> FrontEnd:
        self._check()
        return FrontEnd(
            sample_rate=self.sample_rate,
            length=self._length,
            hop=self._hop,
            features=self.num_channels,
            of_signal=self._features,
        )

    def int8_quantization(self) -> Quantization | None:
        is_usual = self.enable_log and self.scale_shift == MicroWakeWord.scale_shift
        return Quantization.per_tensor(666 / 256 * _REAL_FEATURE, -128) if is_usual else None

    @property
    def _length(self) -> int:
        return self.window_ms * self.sample_rate // 1000

    @property
    def _hop(self) -> int:
        return self.hop_ms * self.sample_rate // 1000

    @property
    def _fft_bits(self) -> int:
        return (self._length - 1).bit_length()

    @property
    def _correction_bits(self) -> int:
        """The bands are too small by so many: the FFT divides by its length, and the square root
        leaves half of the filters' fractional bits."""
        return self._fft_bits - tables.WEIGHT_BITS // 2

    def _check(self) -> None:
        self._check_ranges(_RANGES)
        require(
            3 <= self._length <= MAX_FFT_LENGTH,
            f"window_ms gives {self._length} samples, and must give 3 to {MAX_FFT_LENGTH}",
        )
        require(
            1 <= self._hop <= self._length,
            f"hop_ms gives {self._hop} samples, and must give 1 to the window's {self._length}",
        )
        require(
            self.lower_band_limit < self.upper_band_limit < self.sample_rate / 2,
            f"upper_band_limit is {self.upper_band_limit:g}, and must be above lower_band_limit "
            f"and below half of sample_rate, {self.sample_rate / 2:g}",
        )
        if self.enable_pcan:  # beyond these, the library shifts by a count that C leaves undefined
            bits = self._correction_bits
            smoothing = max(bits, 0), min(31 + bits, 31)
            self._check_ranges({"smoothing_bits": smoothing, "gain_bits": (12 + bits, 31)})

    def _check_ranges(self, ranges: dict[str, tuple[float, float]]) -> None:
        for key, (least, most) in ranges.items():
            within(key, getattr(self, key), least, most)

    def _features(self, inlet: Inlet, signal: Tensor) -> Tensor:
        emit, wanted = inlet.emit, inlet.type
        bands = self._without_noise(inlet, self._bands(inlet, signal))
        most = _MOST_FEATURE
        if self.enable_log:
            most = min(most, math.ceil(32 * math.log(2) * 2**self.scale_shift))
        if wanted.quantization or wanted.dtype not in ("float32", "int16", "int32"):
            table = emit.constant(_stored_features(inlet, most), wanted.dtype, wanted.quantization)
            return emit(ops.Gather(), table, self._compressed(emit, bands, table.type.size - 1))
        most = min(most, 0x7FFF) if wanted.dtype == "int16" else most
        features = emit(ops.Cast(wanted.dtype), self._compressed(emit, bands, most))
        if wanted.dtype != "float32":
            return features
        return emit(ops.Binary("mul"), features, emit.constant(_REAL_FEATURE, "float32"))

    def _compressed(self, emit: Emitter, bands: Tensor, most: int) -> Tensor:
        if self.enable_log:
            return emit(ops.IntegerLog(1 << self.scale_shift, self._correction_bits, most), bands)
        return emit(ops.Binary("minimum"), bands, emit.constant(most))  # none has its sign bit set

    def _bands(self, inlet: Inlet, signal: Tensor) -> Tensor:
        emit, length = inlet.emit, 1 << self._fft_bits
        window = emit.constant(tables.hann_window(self._length), "int16")
        limits = self.lower_band_limit, self.upper_band_limit
        filters = tables.mel_filters(self.num_channels, *limits, self.sample_rate, length // 2 + 1)
        frames = emit(ops.WindowFrames(self._hop, tables.WEIGHT_BITS), signal, window)
        frames, shifts = emit.several(ops.AutoScale("microfrontend"), frames)
        energies = emit(ops.Energy(), emit(ops.RealFft(length), frames))
        sums = emit(ops.FilterBank(), energies, emit.constant(filters, "int16"))
        return emit(ops.IntegerSqrt(), sums, shifts)

    def _without_noise(self, inlet: Inlet, bands: Tensor) -> Tensor:
        emit, frames = inlet.emit, bands.shape[0]
        even, odd, floor = (
            int(np.float32(share) * _SMOOTHING_ONE)
            for share in (self.even_smoothing, self.odd_smoothing, self.min_signal_remaining)
        )
        retention = _SMOOTHING_ONE - even, _SMOOTHING_ONE - odd
        subtract = ops.SpectralSubtraction((even, odd), retention, floor, 14, self.smoothing_bits)
        noise = inlet.state("noise", np.zeros(self.num_channels, np.int32))
        bands, noises = emit.several(subtract, bands, noise)
        latest = take(emit, noises, {0: range(frames - 1, frames)})
        inlet.keep(noise, reshape(emit, latest, noise.shape))
        if not self.enable_pcan:
            return bands
        noise_bits = self.smoothing_bits - self._correction_bits
        gains = tables.pcan_gains(self.pcan_strength, self.pcan_offset, self.gain_bits, noise_bits)
        pcan = ops.Pcan(self.gain_bits - self._correction_bits - 12)
        return emit(pcan, bands, noises, emit.constant(gains, "int16"))


@dataclass(frozen=True, kw_only=True)
class MicroSpeech(MicroWakeWord):
    hop_ms: int = 20


def _stored_features(inlet: Inlet, most: int) -> Array:
    """What a quantised input holds for each feature up to `most`, or until that saturates.

    The projects' firmware has one formula for int8, whatever the model's scale. It is taken for a
    model that it suits, and any other gets the real values in its own quantisation.
    """
    wanted, features = inlet.type, np.arange(most + 1)
    if wanted.dtype == "int8" and (
        not wanted.quantization
        or (wanted.zero_point == -128 and abs(255 * wanted.scale / _REAL_RANGE - 1) < 0.05)
    ):
        return np.minimum((256 * features[:667] + 333) // 666 - 128, 127)
    table = inlet.stored(inlet.emit.constant(features * _REAL_FEATURE, "float32")).value
    return table[: max(int(np.argmax(table == table[-1])) + 1, _WHOLE_TABLE)]
