"""Checks that a write erases nothing before the firmware, and reads the firmware back."""

from collections.abc import Callable

from micro_engine.boards.firmware import Firmware
from micro_engine.errors import require

WRITING_SHARE = 0.8  # of a progress bar; reading back takes the rest


def check_erase_block(firmware: Firmware, region_start: int, block_bytes: int) -> None:
    start = firmware.board.flash.start
    require(
        (start - region_start) % block_bytes == 0,
        f"the firmware starts at {start:#x}, inside an erase block of {block_bytes:,} bytes, "
        "and erasing that would destroy what lies before it",
    )


def verify(
    firmware: Firmware,
    read: Callable[[int, int], bytes],
    piece_bytes: int,
    report: Callable[[float], None],
) -> None:
    image = firmware.image
    for at in range(0, len(image), piece_bytes):
        piece, address = image[at : at + piece_bytes], firmware.board.flash.start + at
        require(
            read(address, len(piece)) == piece,
            f"what was read back from {address:#x} on differs from what was written; check that "
            f"the board is a {firmware.board.name}, and that its flash is not write-protected",
        )
        report(WRITING_SHARE + (1 - WRITING_SHARE) * (at + len(piece)) / len(image))
