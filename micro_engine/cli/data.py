"""Files of inputs and outputs. Each guess about a file's contents is noted on standard error."""

import io
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from micro_engine.cli import image_files
from micro_engine.cli.array_files import Form, check_size, form_of, read_numpy, read_raw
from micro_engine.cli.conversion import Note, from_pixels, from_text, not_finite
from micro_engine.cli.csv_files import LabelCells, read_csv
from micro_engine.cli.terminal import say
from micro_engine.cli.wav_files import read_wav
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Sensor
from micro_engine.image import TensorInfo
from micro_engine.progress import tracked
from micro_engine.runners.values import needs_quantizing, store
from micro_engine.writing import write_file

_KINDS = {".npy": "NumPy", ".npz": "NumPy", ".bin": "raw", ".raw": "raw", ".csv": "CSV"}
_KINDS |= {".tsv": "CSV", ".wav": "WAV"} | dict.fromkeys(image_files.SUFFIXES, "image")


@dataclass(frozen=True)
class Reading:
    """What the user has said of a file's numbers."""

    real: bool = False  # whole numbers too are real values, to be quantised
    pixel_range: tuple[float, float] | None = None
    columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] | None = None  # of a CSV; if empty, their heading tells
    labels_file: Path | None = None  # of --labels; in a folder of samples, it is not one of them
    converts: bool = True  # to the inputs' types. Otherwise real values stay floats.


@dataclass(frozen=True)
class Samples:
    inputs: list[tuple[Array, ...]]  # for each sample, a value for each input
    form: Form
    files: dict[Path, range]  # the samples of each
    folder: Path | None  # that they are in, if one was given
    are_recordings: bool  # each file is a stream of its own, and does not go on from the last
    labels: dict[Path, Array | LabelCells]  # of the files that hold some beside their samples

    @property
    def streams(self) -> list[tuple[str, range]]:
        """The stretches of samples that start from a fresh state, each with its file's name."""
        if not (self.folder and self.are_recordings):
            return [("", range(len(self.inputs)))]
        return [(str(file.relative_to(self.folder)), runs) for file, runs in self.files.items()]

    def title(self, number: int) -> str:
        file, runs = next(pair for pair in self.files.items() if number in pair[1])
        parts = [str(file.relative_to(self.folder))] if self.folder else []
        return ", ".join(parts + [f"sample {number - runs.start}"] * (len(runs) > 1))

    def gather(self, values: Sequence[Array]) -> Array:
        """One output of all samples, in the form that the inputs had."""
        if self.form == "single":
            return values[0]
        has_batch = self.form == "batched" and values[0].shape[:1] == (1,)
        return np.concatenate(values) if has_batch else np.stack(values)


class _Contents(NamedTuple):
    arrays: list[Array]  # for each input, its samples along a first axis
    forms: list[Form]  # that they had
    labels: Array | LabelCells | None


def notes_on(path: Path) -> Note:
    """Prints each note once, since a folder's files mostly give the same ones."""
    said = set[str]()

    def note(text: str) -> None:
        if text not in said:
            said.add(text)
            say(f"note: {path}: {text}", file=sys.stderr)

    return note


def read_samples(
    path: Path,
    infos: Sequence[TensorInfo],
    how: Reading,
    sensors: Sequence[Sensor] = (),
) -> Samples:
    """Read a file or a folder, for a model with the inputs `infos`."""
    real, pixel_range = how.real, how.pixel_range
    sensor = next((each for each in sensors if len(infos) == 1), None)
    is_camera = bool(sensor and sensor.kind == "frame")
    note = notes_on(path)
    try:
        is_folder = path.is_dir()
        files = _list_folder(path, how, note) if is_folder else [path]
        check_size(sum(file.stat().st_size for file in files))
        kind = kind_of(files[0]) or "NumPy"
        require(kind == "image" or not pixel_range, "--pixel-range is for images alone")
        require(not (is_camera and pixel_range), "a frame step has its own key pixel_range")
        require(kind == "CSV" or not how.columns, "--columns is for CSV files alone")
        require(kind == "CSV" or not how.label_columns, "--label-column is for CSV files alone")
        parts, forms, labels = [], list[Form](), {}
        with tracked(files, "Reading the data") as followed:
            for file in followed:
                with about(str(file.relative_to(path))) if is_folder else nullcontext():
                    arrays, forms, beside = _read_file(file, kind, infos, how, sensor, note)
                parts.append(arrays)
                if beside is not None:
                    labels[file] = beside
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror or error}") from error

    columns = []
    for index, (info, *pieces) in enumerate(zip(infos, *parts, strict=True)):
        with about(f"input {index} {info.name!r}"):
            require(
                len({piece.dtype.kind for piece in pieces}) == 1,
                "the files hold different types of number",
            )
            values = np.concatenate(pieces)
            if kind == "image" and not is_camera:
                values = from_pixels(
                    values, info, pixel_range or ((0, 255) if real else None), note
                )
            elif kind == "CSV" and not (real and info.scale):
                values = from_text(values, info, note)
            columns.append(_stored(values, info, real, note) if how.converts else values)
            if kind != "CSV" and columns[-1].dtype.kind == "f":  # a CSV's notes give the line
                is_finite = np.isfinite(columns[-1].reshape(len(values), -1)).all(1)
                if not is_finite.all():
                    note(not_finite("sample", np.flatnonzero(~is_finite).tolist()))
    if kind == "raw":
        note(f"its bytes are taken as {len(columns[0])} x {values.dtype}{list(infos[0].shape)}")
    samples = [tuple(np.asarray(value) for value in each) for each in zip(*columns, strict=True)]
    is_batched = is_folder or (kind != "NumPy" and len(samples) > 1)
    ends = accumulate((len(arrays[0]) if arrays else 1 for arrays in parts), initial=0)
    return Samples(
        samples or [()],
        "batched" if is_batched else forms[0] if forms else "single",
        dict(zip(files, (range(*pair) for pair in pairwise(ends)), strict=True)),
        path if is_folder else None,
        kind == "WAV" or (kind == "CSV" and bool(sensor) and not is_camera),
        labels,
    )


