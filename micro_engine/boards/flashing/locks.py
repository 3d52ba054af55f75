"""Finds and removes a chip's readout protection, through a pyOCD target.

pyOCD's option `auto_unlock` serves only a few families, the nRF52 among them. It ignores the nRF51
and the STM32s, whose registers here are from Nordic's SVD file and ST's CMSIS headers.
"""

import time
from dataclasses import dataclass
from typing import Any

from micro_engine.boards.board import Board
from micro_engine.errors import Error, require

LOCKED = "the chip is locked; --unlock opens it, by erasing all of it"

_POWER_CYCLE = (
    "the chip has been erased, and opens at its next power-up; "
    "switch the board off and on, and flash it again"
)
_ERASE_SECONDS = 60


class _Nrf51:
    _RBPCONF, _READY, _CONFIG, _ERASEALL = 0x1000_1004, 0x4001_E400, 0x4001_E504, 0x4001_E50C

    def is_locked(self, target: Any) -> bool:
        return bool(~target.read32(self._RBPCONF) & 0xFFFF)  # PALL or PR0

    def unlock(self, target: Any) -> None:
        target.write32(self._CONFIG, 2)  # allows erasing
        target.write32(self._ERASEALL, 1)
        _await_bits(target, self._READY, 1, 1)
        target.write32(self._CONFIG, 0)
        target.reset_and_halt()
        require(not self.is_locked(target), _POWER_CYCLE)


@dataclass(frozen=True)
class _Stm32:
    """Setting the option byte RDP to level 0 makes the chip erase its flash."""

    current: int  # the register that holds RDP
    wanted: int  # the one that takes its new value
    shift: int  # of RDP in those
    keys: tuple[tuple[int, tuple[int, int]], ...]  # what to write where, to be allowed to change it
    start: tuple[int, int]  # a register, and a bit's mask
    busy: tuple[int, int]

    def is_locked(self, target: Any) -> bool:
        return bool(target.read32(self.current) >> self.shift & 0xFF != _LEVEL_0)

    def unlock(self, target: Any) -> None:
        (start, start_mask), (status, busy_mask) = self.start, self.busy
        for register, keys in self.keys:
            for key in keys:
                target.write32(register, key)
        target.write32(status, target.read32(status))  # clears old errors, which would stop it
        others = target.read32(self.wanted) & ~(0xFF << self.shift)
        target.write32(self.wanted, others | _LEVEL_0 << self.shift)
        target.write32(start, target.read32(start) | start_mask)
        _await_bits(target, status, busy_mask, 0)
        raise Error(_POWER_CYCLE)


_LEVEL_0 = 0xAA
_FLASH_KEYS, _OPTION_KEYS = (0x4567_0123, 0xCDEF_89AB), (0x0819_2A3B, 0x4C5D_6E7F)
_F4, _L4, _H7 = 0x4002_3C00, 0x4002_2000, 0x5200_2000  # the flash controllers

_LOCKS: dict[str, _Nrf51 | _Stm32] = {
    "nrf51": _Nrf51(),
    "stm32f4": _Stm32(
        current=_F4 + 0x14,
        wanted=_F4 + 0x14,
        shift=8,
        keys=((_F4 + 0x08, _OPTION_KEYS),),
        start=(_F4 + 0x14, 1 << 1),
        busy=(_F4 + 0x0C, 1 << 16),
    ),
    "stm32l4plus": _Stm32(
        current=_L4 + 0x20,
        wanted=_L4 + 0x20,
        shift=0,
        keys=((_L4 + 0x08, _FLASH_KEYS), (_L4 + 0x0C, _OPTION_KEYS)),
        start=(_L4 + 0x14, 1 << 17),
        busy=(_L4 + 0x10, 1 << 16),
    ),
    "stm32h7": _Stm32(
        current=_H7 + 0x1C,
        wanted=_H7 + 0x20,
        shift=8,
        keys=((_H7 + 0x08, _OPTION_KEYS),),
        start=(_H7 + 0x18, 1 << 1),
        busy=(_H7 + 0x1C, 1 << 0),
    ),
}


def check_unlocking(board: Board, target: Any) -> None:
    """Refuses --unlock where it would do harm or nothing. pyOCD unlocks as it connects, so this
    must come before that."""
    from pyocd.core.soc_target import SoCTarget

    boot_memory = target.memory_map.get_boot_memory()
    require(
        boot_memory is None or boot_memory.start == board.flash.start,
        f"--unlock erases all of a chip, and {board.name} keeps a boot loader before "
        f"{board.flash.start:#x}, without which it cannot start; leave --unlock out",
    )
    # Every family that pyOCD can unlock has an erase of its own.
    require(
        board.chip in _LOCKS or type(target).mass_erase is not SoCTarget.mass_erase,
        f"pyOCD cannot unlock {board.pyocd_target}; leave --unlock out, "
        "and if the chip is locked, open it with its maker's tool",
    )


def ensure_open(board: Board, target: Any, *, unlock: bool) -> None:
    lock = _LOCKS.get(board.chip)
    if lock.is_locked(target) if lock else target.is_locked():
        require(unlock, LOCKED)
        if lock is None:
            raise Error("pyOCD could not unlock the chip; open it with its maker's tool")
        target.reset_and_halt()
        lock.unlock(target)


def _await_bits(target: Any, register: int, mask: int, value: int) -> None:
    deadline = time.monotonic() + _ERASE_SECONDS
    while target.read32(register) & mask != value:
        require(time.monotonic() < deadline, "the chip has not finished erasing; check its power")
        time.sleep(0.05)
