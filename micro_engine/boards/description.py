"""Reads and checks a board file."""

import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from micro_engine.boards.board import BOOTLOADERS, PROBES, Board, Region, Uart
from micro_engine.boards.chips import CHIPS, find_chip
from micro_engine.errors import Error, about, require
from micro_engine.importers import read_model
from micro_engine.spelling import nearest
from micro_engine.targets import TARGETS

_FORMAT = 1
_SHIPPED = Path(__file__).parent / "shipped"
_MOST_BYTES = 1 << 20

# No option of a QEMU machine may name a file.
_MACHINE = r"\w[\w.-]*(,[\w-]+=(true|false|on|off))*"


def shipped_boards() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def load_board(board: str | os.PathLike[str]) -> Board:
    """Loads a shipped board by its name, or any board from a .toml file."""
    require(isinstance(board, str | os.PathLike), f"a board is a name or a path, not {board!r}")
    path = _SHIPPED / f"{board}.toml" if board in shipped_boards() else Path(board)
    require(
        path.suffix.lower() == ".toml",
        f"there is no board {str(board)!r}; give a .toml file, or one of "
        f"{', '.join(shipped_boards())}",
    )
    with about(str(board)):
        try:
            values = tomllib.loads(read_model(path, _MOST_BYTES).decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise Error("it is not UTF-8 text; save it as UTF-8") from error
        except (ValueError, RecursionError) as error:
            raise Error(f"it is not TOML: {error}") from error
        described = _describe(path, values)
        find_chip(described).settings(described)  # refuses what the chip cannot do
        return described


class _Table:
    """A TOML table whose getters validate each value. A key without a default is required."""

    def __init__(self, values: dict[str, Any], prefix: str, keys: str) -> None:
        self._values, self._prefix = values, prefix
        for key in values:
            hint = nearest(key, keys.split())
            require(key in keys.split(), f"there is no key {prefix + key!r}{hint}")

    def _get(self, key: str, kind: type, what: str, default: object) -> Any:
        value = self._values.get(key, default)
        require(value is not None, f"{self._prefix}{key} is missing")
        self._check(key, type(value) is kind, what)
        return value

    def _check(self, key: str, holds: object, what: str) -> None:
        if key in self._values and not holds:
            raise Error(f"{self._prefix}{key} is {self._values[key]!r:.80}, and must be {what}")

    def table(self, key: str, keys: str, *, optional: bool = False) -> "_Table":
        values = self._get(key, dict, "a table", {} if optional else None)
        return _Table(values, f"{self._prefix}{key}.", keys)

    def number(self, key: str, least: int, most: int, default: int | None = None) -> int:
        what = f"a whole number from {least:,} to {most:,}"
        value: int = self._get(key, int, what, default)
        self._check(key, least <= value <= most, what)
        return value

    def text(self, key: str, pattern: str, what: str, default: str | None = "") -> str:
        value: str = self._get(key, str, what, default)
        self._check(key, re.fullmatch(pattern, value, re.ASCII), what)
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = "") -> str:
        return self.text(key, "|".join(choices), f"one of {', '.join(choices)}", default)

    def flag(self, key: str) -> bool:
        value: bool = self._get(key, bool, "true or false", False)
        return value

    def region(self) -> Region:
        key = self._prefix.removesuffix(".")
        region = Region(self.number("start", 0, 2**32 - 1), self.number("kib", 1, 2**21) * 1024)
        require(region.start % 256 == 0, f"{key}.start must be a multiple of 256")
        require(region.end < 2**32, f"{key} ends beyond the 32-bit address space")
        return region


def _describe(path: Path, values: dict[str, Any]) -> Board:
    require("format" in values, f"format is missing; begin the file with `format = {_FORMAT}`")
    require(
        type(values["format"]) is int and values["format"] == _FORMAT,
        f"its format is {values['format']!r}, and this micro-engine reads format {_FORMAT}",
    )
    top = _Table(values, "", "format summary core chip clock_hz flash ram uart flashing qemu")
    uart = top.table("uart", "name tx rx baud", optional=True)
    flash = top.table("flash", "start kib quad")
    ways = "probe bootloader pyocd_target drive_format drive_label"
    flashing = top.table("flashing", ways, optional=True)
    qemu = top.table("qemu", "machine serial", optional=True)
    chips = f"one of {', '.join(CHIPS)}, or a .c file"
    chip = top.text("chip", "|".join([*CHIPS, r"[^\0]+\.c"]), chips, None)
    with about(chip):
        source = b"" if chip in CHIPS else read_model(path.parent / chip, _MOST_BYTES)
    board = Board(
        name=path.stem,
        summary=top.text("summary", ".*", "a line of text"),
        target=top.choice("core", [name for name in TARGETS if TARGETS[name].core], None),
        chip=chip,
        chip_source=source,
        clock_hz=top.number("clock_hz", 1_000_000, 2_000_000_000),
        flash=flash.region(),
        has_quad_flash=flash.flag("quad"),
        ram=top.table("ram", "start kib").region(),
        uart=Uart(
            name=uart.text("name", r"\w+", "a name such as UART0"),
            tx=uart.text("tx", r"[\w.]+", "the name of a pin"),
            rx=uart.text("rx", r"[\w.]+", "the name of a pin"),
            baud=uart.number("baud", 9600, 3_000_000, 115_200),
        ),
        probe=flashing.choice("probe", PROBES),
        bootloader=flashing.choice("bootloader", BOOTLOADERS),
        pyocd_target=flashing.text("pyocd_target", r"\w[\w.-]*", "a name from `pyocd list -t`"),
        drive_format=flashing.choice("drive_format", ("bin", "hex", "uf2")),
        drive_label=flashing.text("drive_label", r"\w[\w -]*", "the name of a USB drive"),
        qemu_machine=qemu.text("machine", _MACHINE, "a QEMU machine, with only on or off options"),
        qemu_serial=qemu.number("serial", 0, 15, 0),
    )
    _check_together(board)
    return board


def _check_together(board: Board) -> None:
    chip, flash, ram = find_chip(board), board.flash, board.ram
    require(
        board.target in chip.targets,
        f"core is {board.target!r}, and for {board.chip} must be {' or '.join(chip.targets)}",
    )
    require(flash.end <= ram.start or ram.end <= flash.start, "flash and ram overlap")
    if chip.boots_at is not None:
        require(
            flash.start == chip.boots_at, f"flash.start must be {chip.boots_at:#x} on this chip"
        )
    require(board.chip == "rp2040" or not board.has_quad_flash, "flash.quad is only for the rp2040")
    start = BOOTLOADERS.get(board.bootloader, flash.start)
    require(flash.start == start, f"flash.start must be {start:#x} with this boot loader")
    require(
        board.drive_format != "uf2" or chip.uf2_family,
        f"flashing.drive_format is 'uf2', and no UF2 family is known for {board.chip}",
    )
    require(
        board.drive_format or not board.drive_label,
        "flashing.drive_label needs flashing.drive_format",
    )
