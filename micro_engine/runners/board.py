"""The library in a board's firmware, reached through its UART."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from micro_engine.boards import Board, build_firmware, compile_options
from micro_engine.boards.emulation import EmulatedBoard, qemu_command
from micro_engine.boards.firmware import check_target, fingerprint
from micro_engine.boards.protocol import DATA_BYTES, NAME_BYTES, Identity, Line, Link
from micro_engine.boards.serial_port import SerialPort
from micro_engine.compiler import Model
from micro_engine.errors import about, require


def check_connection(board: object, port: object, emulate: bool) -> None:
    require(board is not None or not (port or emulate), "a port or emulation needs a board")
    require(board is None or bool(port) != emulate, "a board needs either a port or emulation")


class BoardMachine:
    """A `Machine` on a board's serial port, or on QEMU's model of the board if there is no port."""

    pointer_bytes = 4

    def __init__(self, model: Model, board: Board, port: str | None) -> None:
        check_target(model.target, board)
        self._place = f"{board.name} on {port or 'QEMU'}"
        self._line: Line
        if port:
            with about(self._place):
                self._line = SerialPort(port, board.uart.baud)
        else:
            qemu_command(board)  # fails early, before the slow build, if QEMU cannot run it
            self._line = EmulatedBoard(build_firmware(model, board))
        self._link: Link | None = Link(self._line)
        with self._linked() as link:
            identity = link.hello()
            require(identity.fingerprint == fingerprint(model), _mismatch(identity, model, board))
        self._free, self._end = identity.free_start, identity.free_end
        self.core_hz = identity.core_hz
        self.cycles = 0  # of the last call

    def allocate(self, size: int) -> int:
        require(
            self._free + size <= self._end,
            f"{self._place}: {size:,} more bytes of RAM are needed, and {self._end - self._free:,} "
            "are left; an input takes none if it is given with fill_input_buffer",
        )
        address = self._free
        self._free += -(-size // 8) * 8
        return address

    def read(self, address: int, size: int) -> bytes:
        with self._linked() as link:
            return link.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        """Sends a run of one value, such as a fresh arena, as a memset, which saves seconds."""
        pieces = (data[at : at + DATA_BYTES] for at in range(0, len(data), DATA_BYTES))
        with self._linked() as link:
            for values, group in itertools.groupby(pieces, set):
                stretch = b"".join(group)
                if len(values) == 1:
                    link.call("memset", address, stretch[0], len(stretch))
                else:
                    link.write(address, stretch)
                address += len(stretch)

    def call(self, function: str, *arguments: int) -> int:
        with self._linked() as link:
            result, self.cycles = link.call(function, *arguments)
        return result

    def close(self) -> None:
        self._link = None
        self._line.close()

    @contextmanager
    def _linked(self) -> Iterator[Link]:
        """After any failure the board's memory is unknown, so nothing more is asked of it."""
        with about(self._place):
            require(self._link, "the connection was closed after an earlier failure")
            assert self._link is not None
            try:
                yield self._link
            except BaseException:
                self.close()
                raise


def _mismatch(identity: Identity, model: Model, board: Board) -> str:
    if identity.name != model.name[: NAME_BYTES - 1]:
        return f"it holds the model {identity.name!r}, not {model.name!r}; flash it first"
    options = ", ".join(f"{key}={value!r}" for key, value in compile_options(board, {}).items())
    return (
        f"it holds {identity.name!r} with other weights or options, or from another version of "
        f"micro-engine; flash it again. By default, `flash` compiles with {options}"
    )
