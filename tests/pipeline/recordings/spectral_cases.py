"""The sound and the keys with which the libraries were recorded. It needs only NumPy."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    step: str
    like: str
    keys: dict
    samples: int  # of the clip
    # Of a frame and a hop, for a case that is recorded as a stream too.
    stream: tuple[int, int] | None = None


def sound(samples):
    """A chirp that swells, over faint noise, with a gap of silence."""
    time = np.arange(samples) / samples
    chirp = np.sin(samples * (0.1 * time + 0.9 * time**2)) * (30000 * time**2 + 300)
    noise = np.random.RandomState(0).randint(-200, 200, samples)
    return np.where(abs(time - 0.4) < 0.12, 0, chirp + noise).astype(np.int16)


def streamed(case):
    """The samples of a whole number of hops, and the same after the zeros of a stream's history."""
    length, hop = case.stream
    pcm = sound(case.samples // hop * hop)
    return pcm, np.pad(pcm, (max(length - hop, 0), 0))


_RAMP = [1 - abs(n - 9) / 12 for n in range(24)]
_TF = {"frame_length": 64, "frame_step": 32}

CASES = {
    "tensorflow spectrogram": Case("spectrogram", "tensorflow", _TF, 200, (64, 32)),
    "tensorflow spectrogram, an odd frame and pad_end": Case(
        "spectrogram",
        "tensorflow",
        {"frame_length": 25, "frame_step": 16, "pad_end": True, "power": 2, "log_offset": 1e-3},
        99,
        (25, 16),
    ),
    "tensorflow spectrogram, a short FFT and gaps": Case(
        "spectrogram",
        "tensorflow",
        {"frame_length": 30, "frame_step": 41, "fft_length": 21, "window_fn": "none"},
        220,
        (30, 41),
    ),
    "tensorflow log_mel": Case(
        "log_mel", "tensorflow", {"frame_length": 200, "frame_step": 80}, 700, (200, 80)
    ),
    "tensorflow log_mel, unusual": Case(
        "log_mel",
        "tensorflow",
        _TF
        | {"sample_rate": 11025, "fft_length": 90, "window_fn": "hamming_window", "power": 1.5}
        | {"num_mel_bins": 7, "lower_edge_hertz": 0, "upper_edge_hertz": 5512.5, "log_offset": 1},
        330,
        (64, 32),
    ),
    "tensorflow mfcc": Case(
        "mfcc", "tensorflow", {"frame_length": 240, "frame_step": 160}, 1000, (240, 160)
    ),
    "tensorflow mfcc, unusual": Case(
        "mfcc",
        "tensorflow",
        {"frame_length": 24, "frame_step": 24, "window_fn": _RAMP, "power": 2}
        | {"num_mel_bins": 5, "num_mfccs": 5},
        250,
        (24, 24),
    ),
    "librosa spectrogram": Case("spectrogram", "librosa", {}, 1100, (2048, 512)),
    "librosa spectrogram, a short window and reflection": Case(
        "spectrogram",
        "librosa",
        {"n_fft": 32, "win_length": 21, "window": "blackman", "pad_mode": "reflect", "power": 2},
        38,
        (32, 5),
    ),
    "librosa spectrogram, a clip shorter than its padding": Case(
        "spectrogram", "librosa", {"n_fft": 32, "window": "boxcar", "pad_mode": "reflect"}, 11
    ),
    "librosa spectrogram, not centred": Case(
        "spectrogram",
        "librosa",
        {"n_fft": 40, "win_length": 24, "window": _RAMP, "hop_length": 11, "center": False},
        93,
        (40, 11),
    ),
    "librosa log_mel": Case("log_mel", "librosa", {}, 1600, (2048, 512)),
    "librosa log_mel, from the greatest": Case(
        "log_mel",
        "librosa",
        {"sr": 8000, "n_fft": 63, "hop_length": 20, "window": "bartlett", "pad_mode": "edge"}
        | {"n_mels": 9, "fmin": 50, "fmax": 3500, "htk": True, "norm": "none"}
        | {"ref": "max", "top_db": 30},
        235,
        (63, 20),
    ),
    "librosa log_mel, without top_db": Case(
        "log_mel",
        "librosa",
        {"n_fft": 32, "hop_length": 30, "pad_mode": "symmetric", "power": 1, "n_mels": 24}
        | {"norm": 2, "ref": 0.3, "amin": 1e-3, "top_db": "none"},
        160,
        (32, 30),
    ),
    "librosa mfcc": Case("mfcc", "librosa", {}, 2600, (2048, 512)),
    **{
        f"librosa mfcc, type {kind} with norm {norm}": Case(
            "mfcc",
            "librosa",
            {"n_fft": 64, "hop_length": 50, "window": "hamming", "n_mels": 6, "mel_norm": 1}
            | {"n_mfcc": 6, "dct_type": kind, "norm": norm, "lifter": 3 * (kind - 1)},
            260,
            (64, 50),
        )
        for kind, norm in [(1, "ortho"), (1, "none"), (2, "none"), (3, "ortho"), (3, "none")]
    },
    "torchaudio spectrogram": Case("spectrogram", "torchaudio", {}, 450, (400, 200)),
    "torchaudio spectrogram, zeros within the reflection": Case(
        "spectrogram",
        "torchaudio",
        {"n_fft": 30, "win_length": 19, "pad": 4, "normalized": True, "power": 1}
        | {"window_fn": "hamming_window", "wkwargs": {"periodic": False}},
        50,
        (30, 9),
    ),
    "torchaudio spectrogram, circular": Case(
        "spectrogram",
        "torchaudio",
        {"n_fft": 22, "normalized": "frame_length", "pad_mode": "circular", "power": 3}
        | {"window_fn": "bartlett_window"},
        50,
    ),
    "torchaudio log_mel": Case("log_mel", "torchaudio", {}, 650, (400, 200)),
    "torchaudio log_mel, Slaney's": Case(
        "log_mel",
        "torchaudio",
        {"sample_rate": 11025, "n_fft": 75, "hop_length": 31, "pad_mode": "replicate", "power": 1}
        | {"n_mels": 8, "f_min": 90, "norm": "slaney", "mel_scale": "slaney"}
        | {"stype": "magnitude", "top_db": 40, "window_fn": "blackman_window"},
        300,
        (75, 31),
    ),
    "torchaudio log_mel, a natural logarithm": Case(
        "log_mel",
        "torchaudio",
        {"n_fft": 48, "n_mels": 5, "f_max": 7000, "pad_mode": "constant", "log_offset": 1e-4},
        150,
        (48, 24),
    ),
    "torchaudio mfcc": Case("mfcc", "torchaudio", {}, 1000, (400, 200)),
    "torchaudio mfcc, with melkwargs": Case(
        "mfcc",
        "torchaudio",
        {"sample_rate": 8000, "n_mfcc": 4, "norm": "none", "log_mels": True}
        | {"melkwargs": {"n_fft": 64, "n_mels": 7, "norm": "slaney", "center": False}},
        300,
        (64, 32),
    ),
}
