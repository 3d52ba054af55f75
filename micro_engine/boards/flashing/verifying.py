"""Verifies flashed firmware by reading it back."""

from collections.abc import Callable

from micro_engine.boards.firmware import Firmware
from micro_engine.errors import require

WRITING_SHARE = 0.8  # of a progress bar; reading back takes the rest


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
