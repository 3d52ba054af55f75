"""A board's firmware on QEMU's model of that board."""

import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path
from typing import IO

from micro_engine.boards.board import Board
from micro_engine.boards.firmware import Firmware
from micro_engine.errors import Error, require

_GUARDIAN = Path(__file__).with_name("guardian.py")
_PROGRAMS = {
    "arm": ("qemu-system-arm", "qemu-system-arm"),
    "riscv": ("qemu-system-riscv32", "qemu-system-misc"),
}


def qemu_command(board: Board) -> list[str]:
    """QEMU's command line. The next `-serial` option appended to it is the board's UART."""
    require(board.qemu_machine, f"{board.name} cannot be emulated: it has no QEMU machine")
    name, package = _PROGRAMS[board.core.architecture]
    program = shutil.which(name)
    if not program:
        raise Error(
            f"emulating a board needs {name}, which is not on the PATH: install it with "
            f"`apt install {package}`, `brew install qemu` or from qemu.org/download"
        )
    unused = ["-serial", "null"] * board.qemu_serial
    return [program, "-M", board.qemu_machine, "-nodefaults", "-display", "none", *unused]


class EmulatedBoard:
    """Firmware running on QEMU, which connects the board's UART to a loopback socket."""

    patience = 30.0  # seconds; a busy host can stall QEMU, and an exit is noticed at once anyway

    def __init__(self, firmware: Firmware) -> None:
        self.baud = firmware.board.uart.baud
        command = qemu_command(firmware.board)
        resources = contextlib.ExitStack()
        self._stop = weakref.finalize(self, resources.close)
        self._log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            with socket.create_server(("127.0.0.1", 0)) as server:
                command += ["-serial", f"tcp:127.0.0.1:{server.getsockname()[1]},nodelay=on"]
                self._process = _start([*command, "-kernel", str(firmware.elf)], self._log)
                resources.callback(_end, self._process)
                self._socket = resources.enter_context(self._accept(server))
        except BaseException:
            self.close()
            raise
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _accept(self, server: socket.socket) -> socket.socket:
        server.settimeout(0.05)
        deadline = time.monotonic() + self.patience
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                return server.accept()[0]
        raise self._failure()

    def send(self, data: bytes) -> None:
        self._socket.settimeout(self.patience)
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise self._failure() from error

    def receive(self) -> bytes:
        self._socket.settimeout(0.05)
        try:
            if data := self._socket.recv(4096):
                return data
        except TimeoutError:
            return b""
        except OSError as error:
            raise self._failure() from error
        raise self._failure()

    def close(self) -> None:
        self._stop()

    def _failure(self) -> Error:
        _end(self._process)
        self._log.seek(0)
        said = self._log.read(2000).decode(errors="replace").strip()
        return Error(f"QEMU has stopped; check the machine and memory in the board's file\n{said}")


def _start(command: list[str], log: IO[bytes]) -> "subprocess.Popen[bytes]":
    """Starts QEMU under guardian.py. Firmware polls for ever, so an orphan would hog a CPU."""
    guarded = [sys.executable, "-I", "-S", str(_GUARDIAN), *command]
    return subprocess.Popen(guarded, stdin=subprocess.PIPE, stdout=log, stderr=log)


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.stdin and not process.stdin.closed:
        process.communicate(b"\n", timeout=EmulatedBoard.patience)
