"""As torchaudio.transforms computes them."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from micro_engine.errors import about, require
from micro_engine.importers.catalog import construct
from micro_engine.pipeline.audio import MAX_SAMPLES, AudioStep, FrontEnd
from micro_engine.pipeline.padding import Padding
from micro_engine.pipeline.spectral import keys, tables
from micro_engine.pipeline.spectral.chain import Chain, Decibels, NaturalLog
from micro_engine.pipeline.spectral.keys import Off

WindowName = Literal["hann_window", "hamming_window", "blackman_window", "bartlett_window"]
MelNorm = Literal["slaney"] | Off

_NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}
_LEAST_ENERGY = 1e-10  # AmplitudeToDB's
_MFCC_LOG_OFFSET = 1e-6


@dataclass(frozen=True)
class WindowKeys:
    periodic: bool = True


@dataclass(frozen=True, kw_only=True)
class _FrameKeys:
    n_fft: int = 400
    win_length: int | None = None
    hop_length: int | None = None
    pad: int = 0
    window_fn: WindowName | tuple[float, ...] = "hann_window"
    wkwargs: WindowKeys | None = None
    power: float = 2
    normalized: bool | Literal["window", "frame_length"] = False
    center: bool = True
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect"
    onesided: Literal[True] = True


@dataclass(frozen=True, kw_only=True)
class _BandKeys(_FrameKeys):
    n_mels: int = 128
    f_min: float = 0
    f_max: float | None = None
    mel_scale: Literal["htk", "slaney"] = "htk"


@dataclass(frozen=True, kw_only=True)
class _MelKeys(_BandKeys):
    """Those of MelSpectrogram, but for its sample rate."""

    norm: MelNorm = None


@dataclass(frozen=True, kw_only=True)
class Spectrogram(_FrameKeys, AudioStep):
    sample_rate: float = 16000
    log_offset: float | Off = None

    def front_end(self) -> FrontEnd:
        return self._chain().front_end()

    def _chain(self) -> Chain:
        length = keys.length("n_fft", self.n_fft)
        covered = keys.length("win_length", self.win_length, length, most=length)
        is_periodic = (self.wkwargs or WindowKeys()).periodic
        window = tables.window("window_fn", self.window_fn, covered, is_periodic)
        if self.normalized:
            energy = length if self.normalized == "frame_length" else window @ window
            require(energy > keys.LEAST_NORMAL, "its window is all zeros, and cannot be normalized")
            window /= math.sqrt(energy)
        zeros = keys.within("pad", self.pad, 0, MAX_SAMPLES)
        centring = Padding(length // 2, length // 2, _NUMPY_MODES.get(self.pad_mode, self.pad_mode))
        return Chain(
            sample_rate=keys.within("sample_rate", self.sample_rate, 1, keys.MAX_SAMPLE_RATE),
            length=length,
            hop=keys.hop("hop_length", self.hop_length, covered // 2),
            fft_length=length,
            window=window,
            window_start=(length - covered) // 2,
            power=self.power,
            logarithm=NaturalLog.of(self.log_offset),
            layout="features_first",
            paddings=(Padding(zeros, zeros), *[centring] * self.center),
        )


@dataclass(frozen=True, kw_only=True)
class _Mels(_BandKeys, Spectrogram):
    """AmplitudeToDB(MelSpectrogram(...)), but for the key that normalises the filters."""

    stype: Literal["power", "magnitude", "amplitude"] = "power"
    top_db: float | Off = None

    def _mels(self, norm: MelNorm) -> Chain:
        """The last bin counts as half of the sample rate, rounded down, even if `n_fft` is odd."""
        chain, nyquist = super()._chain(), self.sample_rate // 2
        if chain.logarithm:
            keys.refuse_unused(self, ("stype", "top_db"), "a natural logarithm")
        highest = nyquist if self.f_max is None else self.f_max
        filters = tables.mel_filters(
            np.linspace(0, nyquist, chain.bins),
            keys.band(("f_min", "f_max"), self.f_min, highest, keys.MAX_SAMPLE_RATE),
            keys.within("n_mels", self.n_mels, 1, keys.MAX_BANDS),
            self.mel_scale == "htk",
            has_unit_area=norm == "slaney",
        )
        top_db = keys.optional("top_db", self.top_db)
        decibels = Decibels(10 if self.stype == "power" else 20, _LEAST_ENERGY, 1, top_db)
        return replace(chain, filters=filters, logarithm=chain.logarithm or decibels)


@dataclass(frozen=True, kw_only=True)
class LogMel(_Mels):
    norm: MelNorm = None

    def _chain(self) -> Chain:
        return self._mels(self.norm)


@dataclass(frozen=True, kw_only=True)
class Mfcc(_Mels):
    """MFCC. The keys of `melkwargs` may stand beside it instead, with its `norm` as `mel_norm`."""

    n_mfcc: int = 40
    dct_type: Literal[2] = 2
    norm: Literal["ortho"] | Off = "ortho"
    log_mels: bool = False
    melkwargs: dict[str, Any] | None = None
    mel_norm: MelNorm = None
    top_db: float | Off = 80

    def _chain(self) -> Chain:
        chain = (step := self._flattened())._mels(step.mel_norm)
        count = keys.within("n_mfcc", self.n_mfcc, 1, step.n_mels)
        transform = tables.cosine_transform(2, count, step.n_mels, self.norm == "ortho")
        return replace(chain, transform=transform)

    def _flattened(self) -> "Mfcc":
        with about("melkwargs"):
            nested = construct(_MelKeys, self.melkwargs or {}, noun="key")
        values = {
            "mel_norm" if key == "norm" else key: getattr(nested, key)
            for key in self.melkwargs or ()
        }
        for key in keys.changed(self) & values.keys():
            require(getattr(self, key) == values[key], f"{key} has another value in melkwargs")
        if self.log_mels and NaturalLog.of(self.log_offset) is None:
            values["log_offset"] = _MFCC_LOG_OFFSET
        return replace(self, **values)
