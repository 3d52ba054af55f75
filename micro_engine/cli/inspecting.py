"""The command `inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.inspection import inspect
from micro_engine.cli.flags import (
    ChannelsLast,
    InputShapes,
    Outputs,
    Plugins,
    States,
    reading_keywords,
)
from micro_engine.cli.terminal import say


def inspect_command(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A model, or an image (.bin).")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    input_shape: InputShapes = None,
    outputs: Outputs = None,
    plugin: Plugins = None,
    channels_last: ChannelsLast = False,
    state: States = None,
) -> None:
    """Show a model's layers and what is unsupported, or every section of an image."""
    report = inspect(path, **reading_keywords(input_shape, outputs, plugin, channels_last, state))
    say(json.dumps(asdict(report), indent=2) if as_json else str(report))
