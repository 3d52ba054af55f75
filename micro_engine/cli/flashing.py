"""The command `flash`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from micro_engine.boards import build_firmware, formats, load_board
from micro_engine.boards.flashing import drive as drives
from micro_engine.boards.flashing import gdb as gdb_servers
from micro_engine.boards.flashing import probe as probes
from micro_engine.cli.board_flags import compile_to_run
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say
from micro_engine.errors import require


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
        bool, typer.Option("--unlock", help="Let pyOCD erase all of a locked chip to open it.")
    ] = False,
) -> None:
    """Build firmware that runs a model, and write it to a board."""
    described = load_board(board)
    by_probe = probe is not None or unlock
    ways = build_only + by_probe + (gdb is not None) + (drive is not None)
    require(ways <= 1, "give only one of --build-only, --gdb, --drive, and --probe or --unlock")
    require(
        ways or described.drive_label or described.pyocd_target,
        f"{described.name} has no usual way to be flashed; give --gdb, --drive or --build-only",
    )
    server = None if gdb is None else gdb_servers.parse_address(gdb)

    firmware = build_firmware(compile_to_run(model, options, board), described)
    say(f"Wrote {', '.join(map(str, formats.save(firmware, output)))}")
    say(f"  flash {len(firmware.image):>11,} of {described.flash.bytes:,} bytes")
    say(f"  RAM   {firmware.ram_bytes:>11,} of {described.ram.bytes:,} bytes")
    if build_only:
        return

    if not ways and described.drive_label:
        drive = drives.find_drive(described)
    with _progress_bar() as report:
        if drive:
            drives.write(firmware, drive, report)
        elif server:
            gdb_servers.write(firmware, server, report)
        else:
            probes.write(firmware, probe, report, unlock=unlock)
    if drive:
        say(
            f"Copied it to {drive}. A drive cannot be read back; `run` checks what the board holds."
        )
    else:
        say(f"Flashed {described.name}, and read it back.")
    say("`run` and `profile` reach it with the same options and --port.")


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Flashing", total=1)
        yield lambda done: bar.update(task, completed=done)
