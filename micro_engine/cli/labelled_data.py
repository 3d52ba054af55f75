"""Samples with their labels: from folders of classes, the files of samples, or another file."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from micro_engine.analysis.evaluation.labels import Labels, composed, find_classes, labels_of
from micro_engine.cli.conversion import Note
from micro_engine.cli.csv_files import LabelCells
from micro_engine.cli.data import Reading, Samples, notes_on, read_samples
from micro_engine.cli.label_files import for_each_sample, parse_labels, read_labels_file
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Graph, Sensor
from micro_engine.image import TensorInfo
from micro_engine.pipeline import Pipeline
from micro_engine.pipeline.labels import read_labels
from micro_engine.pipeline.top_k import TopClasses

NO_LABELS = (
    "it has no labels; put each class in a folder of its own, add an array 'labels' to an .npz, "
    "give a CSV's --label-column, or give --labels"
)


class Labelled(NamedTuple):
    labels: Labels  # one for each sample
    are_of_files: bool  # a file has one label, which all of its samples share
    source: Path  # the file or folder that holds them


def read_for_labels(
    path: Path,
    infos: Sequence[TensorInfo],
    how: Reading,
    sensors: Sequence[Sensor],
    labels_file: Path | None,
) -> Samples:
    """The samples, with what `find_labels` needs. --label-column is of `labels_file`, if any."""
    columns = None if _is_apart(labels_file, path) else how.label_columns or ()
    how = replace(how, label_columns=columns, labels_file=labels_file)
    with about(str(path)):
        return read_samples(path, infos, how, sensors)


def find_labels(
    path: Path, samples: Samples, how: Reading, labels_file: Path | None
) -> Labelled | None:
    """Those of `labels_file`, or else those in the files, or else the names of the subfolders."""
    if labels_file and _is_apart(labels_file, path):
        with about(str(labels_file)):
            columns = how.label_columns or ()
            found = read_labels_file(labels_file, samples, columns, notes_on(labels_file))
        return Labelled(*found, labels_file)
    with about(str(path)):
        if samples.labels:
            return Labelled(_from_files(samples, how, notes_on(path)), False, path)
        if any(file != path and file.parent != path for file in samples.files):
            return Labelled(_from_folders(path, samples), True, path)
    return None


def read_calibration(
    path: Path,
    infos: Sequence[TensorInfo],
    how: Reading,
    sensors: Sequence[Sensor],
    labels_file: Path | None,
    names: Sequence[str],
    model: Graph,
    pipeline: Pipeline | None,
) -> tuple[Samples, list[int]]:
    """The samples, and each one's class among the scores of the model's first output.

    Calibration needs no labels. Where no flag asks for them, those that do not fit are left out
    with a note, and the list of classes is empty.
    """
    samples = read_for_labels(path, infos, how, sensors, labels_file)
    are_wanted = labels_file or how.label_columns or names
    try:
        found = find_labels(path, samples, how, labels_file)
        if not found:
            require(not are_wanted, f"{path}: {NO_LABELS}")
            return samples, []
        with about(str(found.source)):
            count = model.outputs[0].tensor.type.size
            require(count > 1, "accuracy needs a first output with a score for each class")
            classes = find_classes(found.labels, count, names or _pipeline_classes(pipeline, model))
    except Error as error:
        if are_wanted:
            raise
        notes_on(path)(f"no labels are used: {str(error).removeprefix(f'{path}: ')}")
        return samples, []
    for note in classes.notes:
        notes_on(found.source)(note)
    return samples, classes.numbers.tolist()


def _pipeline_classes(pipeline: Pipeline | None, model: Graph) -> tuple[str, ...]:
    for step in (each.step for each in (pipeline.after if pipeline else ())):
        if pipeline and isinstance(step, TopClasses) and step.output in (0, model.outputs[0].name):
            return read_labels(step.labels, pipeline.folder)
    return ()


def _is_apart(labels_file: Path | None, path: Path) -> bool:
    if labels_file is None:
        return False
    return not (labels_file.exists() and path.exists() and labels_file.samefile(path))


def _from_folders(folder: Path, samples: Samples) -> Labels:
    """A file's class is the subfolder that it is in, however deep."""
    files = [file.relative_to(folder) for file in samples.files]
    for file in files:
        require(len(file.parts) > 1, f"{str(file)!r} is in none of the folders of classes")
    folders = (each.name for each in folder.iterdir() if each.is_dir())
    visible = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
    names = [composed(file.parts[0]) for file in files]
    labels = Labels(np.array(names), tuple(map(composed, visible)), lambda n: repr(str(files[n])))
    return for_each_sample(labels, samples)


def _from_files(samples: Samples, how: Reading, note: Note) -> Labels:
    values, places = [], []
    for file, runs in samples.files.items():
        name = str(file.relative_to(samples.folder)) if samples.folder else ""
        with about(name) if name else nullcontext():
            require(file in samples.labels, "it has no labels, and other files have")
            given = samples.labels[file]
            if isinstance(given, LabelCells):
                given, within = _from_columns(given, len(runs), how, note)
            else:
                within = [f"sample {number}" for number in range(len(runs))]
                if len(runs) == 1 and given.shape[:1] != (1,):  # one sample, with no axis of them
                    given = given[None]
            values.append(labels_of(given, len(runs), within.__getitem__).values)
        places += [f"{name}, {each}" if name else each for each in within]
    require(
        len({(each.dtype.kind, each.shape[1:]) for each in values}) == 1,
        "the files hold different kinds of label",
    )
    return Labels(np.concatenate(values), place=places.__getitem__)


def _from_columns(
    cells: LabelCells, count: int, how: Reading, note: Note
) -> tuple[Array, list[str]]:
    """A sample of several rows has the label of its last, when the model gives its answer."""
    titles, rows, height, mark = cells
    if not how.label_columns:
        require(
            len(titles) == 1,
            f"{' or '.join(titles)} may hold the labels; --label-column picks one",
        )
        note(f"{titles[0]} holds the labels")
    lines = list(rows)[: count * height]
    values = parse_labels({line: rows[line] for line in lines}, mark)
    windows = values.reshape(count, height, -1)
    if (windows != windows[:, -1:]).any():
        note("a sample whose rows differ in their labels has that of its last row")
    return windows[:, -1], [f"line {line}" for line in lines[height - 1 :: height]]
