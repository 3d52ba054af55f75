"""The flags that say what the numbers in a file of inputs mean."""

import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.evaluation.labels import ALPHABETICAL
from micro_engine.cli.data import Reading, Samples, read_samples
from micro_engine.compiler import Model
from micro_engine.errors import Error, about, require
from micro_engine.pipeline.labels import read_labels

Real = Annotated[
    bool, typer.Option("--real", help="Quantise whole numbers too, and read a .bin as float32.")
]
PixelRange = Annotated[
    str | None, typer.Option(metavar="0,1", help="The real values of black and white.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="ax,ay,az", help="The columns of a CSV, by their header.")
]
LabelsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The labels, if the data does not hold them.")
]
LabelColumn = Annotated[
    str | None,
    typer.Option(metavar="NAME|N", help="A CSV's column of labels: its heading, or its position."),
]
ClassNames = Annotated[
    str | None, typer.Option(metavar="a,b,c|FILE", help="The model's classes, in its own order.")
]


def reading(
    real: Real, pixel_range: PixelRange, columns: Columns, label_column: LabelColumn = None
) -> Reading:
    return Reading(
        real,
        None if pixel_range is None else _black_and_white(pixel_range),
        _names("--columns", columns, "ax,ay,az"),
        _names("--label-column", label_column, "label, or 1 for the first") or None,
    )


def class_names(text: ClassNames) -> tuple[str, ...]:
    """Names between commas, numbers such as 1..10, or a file with a name on each line."""
    if text is None or (text,) == ALPHABETICAL:
        return () if text is None else ALPHABETICAL
    if ends := re.fullmatch(r"([0-9]{1,5})\.\.([0-9]{1,5})", text):
        require(int(ends[1]) < int(ends[2]), f"--classes {text} must count upwards")
        return tuple(str(n).zfill(len(ends[1])) for n in range(int(ends[1]), int(ends[2]) + 1))
    if "," in text and not os.path.isfile(text):  # noqa: PTH113 (Path's raises for a long list)
        return _names("--classes", text, "cat,dog")
    with about("--classes"):
        return read_labels(text, Path())


def read_inputs(path: Path, model: Model, how: Reading) -> Samples:
    with about(str(path)):
        return read_samples(path, model.inputs, how, model._graph.sensors)


def reader(path: Path, how: Reading) -> Callable[[Model], Iterable[object]]:
    """What a file's numbers mean depends on the model's inputs, so it is read after compiling."""
    return lambda model: read_inputs(path, model, how).inputs


def _names(flag: str, text: str | None, example: str) -> tuple[str, ...]:
    names = () if text is None else tuple(name.strip() for name in text.split(","))
    require(all(names), f"{flag} {text!r} must look like {example}")
    return names


def _black_and_white(text: str) -> tuple[float, float]:
    message = f"--pixel-range {text!r} must be two different numbers, such as 0,1 or -1,1"
    try:
        black, white = map(float, text.split(","))
    except ValueError as error:
        raise Error(message) from error
    require(black != white and math.isfinite(black - white), message)
    return black, white
