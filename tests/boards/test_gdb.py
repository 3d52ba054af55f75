"""Flashing with a real GDB: through QEMU, and through OpenOCD and pyOCD on a simulated chip."""

import shutil
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import micro_engine as me
from micro_engine.boards import build_firmware, load_board
from micro_engine.boards.emulation import qemu_command
from micro_engine.boards.firmware import fingerprint
from micro_engine.boards.flashing import gdb
from micro_engine.boards.protocol import Link
from tests.boards.simulated import servers
from tests.boards.simulated.chips import BOOT_LOADER, Nrf52840
from tests.support.commands import need
from tests.support.samples import accumulator

# SEGGER's server cannot be run without a J-Link. This gives OpenOCD its two commands: a reset that
# always halts, and takes no word after it, and `go`.
LIKE_J_LINK = """
    rename reset real_reset; proc reset {} {real_reset halt}; proc go {} {resume}
    chip.cpu configure -event gdb-flash-erase-start {}
    chip.cpu configure -event gdb-flash-write-end {}"""
SERVERS = {
    "OpenOCD": servers.openocd,
    "pyOCD": servers.pyocd,
    "J-Link's commands": partial(servers.openocd, then=LIKE_J_LINK),
}


@pytest.fixture(autouse=True)
def with_gdb(monkeypatch):
    need("gdb-multiarch")
    monkeypatch.setenv("GDB", "gdb-multiarch")
    monkeypatch.setattr(gdb, "_CONNECT_SECONDS", 60)


@pytest.mark.parametrize("name", ["stm32f4-discovery", "microbit", "hifive1", "mps3-an547"])
def test_a_blank_board_is_flashed_and_then_answers(command, model_file, name, qemu):
    board = load_board(name)
    uart, its_end = socket.socketpair()
    with uart, its_end, socket.create_server(("127.0.0.1", 0)) as server:
        line = [
            *qemu_command(board),
            *f"-S -chardev socket,id=uart,fd={its_end.fileno()} -serial chardev:uart".split(),
            *("-chardev", f"socket,id=gdb,fd={server.fileno()},server=on,wait=off,nodelay=on"),
            *("-gdb", "chardev:gdb"),
        ]
        with subprocess.Popen(line, pass_fds=(its_end.fileno(), server.fileno())) as process:
            try:
                address = f"127.0.0.1:{server.getsockname()[1]}"
                assert "read it back" in command(
                    f"flash {model_file} --board {name} --gdb {address}"
                )

                def receive():
                    with suppress(TimeoutError):
                        return uart.recv(4096)
                    return b""

                uart.settimeout(0.05)
                wire = SimpleNamespace(
                    baud=115_200, patience=60, send=uart.sendall, receive=receive
                )
                identity = Link(wire).hello()
            finally:
                process.kill()
    assert identity.fingerprint == fingerprint(me.compile(accumulator(), target=board.target))


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_writes_only_the_pages_in_use_and_starts_the_firmware(flash, tmp_path, server):
    chip = Nrf52840(BOOT_LOADER)
    with SERVERS[server](chip) as port:
        assert "read it back" in flash(f"--gdb 127.0.0.1:{port}", "nano33ble")
    image = (tmp_path / "firmware/accumulator-nano33ble.bin").read_bytes()
    pages = image + b"\xff" * (-len(image) % 4096)
    assert chip.flash == (BOOT_LOADER + pages).ljust(1 << 20, b"\0")
    assert Link(chip).hello().name == "accumulator"


def test_a_boot_loader_in_the_same_page_is_not_erased(flash, board_file):
    chip, board = Nrf52840(), board_file("nrf52840-dk", ("0x0000_0000", "0x1100"))
    with servers.openocd(chip) as port:
        said = flash(f"--gdb 127.0.0.1:{port}", board, status=2)
    assert "inside an erase block of 4,096 bytes" in said and not any(chip.flash)


def test_what_is_read_back_is_compared(flash):
    chip = Nrf52840()
    chip.worn_address = 0x1234
    with servers.openocd(chip) as port:
        assert "read back from 0x1000 on differs" in flash(f"--gdb 127.0.0.1:{port}", status=2)


def test_progress_rises_to_the_end_and_a_path_is_no_command(tmp_path):
    odd = tmp_path / 'a "b"\nshell false'
    odd.mkdir()
    built = build_firmware(me.compile(accumulator()), load_board("nrf52840-dk"))
    built = replace(built, elf=Path(shutil.copy(built.elf, odd)))
    shares = []
    with servers.openocd(Nrf52840()) as port:
        gdb.write(built, ("127.0.0.1", port), shares.append)
    assert shares == sorted(shares) and shares[-1] == pytest.approx(1) and len(shares) > 2


def test_a_server_that_is_absent_or_speaks_otherwise_is_reported(firmware):
    def greet(connection):
        connection.sendall(b"Open On-Chip Debugger\r\n> ")
        connection.recv(100)

    with servers.serving(greet) as port, pytest.raises(me.Error, match="this is its GDB port"):
        gdb.write(firmware, ("127.0.0.1", port), print)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(me.Error, match="Connection refused; check that it is running"):
            gdb.write(firmware, deaf.getsockname(), print)


def test_a_missing_or_broken_gdb_is_reported(firmware, monkeypatch, tmp_path):
    def refusal():
        with socket.socket() as deaf, pytest.raises(me.Error) as raised:
            deaf.bind(("127.0.0.1", 0))
            gdb.write(firmware, deaf.getsockname(), print)
        return str(raised.value)

    broken = tmp_path / "arm-none-eabi-gdb"
    monkeypatch.setenv("GDB", str(broken))
    assert f"GDB names '{broken}', which was not found" in refusal()
    monkeypatch.delenv("GDB")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs a GDB; install arm-none-eabi-gdb or gdb-multiarch" in refusal()
    broken.write_text("#!/bin/sh\necho libncursesw.so.5 is missing >&2")
    broken.chmod(0o755)
    assert "libncursesw.so.5 is missing" in refusal() and "name another" in refusal()


def test_addresses():
    given = ["3333", ":2331", "bench.local:1", "[::1]:3333"]
    right = [("localhost", 3333), ("localhost", 2331), ("bench.local", 1), ("::1", 3333)]
    assert list(map(gdb.parse_address, given)) == right
    for wrong in ("localhost", "a:70000", "", "| openocd", "a\nshell b:1"):
        with pytest.raises(me.Error, match="must look like"):
            gdb.parse_address(wrong)
