"""The command `inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.inspection import inspect
from micro_engine.cli.flags import (
    ArrayName,
    ChannelsLast,
    InputShapes,
    InputValues,
    Outputs,
    Plugins,
    States,
    reading_keywords,
)
from micro_engine.cli.terminal import say


def inspect_command(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A model, or an image (.bin).")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    array: ArrayName = None,
    input_shape: InputShapes = None,
    input_value: InputValues = None,
    outputs: Outputs = None,
    plugin: Plugins = None,
    channels_last: ChannelsLast = False,
    state: States = None,
) -> None:
    """Show a model's layers and what is unsupported, or every section of an image."""
    given = reading_keywords(array, input_shape, input_value, outputs, plugin, channels_last, state)
    report = inspect(path, **given)
    say(json.dumps(asdict(report), indent=2) if as_json else str(report))
