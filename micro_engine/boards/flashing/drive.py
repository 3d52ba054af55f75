"""Flashing through the USB drive that a board's boot loader or debugger shows."""

import ctypes
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from micro_engine.boards.board import Board
from micro_engine.boards.extra import flash_extra
from micro_engine.boards.firmware import Firmware
from micro_engine.boards.formats import encode
from micro_engine.errors import Error, require


def find_drive(board: Board) -> Path:
    """Finds the board's drive by label prefix, since a second one is mounted with a number."""
    with flash_extra():
        import psutil

    mounts = (Path(partition.mountpoint) for partition in psutil.disk_partitions())
    drives = [path for path in mounts if _label(path).startswith(board.drive_label)]
    require(
        drives,
        f"no drive named {board.drive_label} is mounted; plug the board in so that it shows one, "
        "or give its path with --drive",
    )
    require(len(drives) == 1, f"choose among {', '.join(map(str, drives))} with --drive")
    return drives[0]


def _label(mount: Path) -> str:
    """Linux and macOS mount a drive under its label. Windows gives it a letter."""
    if sys.platform == "win32":
        label = ctypes.create_unicode_buffer(261)  # stays empty for a reader without a card
        unwanted = None, None, None, None, 0
        ctypes.windll.kernel32.GetVolumeInformationW(str(mount), label, len(label), *unwanted)
        return label.value
    return mount.name


def write(firmware: Firmware, drive: Path) -> None:
    """Writes the file in one piece: a debugger's drive may take a synced part for the whole."""
    suffix = firmware.board.drive_format
    require(suffix, f"{firmware.board.name} takes no firmware through a drive")
    data = encode(firmware, suffix)
    try:
        with ExitStack() as stack:
            file = stack.enter_context((drive / f"firmware.{suffix}").open("wb"))
            file.write(data)
            file.flush()
            # The board restarts on the last block, so its drive can be gone before these end.
            with suppress(OSError), stack.pop_all():
                os.fsync(file.fileno())
    except OSError as error:
        raise Error(f"cannot write to the drive {drive}: {error.strerror}") from error
