"""Counts how often an emulated core runs each basic block, and what misses a chip's caches."""

import ctypes
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import unicorn
from unicorn import arm_const

from micro_engine.boards.chip_models import Cache, ChipModel
from micro_engine.resources import render
from micro_engine.runners.emulator import PAGE, Emulator, link_unicorn
from micro_engine.toolchain import build, host_compiler

_Result = TypeVar("_Result")
_TRANSLATED_PAGE = 0x400  # Unicorn's own on Arm, which is less than a `PAGE` that can be mapped


class Block(NamedTuple):
    address: int
    size: int
    runs: int
    jumps: int  # the runs that ended in a taken branch
    jump_misses: int  # words of its code that missed the cache and were jumped to
    sequential_misses: int  # those that followed the word before them, and could be prefetched


class Counts(NamedTuple):
    blocks: list[Block]
    split_accesses: int  # the extra bus accesses for unaligned data
    data_misses: int  # words of data that had to be read from the flash

    def whole_blocks(self) -> Iterator[tuple[int, int, int]]:
        """The address, size and runs of each. Unicorn also ends a block at the end of a page, where
        a core's pipeline goes on, so those pieces are joined to what follows them."""
        starting, joined = {block.address: block for block in self.blocks}, dict[int, int]()
        for block in sorted(self.blocks):
            runs, last = block.runs - joined.get(block.address, 0), block
            end = block.address + block.size
            # An instruction that lies across the boundary is a piece of its own.
            while not last.jumps and (end + 2) % _TRANSLATED_PAGE <= 4 and end in starting:
                joined[end] = joined.get(end, 0) + runs
                last = starting[end]
                end += last.size
            yield block.address, end - block.address, runs


class _Cache(ctypes.Structure):
    """The `cache` of cache.c."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("sets", "ways", "line_words", "time")),
        ("slots", ctypes.POINTER(ctypes.c_uint64)),
        ("slot_of", ctypes.POINTER(ctypes.c_uint32)),
    )


class _Counts(ctypes.Structure):
    """The `counts` of counter.c."""

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("counting", "start", "end", "word_bytes")),
        *((name, ctypes.POINTER(_Cache)) for name in ("code_cache", "data_cache")),
        *((name, ctypes.c_void_p) for name in ("blocks", "previous")),
        *((name, ctypes.c_uint64) for name in ("split_accesses", "data_misses")),
    )


class Counter:
    """Counts with hooks in C."""

    def __init__(
        self, emulator: Emulator, *, split_accesses: bool, chip: ChipModel | None = None
    ) -> None:
        """Unaligned accesses and a chip's misses can be counted on Arm cores alone.

        All that the emulator has loaded counts as flash, and the chip's caches start empty.
        """
        start = min(address for address, _ in emulator.elf.segments) // PAGE * PAGE
        end = max(address + len(data) for address, data in emulator.elf.segments)
        self._blocks = np.zeros(((end - start) // 2 + 1, len(Block._fields) - 1), np.uint64)
        self._counts = _Counts(start=start, end=end, blocks=self._blocks.ctypes.data)
        if chip:
            self._add_caches(chip)
        source = render("runner/counter.c", execution_status=arm_const.UC_ARM_REG_EPSR)
        self._library = ctypes.CDLL(str(build(host_compiler(), {"counter.c": source.encode()})))
        link_unicorn(self._library, write_register="uc_reg_write")
        hooks = [(unicorn.UC_HOOK_BLOCK, self._library.on_block, end - 1)]
        if split_accesses or chip:
            accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
            hooks.append((accesses, self._library.on_access, 1 << 32))
        for kind, hook, last in hooks:
            emulator.add_hook(kind, hook, ctypes.addressof(self._counts), start, last)

    def _add_caches(self, chip: ChipModel) -> None:
        counts = self._counts

        def empty(cache: Cache) -> "ctypes._Pointer[_Cache]":
            lines = cache.bytes // cache.line_bytes
            slots = (ctypes.c_uint64 * (3 * lines))()
            slot_of = (ctypes.c_uint32 * ((counts.end - counts.start) // cache.line_bytes + 1))()
            shape = lines // cache.ways, cache.ways, cache.line_bytes // chip.word_bytes
            return ctypes.pointer(_Cache(*shape, 0, slots, slot_of))

        counts.word_bytes, counts.code_cache = chip.word_bytes, empty(chip.code_cache)
        if chip.shares_cache:
            counts.data_cache = counts.code_cache
        elif chip.data_cache:
            counts.data_cache = empty(chip.data_cache)

    def count(self, call: Callable[[], _Result]) -> tuple[_Result, Counts]:
        """The result of `call`, and what it ran. The caches carry over from call to call."""
        counts = self._counts
        counts.previous, counts.split_accesses, counts.data_misses = None, 0, 0
        counts.counting = True
        try:
            result = call()
        finally:
            counts.counting = False
        ran = np.flatnonzero(self._blocks[:, 1])
        rows = zip((counts.start + 2 * ran).tolist(), *self._blocks[ran].T.tolist(), strict=True)
        self._blocks[ran] = 0
        return result, Counts(
            [Block(*row) for row in rows], counts.split_accesses, counts.data_misses
        )
