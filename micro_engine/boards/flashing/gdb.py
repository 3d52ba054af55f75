"""Flashing through a GDB server, in GDB's remote serial protocol."""

import re
import socket
import time
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

from micro_engine.boards.firmware import Firmware
from micro_engine.boards.flashing.verifying import WRITING_SHARE, verify
from micro_engine.errors import Error, about, require

_REPLY_SECONDS = 5.0
_FLASH_SECONDS = 120.0  # servers erase and program while one request waits
_TRIES = 3
_MOST_BYTES = 1 << 20  # of a reply


def parse_address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[?([\w.:-]*)\]?:)?([0-9]{1,5})", text, re.ASCII)
    require(found and 0 < int(found[2]) < 65536, f"--gdb {text!r} must look like localhost:3333")
    assert found is not None
    return found[1] or "localhost", int(found[2])


def write(firmware: Firmware, address: tuple[str, int], report: Callable[[float], None]) -> None:
    with about(f"the GDB server at {address[0]}:{address[1]}"):
        try:
            with socket.create_connection(address, _REPLY_SECONDS) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                _load(_Server(connection), firmware, report)
        except OSError as error:
            raise Error(
                f"{error.strerror or error}; check that it is running, that this is its GDB port, "
                "and that no debugger is attached to it"
            ) from error
        except (ValueError, KeyError, ElementTree.ParseError) as error:
            raise Error(f"its answer makes no sense: {error}") from error


def _load(server: "_Server", firmware: Firmware, report: Callable[[float], None]) -> None:
    features = server.ask(b"qSupported")
    size = re.search(rb"PacketSize=([0-9a-fA-F]+)", features)
    # A data byte takes at most two characters of a packet, in hexadecimal or escaped.
    piece_bytes = max((min(int(size[1], 16) if size else 256, 8192) - 32) // 32 * 16, 16)
    server.ask(b"?")
    is_qemu = server.ask(b"qqemu.sstepbits").startswith(b"ENABLE")
    if not is_qemu:
        server.monitor("reset halt")

    start, image = firmware.board.flash.start, firmware.image
    has_map = b"qXfer:memory-map:read+" in features
    blocks = list(_blocks(server.memory_map(), start, start + len(image))) if has_map else []
    for block in blocks:
        server.order(b"vFlashErase:%x,%x" % block, "erase the flash")
    for at in range(0, len(image), piece_bytes):
        piece = image[at : at + piece_bytes]
        if blocks:
            server.order(b"vFlashWrite:%x:%s" % (start + at, _escape(piece)), "write the flash")
        else:  # the memory is RAM, or the server tells flash from RAM by itself
            packet = b"M%x,%x:%s" % (start + at, len(piece), piece.hex().encode())
            server.order(packet, f"write to {start + at:#x}")
        report(WRITING_SHARE * (at + len(piece)) / len(image))
    if blocks:
        server.order(b"vFlashDone", "program the flash")

    verify(firmware, server.read, piece_bytes, report)
    server.monitor("system_reset" if is_qemu else "reset")
    server.ask(b"D")


def _blocks(memory_map: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and length of the whole erase blocks that hold these addresses, in each region."""
    for region in ElementTree.fromstring(memory_map).iterfind("memory[@type='flash']"):
        base, length = (int(region.attrib[key], 0) for key in ("start", "length"))
        first, last = max(start - base, 0), min(end - base, length)
        if first < last:
            block = int(region.findtext("property[@name='blocksize']", ""), 0)
            require(
                block > 0 and first % block == 0,
                f"the firmware starts at {start:#x}, inside an erase block, "
                "and erasing that would destroy what lies before it",
            )
            yield base + first, -(-last // block) * block - first


def _escape(data: bytes) -> bytes:
    return re.sub(rb"[#$}*]", lambda found: bytes([0x7D, found[0][0] ^ 0x20]), data)


def _expand(reply: bytes) -> bytes:
    """Undoes run-length coding, and then escapes."""
    while found := re.search(rb"(?s)(.)\*(.)", reply):
        reply = reply[: found.start()] + found[1] * (found[2][0] - 28) + reply[found.end() :]
    return re.sub(rb"(?s)}(.)", lambda found: bytes([found[1][0] ^ 0x20]), reply)


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._pending = connection, b""
        connection.sendall(b"+")

    def ask(self, packet: bytes, seconds: float | None = None) -> bytes:
        """The reply, without any console output that comes before it."""
        deadline = time.monotonic() + (seconds or _REPLY_SECONDS)
        for _ in range(_TRIES):
            self._connection.sendall(b"$%s#%02x" % (packet, sum(packet) % 256))
            # A server may announce unasked that the target has stopped.
            while (mark := self._take(rb"[+-]|\$[^#]*#..", deadline)[0]) not in (b"+", b"-"):
                self._connection.sendall(b"+")
            if mark == b"+":
                break
        else:
            raise Error("it keeps rejecting a packet")
        while True:
            found = self._take(rb"\$([^#]*)#(..)", deadline)
            is_sound = sum(found[1]) % 256 == int(found[2], 16)
            self._connection.sendall(b"+" if is_sound else b"-")
            if is_sound and not re.fullmatch(rb"O[0-9a-fA-F]*", reply := _expand(found[1])):
                return reply

    def order(self, packet: bytes, purpose: str) -> None:
        reply = self.ask(packet, _FLASH_SECONDS)
        require(
            reply == b"OK",
            f"it could not {purpose} ({reply.decode(errors='replace') or 'not supported'}); "
            "check that it is set up for this chip, and that the chip is not protected",
        )

    def monitor(self, command: str) -> None:
        """Sends a `monitor` command. Servers differ in which they know, so a refusal is ignored."""
        self.ask(b"qRcmd," + command.encode().hex().encode(), 4 * _REPLY_SECONDS)

    def read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size:
            reply = self.ask(b"m%x,%x" % (address + len(data), size - len(data)), _FLASH_SECONDS)
            require(reply and len(reply) % 2 == 0, f"it could not read {address:#x} back")
            data += bytes.fromhex(reply.decode())
        return data

    def memory_map(self) -> bytes:
        text, reply = b"", b"m"
        while reply.startswith(b"m"):
            reply = self.ask(b"qXfer:memory-map:read::%x,200" % len(text))
            text += reply[1:]
            is_part = reply[:1] == b"l" or (reply[:1] == b"m" and reply[1:])
            require(is_part and len(text) < _MOST_BYTES, "it could not give its memory map")
        return text

    def _take(self, pattern: bytes, deadline: float) -> re.Match[bytes]:
        """The next match in what the server sends. A packet is looked at only once it is whole."""
        while not (found := re.match(rb"(?s)[^$]*?(?=%s)" % pattern, self._pending)):
            left = deadline - time.monotonic()
            if left <= 0 or len(self._pending) > _MOST_BYTES:
                raise TimeoutError("timed out")
            self._connection.settimeout(left)
            if not (arrived := self._connection.recv(65536)):
                raise ConnectionError("it closed the connection")
            self._pending += arrived
        match = re.compile(pattern, re.DOTALL).match(self._pending, found.end())
        assert match is not None
        self._pending = self._pending[match.end() :]
        return match
