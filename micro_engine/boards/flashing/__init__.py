"""`me.flash`, and the ways to write firmware to a board."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from micro_engine.boards import formats
from micro_engine.boards.board import Board
from micro_engine.boards.description import load_board
from micro_engine.boards.firmware import build_firmware, compile_for
from micro_engine.boards.flashing import bossac
from micro_engine.boards.flashing import drive as drives
from micro_engine.boards.flashing import gdb as gdb_servers
from micro_engine.boards.flashing import probe as probes
from micro_engine.compiler import Model, Source
from micro_engine.display import Block, Displayed
from micro_engine.errors import require
from micro_engine.progress import progress

_Way = Literal["probe", "gdb", "drive", "bootloader"]


@dataclass(frozen=True)
class Flashed(Displayed):
    """Firmware that was built for a board, and perhaps written to it."""

    model: Model  # what the board holds; `Engine` takes it, with the board and its port
    files: tuple[Path, ...]
    flash_bytes: int
    ram_bytes: int
    written_by: _Way | None  # None if it was only built
    _board: Board = field(repr=False)
    _drive: Path | None = field(repr=False)

    def _blocks(self) -> Iterator[Block]:
        yield f"Wrote {', '.join(map(str, self.files))}"
        yield f"  flash {self.flash_bytes:>11,} of {self._board.flash.bytes:,} bytes"
        yield f"  RAM   {self.ram_bytes:>11,} of {self._board.ram.bytes:,} bytes"
        if self.written_by == "drive":
            caveat = "A drive cannot be read back; `run` checks what the board holds."
            yield f"Copied it to {self._drive}. {caveat}"
        elif self.written_by == "bootloader":
            yield f"Flashed {self._board.name}, and compared its boot loader's checksums."
        elif self.written_by:
            yield f"Flashed {self._board.name}, and read it back."
        if self.written_by:
            yield "`run` and `profile` reach it with the same options and --port."


def flash(
    model: Source | Model,
    board: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] = "firmware",
    build_only: bool = False,
    probe: str | None = None,
    gdb: str | None = None,
    drive: str | os.PathLike[str] | None = None,
    unlock: bool = False,
    bootloader: str | None = None,
    **options: Any,
) -> Flashed:
    """Build firmware that runs a model, save it in the folder `output`, and write it to a board."""
    described = load_board(board)
    by_probe = probe is not None or unlock
    ways = build_only + by_probe + sum(way is not None for way in (gdb, drive, bootloader))
    require(
        ways <= 1,
        "give only one of --build-only, --gdb, --drive, --bootloader, and --probe or --unlock",
    )
    require(
        ways or described.bootloader or described.drive_label or described.pyocd_target,
        f"{described.name} has no usual way to be flashed; give --gdb, --drive or --build-only",
    )
    require(
        bootloader is None or described.bootloader,
        f"{described.name} has no boot loader that --bootloader can write through",
    )
    server = None if gdb is None else gdb_servers.parse_address(str(gdb))
    folder = None if drive is None else Path(drive)

    with progress("Building the firmware"):
        compiled = compile_for(described, model, options)
        firmware = build_firmware(compiled, described)
    files = tuple(formats.save(firmware, Path(output)))

    way: _Way | None = None
    with progress("Flashing") as report:
        if bootloader is not None or (not ways and described.bootloader):
            way = "bootloader"
            bossac.write(firmware, bootloader or bossac.find_port())
        elif folder or (not ways and described.drive_label):
            way, folder = "drive", folder or drives.find_drive(described)
            drives.write(firmware, folder)
        elif server:
            way = "gdb"
            gdb_servers.write(firmware, server, report)
        elif not build_only:
            way = "probe"
            probes.write(firmware, probe, report, unlock=unlock)
    sizes = len(firmware.image), firmware.ram_bytes
    return Flashed(compiled, files, *sizes, way, described, folder)
