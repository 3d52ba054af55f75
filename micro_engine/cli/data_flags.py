"""The flags that say what the numbers in a file of inputs mean."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.cli.data import Samples, read_samples
from micro_engine.compiler import Model
from micro_engine.errors import Error, about, require

Real = Annotated[
    bool, typer.Option("--real", help="Quantise whole numbers too, and read a .bin as float32.")
]
PixelRange = Annotated[
    str | None, typer.Option(metavar="0,1", help="The real values of black and white.")
]


def read_inputs(path: Path, model: Model, real: Real, pixel_range: PixelRange) -> Samples:
    ends = None if pixel_range is None else parse_pixel_range(pixel_range)
    with about(str(path)):
        return read_samples(path, model.inputs, real=real, pixel_range=ends)


def reader(path: Path, real: Real, pixel_range: PixelRange) -> Callable[[Model], Iterable[object]]:
    """What a file's numbers mean depends on the model's inputs, so it is read after compiling."""
    return lambda model: read_inputs(path, model, real, pixel_range).inputs


def parse_pixel_range(text: str) -> tuple[float, float]:
    message = f"--pixel-range {text!r} must be two different numbers, such as 0,1 or -1,1"
    try:
        black, white = map(float, text.split(","))
    except ValueError as error:
        raise Error(message) from error
    require(black != white and math.isfinite(black - white), message)
    return black, white
