"""The steps `spectrogram`, `log_mel` and `mfcc`, which compute in float.

A module for each library has its keys and its conventions. `chain` makes nodes of what they give.
"""

from micro_engine.pipeline.spectral import librosa, tensorflow, torchaudio
from micro_engine.pipeline.step import Before

STEPS: dict[str, dict[str, type[Before]]] = {
    "log_mel": {
        "librosa": librosa.LogMel,
        "tensorflow": tensorflow.LogMel,
        "torchaudio": torchaudio.LogMel,
    },
    "mfcc": {"librosa": librosa.Mfcc, "tensorflow": tensorflow.Mfcc, "torchaudio": torchaudio.Mfcc},
    "spectrogram": {
        "librosa": librosa.Spectrogram,
        "tensorflow": tensorflow.Spectrogram,
        "torchaudio": torchaudio.Spectrogram,
    },
}
