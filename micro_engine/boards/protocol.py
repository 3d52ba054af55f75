"""The host's end of the serial protocol. The firmware's end is rendered from these constants."""

import re
import secrets
import struct
import time
import zlib
from enum import IntEnum
from typing import NamedTuple, Protocol

from micro_engine.errors import Error, require

VERSION = 2
DATA_BYTES = 256  # the most in one frame
ARGUMENTS = 7
NAME_BYTES = 32
FINGERPRINT_BYTES = 16

# A call names its function by its index here, so any change to this list needs a new VERSION.
FUNCTIONS = (
    "me_runner_engine_bytes",
    "me_runner_init",
    "me_runner_position",
    "me_register_input_data",
    "me_get_input_buffer",
    "me_run",
    "me_step",
    "me_reset_state",
    "me_get_output_data",
    "me_get_op_output_data",
    "me_get_input_info",
    "me_get_output_info",
    "me_quantize",
    "me_dequantize",
    "me_status_string",
    "memset",
    "me_runner_steps",
)

_RESEND_SECONDS = 0.4  # of silence, beyond the time that frames take on the line
_LONGEST_CALL_SECONDS = 600
_LONGEST_FRAME = 2 * (DATA_BYTES + 24)


class Mark(IntEnum):
    """Inside a frame, each of these is sent as ESCAPE and then itself xor 0x20."""

    BEAT = 0x7C  # a heartbeat, sent eight times a second during a call
    ESCAPE = 0x7D
    FLAG = 0x7E  # on both sides of a frame


class Request(IntEnum):
    HELLO = 1
    READ = 2
    WRITE = 3
    CALL = 4


class Reply(IntEnum):
    DONE = 0x80
    FORGOTTEN = 0x81  # the firmware does not know this session
    FAULT = 0x82


class Identity(NamedTuple):
    name: str
    fingerprint: bytes
    core_hz: int
    free_start: int  # of the RAM that the firmware leaves to the host
    free_end: int


class Line(Protocol):
    """A byte stream to and from a board's UART. Failures raise `Error`."""

    baud: int
    patience: float  # the timeout: seconds with no reply or heartbeat before giving up

    def send(self, data: bytes) -> None: ...

    def receive(self) -> bytes:
        """The bytes received so far. If there are none, it waits briefly for some."""

    def close(self) -> None: ...


def frame(body: bytes) -> bytes:
    checked = body + struct.pack("<I", zlib.crc32(body))
    escaped = re.sub(rb"[\x7c-\x7e]", lambda mark: bytes([Mark.ESCAPE, mark[0][0] ^ 0x20]), checked)
    return bytes([Mark.FLAG, *escaped, Mark.FLAG])


def unframe(between_flags: bytes) -> bytes:
    """The body, or nothing if the frame is damaged."""
    checked = re.sub(rb"(?s)\x7d(.)", lambda pair: bytes([pair[1][0] ^ 0x20]), between_flags)
    body = checked[:-4]
    return body if checked[-4:] == struct.pack("<I", zlib.crc32(body)) else b""


class Link:
    """One session. A request is sent again until it is answered, and takes effect once."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._session, self._number = secrets.randbelow(2**32 - 1) + 1, 0
        self._pending, self._last_byte = b"", b""

    def hello(self) -> Identity:
        reply = self._ask(Request.HELLO, 0)
        require(
            reply[:4] == struct.pack("<I", VERSION),
            "the board's firmware is from another version of micro-engine; flash it again",
        )
        name, *rest = struct.unpack(f"<4x{NAME_BYTES}s{FINGERPRINT_BYTES}s3I", reply)
        return Identity(name.rstrip(b"\0").decode(errors="replace"), *rest)

    def read(self, address: int, size: int) -> bytes:
        return b"".join(
            self._ask(Request.READ, address + at, struct.pack("<I", min(size - at, DATA_BYTES)))
            for at in range(0, size, DATA_BYTES)
        )

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), DATA_BYTES):
            self._ask(Request.WRITE, address + at, data[at : at + DATA_BYTES])

    def call(self, function: str, *arguments: int) -> tuple[int, int]:
        """The result, and the cycles that the call took."""
        words = struct.pack(f"<{len(arguments)}I", *arguments)
        result, cycles = struct.unpack(
            "<2I", self._ask(Request.CALL, FUNCTIONS.index(function), words)
        )
        return result, cycles

    def _ask(self, kind: Request, subject: int, data: bytes = b"") -> bytes:
        self._number += 1
        tag = struct.pack("<2I", self._session, self._number)
        request = frame(struct.pack("<I8sI", kind, tag, subject) + data)
        on_the_line = 2 * 10 * _LONGEST_FRAME / self._line.baud
        patience = self._line.patience + 4 * on_the_line
        began = alive = resend = time.monotonic()
        heard = busy = False
        while (now := time.monotonic()) < alive + patience:
            require(
                now < began + _LONGEST_CALL_SECONDS,
                f"the board is still running after {_LONGEST_CALL_SECONDS} s; reset it",
            )
            if now >= resend:
                self._line.send(request)
                resend = now + _RESEND_SECONDS + on_the_line
            arrived = self._line.receive()
            heard |= bool(arrived)
            if self._has_beat(arrived):
                busy = True
                if kind == Request.CALL:
                    alive = time.monotonic()
                    resend = alive + _RESEND_SECONDS
            for body in self._bodies(arrived):
                if body[4:12] == tag and body[0] >= Reply.DONE:
                    return _payload(body)
        raise Error(self._complaint(kind, heard, busy))

    def _has_beat(self, arrived: bytes) -> bool:
        """A heartbeat counts only after a frame or another heartbeat, so noise rarely fakes one."""
        recent = self._last_byte + arrived
        self._last_byte = recent[-1:]
        return bool(re.search(rb"[\x7c\x7e]\x7c", recent))

    def _bodies(self, arrived: bytes) -> list[bytes]:
        *whole, rest = (self._pending + arrived).split(bytes([Mark.FLAG]))
        self._pending = rest[-_LONGEST_FRAME:]
        return [unframe(each) for each in whole]

    def _complaint(self, kind: Request, heard: bool, busy: bool) -> str:
        if kind != Request.HELLO:
            return "the board has stopped answering; check its cable and its power"
        if busy:
            return "the board is busy with an earlier run; wait, or reset it"
        if heard:
            return (
                "what comes from the board is no answer; check that `micro-engine flash` wrote "
                f"its firmware, that it runs at {self._line.baud} baud, and the wiring"
            )
        return (
            "the board is silent; check that this is its port, that TX, RX and ground are "
            "connected, and that `micro-engine flash` wrote its firmware, then reset it"
        )


def _payload(body: bytes) -> bytes:
    if body[0] == Reply.FAULT:
        place = int.from_bytes(body[12:], "little")
        where = f"at {place:#x}" if place else "with its stack overflowed"
        raise Error(f"the firmware faulted {where}; check the memory in the board's file")
    require(
        body[0] == Reply.DONE,
        "the board was reset, and has lost its inputs and state; check its power, and run again",
    )
    return body[12:]
