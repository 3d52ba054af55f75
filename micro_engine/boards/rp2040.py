"""The RP2040's second-stage boot block (boot2), which its ROM needs at the start of flash."""

from micro_engine.boards.board import Board
from micro_engine.resources import render
from micro_engine.toolchain import build, cross_compiler, load_elf

_CODE_BYTES = 252


def boot_block(board: Board) -> bytes:
    source = render("firmware/chips/rp2040_boot.S", quad=board.has_quad_flash)
    compiler = cross_compiler(board.core, "me_boot_start", keep_all=False)
    elf = load_elf(build(compiler, {"me_boot.S": source.encode()}))
    start, end = elf.symbols["me_boot_start"], elf.symbols["me_boot_end"]
    address, data = max(segment for segment in elf.segments if segment[0] <= start)
    code = data[start - address : end - address].ljust(_CODE_BYTES, b"\0")
    assert len(code) == _CODE_BYTES
    return code + checksum(code).to_bytes(4, "little")


def checksum(data: bytes) -> int:
    """CRC-32/MPEG-2: unlike zlib's, it is neither reflected nor inverted at the end."""
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x1_04C1_1DB7 if crc >> 31 else 0)
    return crc
