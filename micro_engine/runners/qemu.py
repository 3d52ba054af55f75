"""The library on QEMU's Cortex-M55, a core that Unicorn lacks. Python drives it over a pipe."""

import contextlib
import itertools
import shutil
import struct
import subprocess
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from micro_engine.codegen import Files
from micro_engine.errors import Error, require
from micro_engine.resources import render
from micro_engine.runners.faults import KernelFault
from micro_engine.targets import Core
from micro_engine.toolchain import build, cross_compiler, load_elf

_PROGRAM = "qemu-system-arm"
_OPTIONS = "-M mps3-an547 -nodefaults -display none -semihosting-config enable=on,target=native"
# Time advances evenly with each instruction, so a timer counts them once its rate is known.
_COUNTING = "-icount shift=7,sleep=off"
_CALIBRATION_TURNS = 1 << 20

_FLASH, _RAM, _RAM_END = 0x6000_0000, 0x7000_0000, 0xA000_0000  # all in the board's DDR
_STACK_BYTES = 0x4000
_PAGE = 0x1000
_REGIONS = 16  # of the memory protection unit
_READ_WRITE, _READ_ONLY = 0, 4

_READ, _WRITE, _CALL, _TICKS = range(4)
_ARGUMENTS = 8


def find_qemu() -> str | None:
    return shutil.which(_PROGRAM)


class Qemu:
    """The MPU makes flash read-only and guards the latest allocations, so stray accesses fault."""

    pointer_bytes = 4

    def __init__(self, core: Core, files: Files, options: Sequence[str] = ()) -> None:
        """`options` are added to QEMU's command line."""
        program = find_qemu()
        if not program:
            raise Error(
                f"running Cortex-M55 code needs {_PROGRAM}, which is not on the PATH: install it "
                "with `apt install qemu-system-arm`, `brew install qemu` or from qemu.org/download"
            )
        firmware = _build(core, files)
        self.elf = load_elf(firmware)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [program, *_OPTIONS.split(), *_COUNTING.split(), *options, "-kernel", firmware],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )
        self._stop = weakref.finalize(self, _stop, self._process)
        self._free = self._stack_top = _RAM + _STACK_BYTES
        self._guards = itertools.cycle(range(2, _REGIONS))
        self._protect(0, _FLASH, _RAM, _READ_ONLY)
        self._protect(1, _RAM, _RAM_END, _READ_WRITE)

    def allocate(self, size: int) -> int:
        guard = -(-(self._free + size) // _PAGE) * _PAGE
        require(guard < _RAM_END, "the model needs more memory than the emulated board has")
        self._free = guard + _PAGE
        self._protect(next(self._guards), guard, self._free, _READ_ONLY)  # MPU overlap: faults
        return (guard - size) // 8 * 8

    def read(self, address: int, size: int) -> bytes:
        return self._ask("a read", _READ, address, size, expected=size)[1]

    def write(self, address: int, data: bytes) -> None:
        self._ask("a write", _WRITE, address, len(data), data=data)

    def call(self, function: str, *arguments: int) -> int:
        return self._ask(function, _CALL, self.elf.symbols[function], *arguments)[0]

    def instructions(self) -> int:
        """The last call's instruction count, to within one, including a few of the monitor's."""
        ticks, _ = self._ask("a reading", _TICKS)
        return round(ticks / self._ticks_per_instruction)

    @cached_property
    def _ticks_per_instruction(self) -> float:
        self.call("me_monitor_spin", _CALIBRATION_TURNS)
        return self._ask("a reading", _TICKS)[0] / (2 * _CALIBRATION_TURNS)

    def close(self) -> None:
        self._stop()

    def _protect(self, region: int, start: int, end: int, access: int) -> None:
        self.call("me_monitor_protect", region, start | access, end - 32 | 1)

    def _ask(
        self, what: str, *words: int, data: bytes = b"", expected: int = 0
    ) -> tuple[int, bytes]:
        """The result of a request, and the bytes that follow it. Any failure ends QEMU."""
        require(self._stop.alive, "QEMU has stopped after an earlier failure")
        qemu = self._process
        assert qemu.stdin and qemu.stdout and qemu.stderr
        request = struct.pack(f"<{len(words)}I", *words).ljust(4 * (2 + _ARGUMENTS), b"\0")
        try:
            with contextlib.suppress(OSError):  # a closed pipe shows as a short reply
                qemu.stdin.write(request + data)
                qemu.stdin.flush()
            reply = qemu.stdout.read(8 + expected)
            if len(reply) < 8 + expected:
                said = qemu.stderr.read().decode(errors="replace").strip()
                raise Error(f"QEMU ended during {what}, with status {qemu.wait()}\n{said}")
            faulted, result = struct.unpack_from("<2I", reply)
            if faulted:
                raise KernelFault(f"{what} faulted on the emulated core at {result:#x}")
        except BaseException:  # after an interrupt too, replies would be out of step
            self.close()
            raise
        return result, reply[8:]


def _build(core: Core, files: Files) -> Path:
    monitor = render(
        "runner/monitor.c", arguments=_ARGUMENTS, stack_bottom=_RAM, stack_top=_RAM + _STACK_BYTES
    )
    own = {"me_monitor.c": monitor.encode(), "me_link.ld": render("runner/qemu.ld").encode()}
    return build(cross_compiler(core, "me_monitor_reset"), files | own)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), process:  # closes the pipes, and waits
        process.kill()
