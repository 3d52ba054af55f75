"""Boards: their descriptions, their firmware, flashing it, and talking to it."""

from micro_engine.boards.board import Board
from micro_engine.boards.description import load_board, shipped_boards
from micro_engine.boards.firmware import Firmware, build_firmware, compile_for, compile_options

__all__ = [
    "Board",
    "Firmware",
    "build_firmware",
    "compile_for",
    "compile_options",
    "load_board",
    "shipped_boards",
]