def write_outputs(path: Path, outputs: Sequence[Array]) -> None:
    archive = io.BytesIO()
    named = {f"output_{index}": value for index, value in enumerate(outputs)}
    np.savez(archive, allow_pickle=False, **named)
    write_file(path, archive.getvalue())


def refuse_overwriting(flag: str, path: Path | None, *sources: Path | None) -> None:
    for source in filter(None, sources):
        with suppress(OSError):  # a file that is missing is reported where it is used
            is_same = path and path.is_file() and path.samefile(source)
            require(not is_same, f"{flag} would write over {source}")


def kind_of(path: Path) -> str | None:
    return _KINDS.get(path.suffix.lower())


def _list_folder(folder: Path, how: Reading, note: Note) -> list[Path]:
    """The folder's data files, sorted by name with numbers by value, so 2 comes before 10."""

    def order(file: Path) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in file.parts]

    found, labels_file = set(folder.rglob("*")), how.labels_file
    if labels_file or how.label_columns is not None:  # a class's folder may be a link
        linked = (each for each in folder.iterdir() if each.is_symlink() and each.is_dir())
        found |= {file for link in linked for file in link.rglob("*")}
    if labels_file:
        found -= {f for f in found if f.name == labels_file.name and f.samefile(labels_file)}
    visible = [
        file
        for file in sorted(sorted(found), key=order)
        if not file.is_dir() and not any(p.startswith(".") for p in file.relative_to(folder).parts)
    ]
    files = [file for file in visible if kind_of(file)]
    require(files, "the folder holds no .npy, .npz, .bin, .csv, .wav or image files")
    kinds = sorted({str(kind_of(file)) for file in files})
    require(len(kinds) == 1, f"the folder mixes {' and '.join(kinds)} files")
    if others := [file.name for file in visible if not kind_of(file)]:
        note(f"{len(others)} files of other kinds are left out, such as {others[0]!r}")
    return files


def _read_file(
    file: Path,
    kind: str,
    infos: Sequence[TensorInfo],
    how: Reading,
    sensor: Sensor | None,
    note: Note,
) -> _Contents:
    if kind != "NumPy":
        require(len(infos) == 1, f"it holds one array, and the model has {len(infos)} inputs")
        (info,) = infos
        time_axis = sensor.time_axis if sensor and sensor.kind in ("rows", "hops") else None
        cells = None
        if kind == "raw":
            array = read_raw(file, "float32" if how.real and info.scale else info.dtype, info.shape)
        elif kind == "CSV":
            array, cells = read_csv(
                file, info.shape, time_axis, how.columns, how.label_columns, note, notes_on(file)
            )
        elif kind == "WAV":
            array = read_wav(file, info, sensor, note)
        elif sensor and sensor.kind == "frame":
            array = image_files.read_as_frame(file, info, sensor, note)
        else:
            require(not sensor, "it is an image, and the input is a stream of samples")
            array = image_files.read_image(file, info)
        return _Contents([array], ["single"], cells)
    arrays, forms = [], list[Form]()
    given, labels = read_numpy(file, infos, how.labels_file is not None)
    for index, (array, info) in enumerate(zip(given, infos, strict=True)):
        with about(f"input {index} {info.name!r}"):
            forms.append(form_of(array, info))
            require(array.size, "there are no samples")
            arrays.append(array.reshape(-1, *info.shape))
    counts = [len(array) for array in arrays]
    require(len(set(counts)) <= 1, f"the inputs have different numbers of samples: {counts}")
    return _Contents(arrays, forms, labels)


def _stored(values: Array, info: TensorInfo, real: bool, note: Note) -> Array:
    if needs_quantizing(values, info, real):
        parameters = f"scale {info.scale:.6g} and zero point {info.zero_point}"
        note(f"real values are quantised with {parameters}")
    return store(values, info, real, note)
