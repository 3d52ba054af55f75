"""Flashing through the USB drive that a board's boot loader or debugger shows."""

import os
from collections.abc import Callable
from pathlib import Path

from micro_engine.boards.board import Board
from micro_engine.boards.extra import flash_extra
from micro_engine.boards.firmware import Firmware
from micro_engine.boards.formats import encode
from micro_engine.errors import Error, require

_PIECE = 16 * 1024


def find_drive(board: Board) -> Path:
    """Finds the board's drive by label prefix, since a second one is mounted with a number."""
    with flash_extra():
        import psutil

    mounts = (Path(partition.mountpoint) for partition in psutil.disk_partitions())
    drives = [path for path in mounts if path.name.startswith(board.drive_label)]
    require(
        drives,
        f"no drive named {board.drive_label} is mounted; plug the board in so that it shows one, "
        "or give its path with --drive",
    )
    require(len(drives) == 1, f"choose among {', '.join(map(str, drives))} with --drive")
    return drives[0]


def write(firmware: Firmware, drive: Path, report: Callable[[float], None]) -> None:
    suffix = firmware.board.drive_format
    require(suffix, f"{firmware.board.name} takes no firmware through a drive")
    data = encode(firmware, suffix)
    try:
        with (drive / f"firmware.{suffix}").open("wb") as file:
            for at in range(0, len(data), _PIECE):
                # The board restarts on the last piece, and its drive is gone before a sync ends.
                file.flush()
                os.fsync(file.fileno())
                report(at / len(data))
                file.write(data[at : at + _PIECE])
    except OSError as error:
        raise Error(f"cannot write to the drive {drive}: {error.strerror}") from error
    report(1)
