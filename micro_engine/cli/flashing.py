"""The command `flash`."""

from pathlib import Path
from typing import Annotated

import typer

from micro_engine.boards.flashing import flash
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say


@compiles
def flash_command(
    model: ModelPath,
    board: Annotated[str, typer.Option(metavar="NAME|FILE.toml", help="A board; see `targets`.")],
    options: Keywords,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the firmware's files.")
    ] = Path("firmware"),
    build_only: Annotated[
        bool, typer.Option("--build-only", help="Write the files; do not flash.")
    ] = False,
    probe: Annotated[
        str | None, typer.Option(metavar="ID", help="Write through this probe, with pyOCD.")
    ] = None,
    gdb: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Write through this GDB server.")
    ] = None,
    drive: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write to this USB drive of the board's.")
    ] = None,
    unlock: Annotated[
        bool, typer.Option("--unlock", help="Open a locked chip, by erasing all of it.")
    ] = False,
    bootloader: Annotated[
        str | None,
        typer.Option(metavar="PORT", help="Write through Arduino's boot loader on this port."),
    ] = None,
) -> None:
    """Build firmware that runs a model, and write it to a board."""
    options = options | {"probe": probe, "gdb": gdb, "drive": drive, "bootloader": bootloader}
    say(str(flash(model, board, output=output, build_only=build_only, unlock=unlock, **options)))
