"""The command `evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.evaluation.dataset import Dataset
from micro_engine.analysis.evaluation.evaluating import Settings, evaluate_on
from micro_engine.cli.data import Reading, refuse_overwriting
from micro_engine.cli.data_flags import (
    ClassNames,
    Columns,
    LabelColumn,
    LabelsFile,
    PixelRange,
    Real,
    class_names,
    reading,
)
from micro_engine.cli.flags import Keywords, compiles
from micro_engine.cli.labelled_data import NO_LABELS, find_labels, read_for_labels
from micro_engine.cli.profiling import AsJson, Chip, Clock, Html, hertz
from micro_engine.cli.terminal import say
from micro_engine.compiler import Model
from micro_engine.errors import Error
from micro_engine.writing import write_file


class _Task(StrEnum):
    classes = "classes"
    regression = "regression"
    anomaly = "anomaly"


class _Pool(StrEnum):
    mean = "mean"
    max = "max"
    last = "last"
    none = "none"


@compiles
def evaluate_command(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="The model files.")],
    input_: Annotated[
        Path,
        typer.Option("--input", "-i", help="A folder for each class, an .npz, or a CSV."),
    ],
    options: Keywords,
    labels: LabelsFile = None,
    label_column: LabelColumn = None,
    classes: ClassNames = None,
    task: Annotated[
        _Task | None, typer.Option(help="Without it, the labels and the output tell.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="A single score above it means the second class.")
    ] = None,
    pool: Annotated[
        _Pool, typer.Option(help="How a recording's runs make one answer.")
    ] = _Pool.mean,
    reset_state: Annotated[
        bool, typer.Option("--reset-state", help="Start every sample from a fresh state.")
    ] = False,
    chip: Chip = None,
    clock: Clock = None,
    as_json: AsJson = False,
    html: Html = None,
    real: Real = False,
    pixel_range: PixelRange = None,
    columns: Columns = None,
) -> None:
    """Score models on labelled data, beside their modelled cycles, RAM and flash."""
    others = options.get("pipeline"), options.get("compatible_with"), *options["plugins"]
    refuse_overwriting("--html", html, *models, input_, labels, Path(classes or ""), *others)
    how = replace(reading(real, pixel_range, columns, label_column), converts=False)
    settings = Settings(
        task=task.value if task else None,
        classes=class_names(classes),
        threshold=threshold,
        reset_state=reset_state,
        pool=pool.value,
        chip=chip,
        clock_hz=hertz(clock) if clock else None,
    )

    def read(compiled: Sequence[Model]) -> list[Dataset]:
        """Models whose inputs differ only in quantisation share one reading. That is made for a
        quantised one, since a raw file has its type."""
        found: dict[object, Dataset] = {}
        for model in sorted(compiled, key=lambda each: not any(i.scale for i in each.inputs)):
            if _form(model) not in found:
                found[_form(model)] = _read(input_, model, how, labels, html)
        return [found[_form(model)] for model in compiled]

    result = evaluate_on(read, models, settings, options)
    if html:
        write_file(html, result.page().encode())
    say(json.dumps(asdict(result), indent=2) if as_json else str(result))


def _form(model: Model) -> object:
    inputs = [(i.name, i.shape, "float32" if i.scale else i.dtype) for i in model.inputs]
    if len(inputs) == 1:  # exporters name it differently, and it takes the same data
        return inputs[0][1:], tuple(replace(each, port="") for each in model._graph.sensors)
    return tuple(inputs), model._graph.sensors


def _read(
    path: Path, model: Model, how: Reading, labels: Path | None, html: Path | None
) -> Dataset:
    samples = read_for_labels(path, model.inputs, how, model._graph.sensors, labels)
    refuse_overwriting("--html", html, *samples.files)
    found = find_labels(path, samples, how, labels)
    if not found:
        raise Error(f"{path}: {NO_LABELS}")
    are_recordings = samples.are_recordings and found.are_of_files
    streams = list(samples.files.values())
    return Dataset(samples.inputs, found.labels, streams, are_recordings, how.real)
