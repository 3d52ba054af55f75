"""As tf.signal computes them. What its functions leave open is as in the example of their MFCC."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine.pipeline.audio import AudioStep, FrontEnd
from micro_engine.pipeline.padding import Padding
from micro_engine.pipeline.spectral import keys, tables
from micro_engine.pipeline.spectral.chain import Chain, NaturalLog
from micro_engine.pipeline.spectral.keys import Off


@dataclass(frozen=True, kw_only=True)
class Spectrogram(AudioStep):
    """abs(stft(...))."""

    sample_rate: float = 8000
    frame_length: int
    frame_step: int
    fft_length: int | None = None
    window_fn: Literal["hann_window", "hamming_window"] | Off | tuple[float, ...] = "hann_window"
    pad_end: bool = False
    power: float = 1
    log_offset: float | Off = None

    def front_end(self) -> FrontEnd:
        return self._chain().front_end()

    def _chain(self) -> Chain:
        """TensorFlow's windows are periodic only if their length is even. A frame that is longer
        than the FFT loses its end."""
        length = keys.length("frame_length", self.frame_length)
        fft_length = keys.length("fft_length", self.fft_length, 1 << (length - 1).bit_length())
        window = tables.window("window_fn", self.window_fn, length, is_periodic=length % 2 == 0)
        return Chain(
            sample_rate=keys.within("sample_rate", self.sample_rate, 1, keys.MAX_SAMPLE_RATE),
            length=length,
            hop=keys.hop("frame_step", self.frame_step),
            fft_length=fft_length,
            window=window[:fft_length],
            power=self.power,
            logarithm=NaturalLog.of(self.log_offset),
            paddings=(Padding(0, length - 1),) * self.pad_end,
        )


@dataclass(frozen=True, kw_only=True)
class LogMel(Spectrogram):
    """Then linear_to_mel_weight_matrix, whose triangles have sides that are straight in mels."""

    num_mel_bins: int = 20
    lower_edge_hertz: float = 125
    upper_edge_hertz: float = 3800
    log_offset: float | Off = 1e-6

    def _chain(self) -> Chain:
        chain, nyquist = super()._chain(), self.sample_rate / 2
        names = "lower_edge_hertz", "upper_edge_hertz"
        limits = keys.band(names, self.lower_edge_hertz, self.upper_edge_hertz, nyquist)
        bands = keys.within("num_mel_bins", self.num_mel_bins, 1, keys.MAX_BANDS)
        mels = tables.to_mels(np.linspace(0, nyquist, chain.bins), is_htk=True)
        filters = tables.triangles(mels, tables.mel_edges(limits, bands, is_htk=True))
        return replace(chain, filters=filters)


@dataclass(frozen=True, kw_only=True)
class Mfcc(LogMel):
    """Then mfccs_from_log_mel_spectrograms, whose first coefficient has the scale of the others."""

    num_mfccs: int = 13

    def _chain(self) -> Chain:
        chain, bands = super()._chain(), self.num_mel_bins
        count = keys.within("num_mfccs", self.num_mfccs, 1, bands)
        transform = tables.cosine_transform(2, count, bands, is_orthonormal=False)
        return replace(chain, transform=transform / np.sqrt(2 * bands))
