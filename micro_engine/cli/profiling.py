"""The command `profile`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.profiling import profile
from micro_engine.cli.board_flags import BoardName, Emulate, Port
from micro_engine.cli.data import refuse_overwriting
from micro_engine.cli.data_flags import Columns, PixelRange, Real, reader, reading
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say
from micro_engine.errors import require
from micro_engine.writing import write_file

# `evaluate` has these too.
Chip = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Model this chip's flash and clock; see `targets`."),
]
Clock = Annotated[
    str | None, typer.Option(metavar="80MHz", help="Give times, and a chip's waits, at this.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with pictures.")]


@compiles
def profile_command(
    model: ModelPath,
    options: Keywords,
    input_: Annotated[
        Path | None, typer.Option("--input", "-i", help="Run its first sample, and not noise.")
    ] = None,
    chip: Chip = None,
    clock: Clock = None,
    as_json: AsJson = False,
    html: Html = None,
    real: Real = False,
    pixel_range: PixelRange = None,
    columns: Columns = None,
    board: BoardName = None,
    port: Port = None,
    emulate: Emulate = False,
) -> None:
    """Show where a model's time and RAM go: on an emulated core, on the host, or on a board."""
    refuse_overwriting("--html", html, model, input_)
    found = profile(
        model,
        input_ and reader(input_, reading(real, pixel_range, columns)),
        chip=chip,
        clock_hz=hertz(clock) if clock else None,
        board=board,
        port=port,
        emulate=emulate,
        **options,
    )
    if html:
        write_file(html, found.page().encode())
    say(json.dumps(found._record(), indent=2) if as_json else str(found))


def hertz(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([kmg]?)hz", text.lower())
    require(found and float(found[1]), f"--clock {text!r} must be a frequency, such as 80MHz")
    assert found is not None
    return float(found[1]) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[found[2]]
