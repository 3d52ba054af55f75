"""The flags that say what the numbers in a file of inputs mean."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.cli.data import Reading, Samples, read_samples
from micro_engine.compiler import Model
from micro_engine.errors import Error, about, require

Real = Annotated[
    bool, typer.Option("--real", help="Quantise whole numbers too, and read a .bin as float32.")
]
PixelRange = Annotated[
    str | None, typer.Option(metavar="0,1", help="The real values of black and white.")
]
Columns = Annotated[
    str | None, typer.Option(metavar="ax,ay,az", help="The columns of a CSV, by their header.")
]


def reading(real: Real, pixel_range: PixelRange, columns: Columns) -> Reading:
    names = () if columns is None else tuple(name.strip() for name in columns.split(","))
    require(all(names), f"--columns {columns!r} must look like ax,ay,az")
    return Reading(real, None if pixel_range is None else _black_and_white(pixel_range), names)


def read_inputs(path: Path, model: Model, how: Reading) -> Samples:
    with about(str(path)):
        return read_samples(path, model.inputs, how, model._graph.sensors)


def reader(path: Path, how: Reading) -> Callable[[Model], Iterable[object]]:
    """What a file's numbers mean depends on the model's inputs, so it is read after compiling."""
    return lambda model: read_inputs(path, model, how).inputs


def _black_and_white(text: str) -> tuple[float, float]:
    message = f"--pixel-range {text!r} must be two different numbers, such as 0,1 or -1,1"
    try:
        black, white = map(float, text.split(","))
    except ValueError as error:
        raise Error(message) from error
    require(black != white and math.isfinite(black - white), message)
    return black, white
