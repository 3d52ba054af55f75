"""As librosa computes them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array
from micro_engine.pipeline.audio import AudioStep, FrontEnd
from micro_engine.pipeline.padding import Padding
from micro_engine.pipeline.spectral import keys, tables
from micro_engine.pipeline.spectral.chain import Chain, Decibels, NaturalLog
from micro_engine.pipeline.spectral.keys import Off

MelNorm = Literal["slaney"] | Off | float


@dataclass(frozen=True, kw_only=True)
class Spectrogram(AudioStep):
    """abs(stft(...))."""

    sr: float = 22050
    n_fft: int = 2048
    hop_length: int | None = None
    win_length: int | None = None
    window: Literal["hann", "hamming", "blackman", "bartlett", "boxcar"] | tuple[float, ...] = (
        "hann"
    )
    center: bool = True
    pad_mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant"
    power: float = 1
    log_offset: float | Off = None

    def front_end(self) -> FrontEnd:
        return self._chain().front_end()

    def _chain(self) -> Chain:
        length = keys.length("n_fft", self.n_fft)
        covered = keys.length("win_length", self.win_length, length, most=length)
        return Chain(
            sample_rate=keys.within("sr", self.sr, 1, keys.MAX_SAMPLE_RATE),
            length=length,
            hop=keys.hop("hop_length", self.hop_length, covered // 4),
            fft_length=length,
            window=tables.window("window", self.window, covered, is_periodic=True),
            window_start=(length - covered) // 2,
            power=self.power,
            logarithm=NaturalLog.of(self.log_offset),
            layout="features_first",
            paddings=(Padding(length // 2, length // 2, self.pad_mode),) * self.center,
        )


@dataclass(frozen=True, kw_only=True)
class _Mels(Spectrogram):
    """power_to_db(feature.melspectrogram(...)), but for the key that normalises the filters."""

    hop_length: int | None = 512
    power: float = 2
    n_mels: int = 128
    fmin: float = 0
    fmax: float | None = None
    htk: bool = False
    ref: float | Literal["max"] = 1
    amin: float = 1e-10
    top_db: float | Off = 80

    def _mels(self, norm_key: str, norm: MelNorm) -> Chain:
        chain = super()._chain()
        if chain.logarithm:
            keys.refuse_unused(self, ("ref", "amin", "top_db"), "log_offset")
        filters = self._filters(norm_key, norm)
        return replace(chain, filters=filters, logarithm=chain.logarithm or self._decibels())

    def _filters(self, norm_key: str, norm: MelNorm) -> Array:
        """A number as `norm` gives each filter a p-norm of 1."""
        highest = self.sr / 2 if self.fmax is None else self.fmax
        filters = tables.mel_filters(
            np.fft.rfftfreq(self.n_fft, 1 / self.sr),
            keys.band(("fmin", "fmax"), self.fmin, highest, keys.MAX_SAMPLE_RATE),
            keys.within("n_mels", self.n_mels, 1, keys.MAX_BANDS),
            self.htk,
            has_unit_area=norm == "slaney",
        )
        if norm is None or isinstance(norm, str):
            return filters
        require(
            norm in (1, 2, math.inf), f"{norm_key} is {norm}, and as a number must be 1, 2 or inf"
        )
        sizes = np.linalg.norm(filters, norm, axis=1, keepdims=True)
        return np.asarray(filters / np.where(sizes > 0, sizes, 1))

    def _decibels(self) -> Decibels:
        least = keys.within("amin", self.amin, keys.LEAST_NORMAL, keys.HUGE)
        reference = keys.optional("ref", None if self.ref == "max" else float(self.ref))
        top_db = keys.optional("top_db", self.top_db)
        return Decibels(10, least, None if reference is None else max(reference, least), top_db)


@dataclass(frozen=True, kw_only=True)
class LogMel(_Mels):
    norm: MelNorm = "slaney"

    def _chain(self) -> Chain:
        return self._mels("norm", self.norm)


@dataclass(frozen=True, kw_only=True)
class Mfcc(_Mels):
    """feature.mfcc(...)."""

    mel_norm: MelNorm = "slaney"
    n_mfcc: int = 20
    dct_type: int = 2
    norm: Literal["ortho"] | Off = "ortho"
    lifter: float = 0

    def _chain(self) -> Chain:
        chain, kind = self._mels("mel_norm", self.mel_norm), self.dct_type
        keys.within("dct_type", kind, 1 if self.n_mels > 1 else 2, 3)
        count = keys.within("n_mfcc", self.n_mfcc, 1, self.n_mels)
        transform = tables.cosine_transform(kind, count, self.n_mels, self.norm == "ortho")
        if self.lifter:
            lifter = keys.within("lifter", self.lifter, 1e-3, 1e6)
            transform *= 1 + lifter / 2 * np.sin(np.pi / lifter * np.arange(1, count + 1))[:, None]
        return replace(chain, transform=transform)
