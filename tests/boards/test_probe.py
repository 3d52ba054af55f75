"""Flashing and unlocking with the real pyOCD and its flash algorithms, on simulated chips."""

import pytest

from micro_engine.boards.protocol import Link
from tests.boards.simulated import servers
from tests.boards.simulated.chips import BOOT_LOADER, Nrf51, Nrf52840, Stm32f4, Stm32h7, Stm32l4
from tests.boards.simulated.debug_port import Probe

NRFS = [("microbit", Nrf51), ("nrf52840-dk", Nrf52840)]

# pyOCD has the shipped F4 and L4+ only in packs, so these take a relative that is built in.
STM32S = [
    ("stm32f4-discovery", Stm32f4, ("stm32f407vgtx", "stm32f429xg")),
    ("nucleo-l4r5zi", Stm32l4, ("stm32l4r5zitx", "stm32l475xg")),
    ("nucleo-h743zi2", Stm32h7, ("stm32h743xx", "stm32h743xx")),
]


@pytest.mark.parametrize(("board", "kind"), [*NRFS, ("nano33ble", Nrf52840)])
def test_only_the_pages_in_use_are_written_and_the_firmware_starts(
    flash, desk, tmp_path, board, kind
):
    before = BOOT_LOADER if board == "nano33ble" else b""
    chip = kind(before) if before else kind()
    desk.probes = [Probe(chip)]
    assert "read it back" in flash("--probe a" if before else "", board)
    image = (tmp_path / f"firmware/accumulator-{board}.bin").read_bytes()
    pages = image + b"\xff" * (-len(image) % chip.page_bytes)
    assert chip.flash == (before + pages).ljust(chip.flash_bytes, b"\0")
    assert Link(chip).hello().name == "accumulator"


@pytest.mark.parametrize(("board", "kind"), NRFS)
def test_a_locked_nrf_is_erased_only_when_asked(flash, desk, board, kind):
    chip = kind(is_locked=True)
    desk.probes = [Probe(chip)]
    assert "the chip is locked; --unlock" in flash("", board, status=2)
    assert chip.is_locked and not any(chip.flash)
    flash("--unlock", board)
    assert Link(chip).hello().name == "accumulator" and chip.flash[-1] == 0xFF


@pytest.mark.parametrize(("board", "kind", "target"), STM32S)
def test_a_locked_stm32_is_opened_only_when_asked(flash, desk, board_file, board, kind, target):
    chip, board = kind(), board_file(board, target)
    desk.probes = [Probe(chip)]
    assert "the chip is locked; --unlock" in flash("", board, status=2)
    assert chip.programmed is None
    assert "switch the board off and on" in flash("--unlock", board, status=2)
    assert chip.programmed == chip.opened


@pytest.mark.parametrize(
    ("kind", "driver"), [(Stm32f4, "stm32f2x"), (Stm32l4, "stm32l4x"), (Stm32h7, "stm32h7x")]
)
def test_openocd_opens_the_simulated_stm32s_to_the_same_option_bytes(kind, driver):
    with servers.openocd(chip := kind(), driver, f"reset halt; {driver} unlock 0"):
        assert chip.programmed == chip.opened


def test_unlocking_is_refused_where_it_would_erase_a_boot_loader(flash, desk):
    chip = Nrf52840(BOOT_LOADER, is_locked=True)
    desk.probes = [Probe(chip)]
    assert "keeps a boot loader before 0x10000" in flash("--unlock", "nano33ble", status=2)
    assert chip.flash.startswith(BOOT_LOADER)


def test_unlocking_is_refused_where_it_would_do_nothing(flash, desk):
    desk.probes = [Probe(Nrf52840())]
    assert "pyOCD cannot unlock rp2040" in flash("--unlock", "pico", status=2)


def test_a_boot_loader_in_the_same_page_is_not_erased(flash, desk, board_file):
    desk.probes = [Probe(chip := Nrf52840())]
    said = flash("", board_file("nrf52840-dk", ("0x0000_0000", "0x1100")), status=2)
    assert "inside an erase block of 4,096 bytes" in said and not any(chip.flash)


def test_a_missing_probe_gets_the_advice_for_its_kind(flash):
    said = flash(status=2)
    assert "SEGGER's J-Link software" in said and "udev" not in said
    said = flash(board="nucleo-h743zi2", status=2)
    assert "ST's driver" in said and "SEGGER" not in said


def test_no_probe_is_guessed(flash, desk):
    first, second = Nrf52840(), Nrf52840()
    desk.probes = [Probe(first, "A1"), Probe(second, "A12")]
    assert "--probe ID:\n  A1  Simulated probe\n  A12" in flash(status=2)
    assert "--probe ID" in flash("--probe A", status=2)
    assert "no probe has 'B'" in flash("--probe B", status=2)
    flash("--probe A1")
    assert any(first.flash) and not any(second.flash)


def test_a_probes_failures_are_reported(flash, desk, board_file):
    desk.probes = [Probe(chip := Nrf52840())]
    chip.worn_address = 0x1234
    assert "read back from 0x1000 on differs" in flash(status=2)
    assert "that it is a nucleo-h743zi2" in flash(board="nucleo-h743zi2", status=2)
    unknown = board_file("nrf52840-dk", ('target = "nrf52840"', 'target = "abacus"'))
    assert "pyocd pack install abacus" in flash(board=unknown, status=2)
