from dataclasses import replace

import pytest

import micro_engine as me
from micro_engine.boards import load_board, shipped_boards
from tests.support.commands import ROOT


def test_targets_and_the_manual_list_every_board(command):
    boards = command("targets").split("\n\n")[1].splitlines()[1:]
    assert [line.split()[0] for line in boards] == shipped_boards()
    assert len(boards) == 11
    manual = (ROOT / "docs/boards.md").read_text("utf-8")
    assert all(f"| `{name}` |" in manual for name in shipped_boards())


@pytest.mark.parametrize(("start", "newline"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_a_file_reads_the_same_as_windows_saves_it(board_file, start, newline):
    path = board_file("pico")
    path.write_bytes((start + path.read_text().replace("\n", newline)).encode())
    assert load_board(path) == replace(load_board("pico"), name="mine")


@pytest.mark.parametrize(
    ("board", "old", "new", "message"),
    [
        ("pico", "format = 1", "", "format is missing"),
        ("pico", "format = 1", "format = 2\nnew = 1", "its format is 2"),
        ("pico", "format = 1", "format = true", "its format is True"),
        ("pico", "format = 1", "format = 1 1", "not TOML.*line 2"),
        ("pico", "clock_hz", "clock_hertz", "no key 'clock_hertz'.*'clock_hz'"),
        ("pico", "baud", "baudrate", "no key 'uart.baudrate'"),
        ("pico", 'core = "cortex-m0plus"', "", "core is missing"),
        ("pico", "cortex-m0plus", "host", "core is 'host', and must be one of cortex-m0plus"),
        ("pico", "cortex-m0plus", "cortex-m4", "for rp2040 must be cortex-m0plus"),
        ("pico", 'chip = "rp2040"', 'chip = "rp2041"', "must be one of nrf51.*or a .c file"),
        ("pico", 'chip = "rp2040"', 'chip = "absent.c"', "absent.c: cannot read it"),
        ("pico", "kib = 264", 'kib = "264K"', "ram.kib is '264K', and must be a whole number"),
        ("pico", "kib = 264", "kib = 0", "ram.kib is 0"),
        ("pico", "0x2000_0000", "0xFFFF_0000", "ram ends beyond"),
        ("pico", "0x2000_0000", "0x2000_0004", "multiple of 256"),
        ("pico", "0x2000_0000", "0x1001_0000", "flash and ram overlap"),
        ("pico", "0x1000_0000", "0x1000_1000", "flash.start must be 0x10000000"),
        ("pico", "125_000_000", "200_000_000", "the nearest is 133,000,000"),
        ("pico", "GP0", "GP4", "uart.tx is 'GP4', and on this chip must be one of GP0, GP12"),
        ("pico", '"GP0"', '"GP0; evil()"', "must be the name of a pin"),
        ("pico", 'name = "UART0"', "", "uart.name is missing"),
        ("pico", 'drive_format = "uf2"', "", "drive_label needs"),
        ("pico", "quad = true", "quad = 1", "flash.quad is 1, and must be true or false"),
        ("pico2", "kib = 4096", "kib = 4096, quad = true", "only for the rp2040"),
        ("nano33ble", "0x0001_0000", "0", "must be 0x10000 with this boot loader"),
        ("nucleo-h743zi2", "400_000_000", "480_000_000", "the nearest is 400,000,000"),
        ("microbit", "P0.25", "P0.24", "the same pin"),
        ("microbit", "115_200", "100_000", "uart.baud is 100000"),
        ("microbit", '"hex"', '"uf2"', "no UF2 family"),
        ("microbit", '= "microbit"', '= "microbit,dumpdtb=file"', "qemu.machine is"),
        ("microbit", '= "microbit"', '= "-help"', "qemu.machine is"),
        ("mps2-an386", "115_200", "3_000_000", "cannot make 3,000,000 baud"),
        ("mps2-an386", "baud", 'tx = "P1"\nbaud', "no pins to choose"),
    ],
)
def test_a_wrong_file_is_refused(board_file, board, old, new, message):
    with pytest.raises(me.Error, match=f"mine.toml: .*{message}"):
        load_board(board_file(board, (old, new)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("format = 1".encode("utf-16"), "save it as UTF-8"),
        (b"#" * (1 << 21), "above the limit of 1 MiB"),
        (b"a = " + b"[" * 5000, "not TOML"),
    ],
    ids=["utf-16", "large", "deep"],
)
def test_other_bytes_are_refused(tmp_path, data, message):
    (tmp_path / "mine.toml").write_bytes(data)
    with pytest.raises(me.Error, match=message):
        load_board(tmp_path / "mine.toml")


def test_an_unknown_name_gets_the_list():
    with pytest.raises(me.Error, match="no board 'picco'.* microbit, "):
        load_board("picco")
