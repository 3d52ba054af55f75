"""Writes spectral.npz: what TensorFlow, librosa and torchaudio give for spectral_cases.py.

python tests/pipeline/recordings/record_spectral.py

The file's "versions" names those that were used. Each result is stored as [frames, features].
"""

from pathlib import Path

import librosa
import numpy as np
import tensorflow as tf
import torch
import torchaudio
from spectral_cases import CASES, sound, streamed


def _take(keys, *names):
    return {name: keys.pop(name) for name in names if name in keys}


def of_tensorflow(step, keys, signal, is_stream):
    if isinstance(window := keys.get("window_fn"), str):
        keys["window_fn"] = getattr(tf.signal, window)
    elif window:
        keys["window_fn"] = lambda length, dtype: tf.constant(window, dtype)
    if is_stream:
        keys["pad_end"] = False
    framing = _take(keys, "frame_length", "frame_step", "fft_length", "window_fn", "pad_end")
    rows = tf.abs(tf.signal.stft(signal, **framing)) ** keys.pop("power", 1)
    offset = keys.pop("log_offset", None if step == "spectrogram" else 1e-6)
    count = keys.pop("num_mfccs", 13)
    if step != "spectrogram":
        rows @= tf.signal.linear_to_mel_weight_matrix(num_spectrogram_bins=rows.shape[-1], **keys)
    rows = rows if offset is None else tf.math.log(rows + offset)
    return tf.signal.mfccs_from_log_mel_spectrograms(rows)[:, :count] if step == "mfcc" else rows


def of_librosa(step, keys, signal, is_stream):
    if is_stream:
        keys["center"] = False
    if step == "spectrogram":
        power = keys.pop("power", 1)
        return (np.abs(librosa.stft(signal, **keys)) ** power).T
    if step == "mfcc":
        return librosa.feature.mfcc(y=signal, **keys).T
    decibels = _take(keys, "ref", "amin", "top_db")
    if decibels.get("ref") == "max":
        decibels["ref"] = np.max
    return librosa.power_to_db(librosa.feature.melspectrogram(y=signal, **keys), **decibels).T


def of_torchaudio(step, keys, signal, is_stream):
    transforms, signal = torchaudio.transforms, torch.from_numpy(signal)
    framing = keys.setdefault("melkwargs", {}) if step == "mfcc" else keys
    if "window_fn" in framing:
        framing["window_fn"] = getattr(torch, framing["window_fn"])
    if is_stream:
        framing |= {"center": False, "pad": 0}
    if step != "log_mel":
        return (transforms.MFCC if step == "mfcc" else transforms.Spectrogram)(**keys)(signal).T
    decibels, offset = _take(keys, "stype", "top_db"), keys.pop("log_offset", None)
    mels = transforms.MelSpectrogram(**keys)(signal)
    return (torch.log(mels + offset) if offset else transforms.AmplitudeToDB(**decibels)(mels)).T


def record(case, pcm, is_stream):
    keys = {key: None if value == "none" else value for key, value in case.keys.items()}
    compute = {"tensorflow": of_tensorflow, "librosa": of_librosa, "torchaudio": of_torchaudio}
    rows = compute[case.like](case.step, keys, (pcm / 32768).astype(np.float32), is_stream)
    return np.ascontiguousarray(rows, np.float32)


def main():
    libraries = tf, librosa, torch, torchaudio
    found = {"versions": ", ".join(f"{each.__name__} {each.__version__}" for each in libraries)}
    for name, case in CASES.items():
        found[f"{name}: clip"] = record(case, sound(case.samples), is_stream=False)
        if case.stream:
            found[f"{name}: stream"] = record(case, streamed(case)[1], is_stream=True)
    np.savez_compressed(Path(__file__).with_name("spectral.npz"), **found)


if __name__ == "__main__":
    main()
