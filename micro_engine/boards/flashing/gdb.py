"""Flashing through a GDB server. A real GDB speaks to it, and is driven through GDB/MI."""

import codecs
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from micro_engine.boards.firmware import Firmware
from micro_engine.boards.flashing.programs import find_program
from micro_engine.boards.flashing.verifying import WRITING_SHARE, check_erase_block, verify
from micro_engine.errors import Error, about, require

_CONNECT_SECONDS = 3  # for each first packet; GDB gives a silent port up after a dozen of these
_REPLY_SECONDS = 120  # some servers erase and program while one packet waits


class _Architecture(NamedTuple):
    name: str  # GDB's
    programs: tuple[str, ...]


_ARCHITECTURES = {
    "arm": _Architecture("arm", ("arm-none-eabi-gdb", "arm-zephyr-eabi-gdb")),
    "riscv": _Architecture(
        "riscv:rv32", ("riscv32-unknown-elf-gdb", "riscv64-unknown-elf-gdb", "riscv-none-elf-gdb")
    ),
}

# Servers have no common way to reset, nor to say which they are. Each gets every command, and
# refuses those that it lacks.
#
#   server            reset    reset halt  go      system_reset  on leaving
#   OpenOCD           runs     halts                             leaves the core as it is
#   pyOCD             runs     halts       runs                  runs
#   J-Link            halts                runs
#   ST-LINK           halts
#   st-util           halts    halts                             runs
#   QEMU                                           halts         runs
_RESET_AND_HALT = "reset", "reset halt"
_RESET_AND_RUN = "system_reset", "reset", "go"


def parse_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?([\w.:-]*)\]?:)?([0-9]{1,5})", text, re.ASCII)
    require(found and 0 < int(found[2]) < 65536, f"--gdb {text!r} must look like localhost:3333")
    assert found is not None
    return found[1] or "localhost", int(found[2])


def write(firmware: Firmware, address: tuple[str, int], report: Callable[[float], None]) -> None:
    host, port = address
    server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    with _started(firmware) as gdb, about(f"the GDB server at {server}"):
        gdb.order(
            f"target remote tcp:{server}",
            "check that it is running, that this is its GDB port, and that no debugger is attached",
        )
        gdb.order(f"set remotetimeout {_REPLY_SECONDS}")
        for start, end, block_bytes in _flash_regions(gdb.order("info mem")):
            if start <= firmware.board.flash.start < end:
                check_erase_block(firmware, start, block_bytes)
        gdb.offer(*(f"monitor {command}" for command in _RESET_AND_HALT))

        advice = "check that it is set up for this chip, and that the chip is not protected"
        per_byte = WRITING_SHARE / len(firmware.image)
        gdb.order("-target-download", advice, lambda sent: report(per_byte * sent))

        def read(at: int, size: int) -> bytes:
            said = gdb.order(f"-data-read-memory-bytes {at:#x} {size}", advice)
            return bytes.fromhex("".join(re.findall(r'contents="(\w*)"', said)))

        # GDB's compare-sections would leave the comparison to the server, and only warn.
        verify(firmware, read, 4096, report)
        gdb.offer(*(f"monitor {command}" for command in _RESET_AND_RUN), "detach", "disconnect")


def _flash_regions(memory_map: str) -> list[tuple[int, int, int]]:
    """The start, end and erase block's size of each flash region that `info mem` lists."""
    regions = re.findall(r"(0x\w+)\s+(0x\w+)\s+flash blocksize (0x\w+)", memory_map)
    return [(int(start, 16), int(end, 16), int(block, 16)) for start, end, block in regions]


@contextmanager
def _started(firmware: Firmware) -> Iterator["_Gdb"]:
    """A GDB with a copy of the firmware under a fixed name, so no command holds a user's path."""
    architecture = _ARCHITECTURES[firmware.board.core.architecture]
    remedy = f"install {architecture.programs[0]} or gdb-multiarch"
    candidates = *architecture.programs, "gdb-multiarch", "gdb"
    program = find_program("GDB", candidates, f"--gdb needs a GDB; {remedy}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            shutil.copyfile(firmware.elf, Path(folder, "firmware.elf"))
            process = subprocess.Popen(
                [program, "--nx", "--quiet", "--interpreter=mi"],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise Error(f"cannot start {program}: {error.strerror}") from error
        with process:
            try:
                gdb = _Gdb(process)
                with about(program):
                    remedy += ", or name another in the environment variable GDB"
                    gdb.order(f"set architecture {architecture.name}", remedy)
                    gdb.order("set osabi none")
                    gdb.order("set tcp auto-retry off")
                    gdb.order(f"set remotetimeout {_CONNECT_SECONDS}")
                    gdb.order("exec-file firmware.elf")
                yield gdb
            finally:
                process.kill()


class _Gdb:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin.fileno(), process.stdout

    def order(
        self, command: str, advice: str = "", on_sent: Callable[[int], None] | None = None
    ) -> str:
        """What GDB prints for an MI or console command. `on_sent` follows a download's bytes."""
        with suppress(OSError):  # if GDB has ended, its output says why
            os.write(self._input, f"{command}\n".encode())
        said = ""
        for raw in self._output:
            line = raw.decode(errors="replace").strip()
            if line.startswith("^error"):
                cause = _unquote(line.partition("msg=")[2]).rstrip(".")
                raise Error(f"{cause}; {advice}" if advice else cause)
            if line.startswith("^"):
                return said + line
            if on_sent and (sent := re.search(r'total-sent="(\d+)"', line)):
                on_sent(int(sent[1]))
            said += _unquote(line[1:]) if line.startswith(("~", "&", "@")) else f"{line}\n"
        raise Error(f"GDB has ended; {advice}\n{said[-2000:]}".strip())

    def offer(self, *commands: str) -> None:
        """Gives commands that the server may refuse."""
        for command in commands:
            with suppress(Error):
                self.order(command)


def _unquote(text: str) -> str:
    """The text of the C string with which `text` starts."""
    found = re.match(r'"((?:[^"\\]|\\.)*)"', text)
    return codecs.decode(found[1].replace("\\e", ""), "unicode_escape") if found else text
