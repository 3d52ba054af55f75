"""Firmware as the files that flashing tools and boot loaders take."""

import io
import struct
from pathlib import Path

from micro_engine.boards.chips import find_chip
from micro_engine.boards.extra import flash_extra
from micro_engine.boards.firmware import Firmware
from micro_engine.errors import Error
from micro_engine.writing import write_file

_UF2_MAGICS = 0x0A32_4655, 0x9E5D_5157, 0x0AB1_6F30
_UF2_HAS_FAMILY = 0x2000
_UF2_PAGE = 256


def encode(firmware: Firmware, suffix: str) -> bytes:
    if suffix == "elf":
        return firmware.elf.read_bytes()
    return {"bin": lambda _: firmware.image, "hex": _intel_hex, "uf2": _uf2}[suffix](firmware)


def save(firmware: Firmware, folder: Path) -> list[Path]:
    """Writes each format. The board's name in the stem avoids a clash with the model's .bin."""
    suffixes = ["elf", "bin", "hex"] + ["uf2"] * (firmware.board.drive_format == "uf2")
    stem = f"{firmware.name}-{firmware.board.name}"
    files = {folder / f"{stem}.{suffix}": encode(firmware, suffix) for suffix in suffixes}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot write {error.filename or folder}: {error.strerror}") from error
    for path, data in files.items():
        write_file(path, data)
    return list(files)


def _intel_hex(firmware: Firmware) -> bytes:
    with flash_extra():
        from intelhex import IntelHex

    records, text = IntelHex(), io.StringIO()
    records.frombytes(firmware.image, firmware.board.flash.start)
    records.write_hex_file(text)
    return text.getvalue().encode()


def _uf2(firmware: Firmware) -> bytes:
    offsets = range(0, len(firmware.image), _UF2_PAGE)
    return b"".join(
        struct.pack(
            "<8I476sI",
            *_UF2_MAGICS[:2],
            _UF2_HAS_FAMILY,
            firmware.board.flash.start + offset,
            _UF2_PAGE,
            number,
            len(offsets),
            find_chip(firmware.board).uf2_family,
            firmware.image[offset : offset + _UF2_PAGE],
            _UF2_MAGICS[2],
        )
        for number, offset in enumerate(offsets)
    )
