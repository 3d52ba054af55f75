"""A board on a serial port."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager

from micro_engine.boards.extra import flash_extra
from micro_engine.errors import Error

# While its USB drive is enabled, the J-Link on many kits corrupts USB packets of over 64 bytes.
_PIECE_BYTES = 63

_BUSY = "another program has it open; close any terminal on it"
_ADVICE = {
    errno.EBUSY: _BUSY,
    errno.EAGAIN: _BUSY,
    errno.EACCES: "you may not use it; on Linux, join the group that owns it, often dialout",
    errno.ENOENT: "there is no such port; `python -m serial.tools.list_ports` lists them",
}
# On Windows pyserial gives no errno, but quotes the exception. There, a busy port denies access.
_QUOTED = {"FileNotFoundError(": errno.ENOENT, "PermissionError(": errno.EBUSY}


class SerialPort:
    patience = 3.0

    def __init__(self, port: str, baud: int) -> None:
        with flash_extra():
            import serial

        self.baud = baud
        try:
            self._port = serial.Serial(
                port, baud, timeout=0.05, write_timeout=self.patience, exclusive=True
            )
        except (OSError, ValueError) as error:
            unknown = f"is it a serial port, and is no other program using it? {error}"
            quoted = (number for name, number in _QUOTED.items() if name in str(error))
            advice = _ADVICE.get(next(quoted, getattr(error, "errno", 0)), unknown)
            raise Error(f"cannot open the port: {advice}") from error

    def send(self, data: bytes) -> None:
        """Waits until each piece has crossed the line, so that no driver joins it to the next."""
        with _while_plugged_in():
            for at in range(0, len(data), _PIECE_BYTES):
                if at:
                    time.sleep(10 * _PIECE_BYTES / self.baud)
                self._port.write(data[at : at + _PIECE_BYTES])

    def receive(self) -> bytes:
        with _while_plugged_in():
            return self._port.read(self._port.in_waiting or 1)

    def close(self) -> None:
        self._port.close()


@contextmanager
def _while_plugged_in() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"the port has failed ({error}); check the cable, and that no other program uses it"
        ) from error
