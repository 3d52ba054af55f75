"""Counts how often an emulated core runs each basic block."""

import ctypes
from typing import NamedTuple

import numpy as np
import unicorn
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import uclib

from micro_engine.resources import render
from micro_engine.runners.emulator import Emulator
from micro_engine.toolchain import build, host_compiler


class Block(NamedTuple):
    address: int
    size: int
    runs: int
    jumps: int  # the runs that ended in a taken branch


class Counter:
    """Counts with hooks in C, added by uc_hook_add since Unicorn's bindings take only Python."""

    def __init__(self, emulator: Emulator, *, split_accesses: bool) -> None:
        """Unaligned accesses can be counted on Arm cores alone."""
        self._base = min(address for address, _ in emulator.elf.segments)
        end = max(address + len(data) for address, data in emulator.elf.segments)
        self._counts = np.zeros((1 + (end - self._base) // 2, 3), np.uint64)
        self._counts[0, 0] = self._base
        source = render("runner/counter.c", execution_status=arm_const.UC_ARM_REG_EPSR)
        self._library = ctypes.CDLL(str(build(host_compiler(), {"counter.c": source.encode()})))
        write_register = ctypes.c_void_p.in_dll(self._library, "write_register")
        write_register.value = ctypes.cast(uclib.uc_reg_write, ctypes.c_void_p).value
        hooks = [(unicorn.UC_HOOK_BLOCK, self._library.on_block, end - 1)]
        if split_accesses:
            accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
            hooks.append((accesses, self._library.on_access, 1 << 32))
        for kind, hook, last in hooks:
            status = uclib.uc_hook_add(
                emulator.cpu._uch,
                ctypes.byref(ctypes.c_size_t()),
                kind,
                hook,
                ctypes.c_void_p(self._counts.ctypes.data),
                ctypes.c_uint64(self._base),
                ctypes.c_uint64(last),
            )
            assert status == unicorn.UC_ERR_OK
        emulator.cpu.ctl_flush_tb()  # code that has already run was translated without the hooks

    def take(self) -> tuple[list[Block], int]:
        """The blocks run since the last call, and the extra bus accesses for unaligned data."""
        blocks, split_accesses = self._counts[1:], int(self._counts[0, 2])
        ran = np.flatnonzero(blocks[:, 1])
        counted = zip((self._base + 2 * ran).tolist(), *blocks[ran].T.tolist(), strict=True)
        blocks[ran], self._counts[0, 2] = 0, 0
        return [Block(*each) for each in counted], split_accesses
