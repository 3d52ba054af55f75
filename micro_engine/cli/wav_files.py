"""Reads a WAV file as the samples of successive runs. It never resamples or mixes channels."""

from pathlib import Path

import numpy as np

from micro_engine.cli.array_files import check_size
from micro_engine.cli.conversion import Note
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Sensor
from micro_engine.image import TensorInfo

_FULL_SCALE = 1 << 15


def read_wav(path: Path, info: TensorInfo, sensor: Sensor | None, note: Note) -> Array:
    """The runs' inputs along a first axis. Without a pipeline, the input has to be a signal."""
    length = int(np.prod(info.shape))
    is_float = info.dtype.startswith("float")
    is_signal = length in info.shape and (is_float or info.dtype == "int16")
    sensor = sensor if sensor and sensor.kind == "audio" else None
    require(
        sensor or is_signal,
        f"it is sound, and the input is {info.dtype}{list(info.shape)}; "
        "give a --pipeline that makes the model's features",
    )
    sound, rate = _decode(path)
    if sensor:
        require(
            rate == sensor.sample_rate,
            f"it has {rate:,} samples a second, and the pipeline takes {sensor.sample_rate:,.0f}; "
            "resample it as in training",
        )
    else:
        note(f"its {rate:,} samples a second go to the model as they are; only a --pipeline checks")
    if len(sound) < length:
        note(f"a recording that is shorter than the {length:,} samples of a run ends in silence")
        sound = np.pad(sound, (0, length - len(sound)))
    elif len(sound) % length:
        note(
            f"the end of a recording is left out where it does not fill a run of {length:,} samples"
            + "; an audio step's key samples sets the length of a clip"
            * bool(sensor and sensor.is_clip)
        )
    runs = sound[: len(sound) // length * length].reshape(-1, *info.shape)
    if is_float or info.scale:
        return runs
    if np.abs(runs).max() > 1:
        note("samples beyond full scale are clipped")
    pcm: Array = np.clip(np.rint(runs * _FULL_SCALE), -_FULL_SCALE, _FULL_SCALE - 1)
    return pcm.astype(np.int16)


def _decode(path: Path) -> tuple[Array, int]:
    """The samples, with full scale at 1, and their rate."""
    import soundfile  # slow to load

    try:
        with path.open("rb") as data, soundfile.SoundFile(data) as file:
            require(
                file.channels == 1,
                f"it has {file.channels} channels, and the model takes one; save it as mono",
            )
            check_size(4 * file.frames)
            sound, rate = file.read(file.frames, "float32"), file.samplerate
    except soundfile.LibsndfileError as error:
        raise Error(f"it is not a readable WAV file: {error.error_string}") from error
    require(sound.size, "it holds no samples")
    require(np.isfinite(sound).all(), "it holds samples that are NaN or infinite")
    return sound, rate
