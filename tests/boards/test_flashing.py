"""The command `flash`, with folders in place of USB drives and a script in place of bossac."""

import ctypes
import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import pytest

import micro_engine as me
from micro_engine.boards import load_board
from micro_engine.boards.flashing import drive


def test_a_drive_is_found_by_its_label_and_never_guessed(flash, desk, tmp_path):
    for name in ("HOLIDAY", "RPI-RP2", "RPI-RP21"):
        (tmp_path / name).mkdir()
    desk.drives = [tmp_path / "HOLIDAY"]
    assert "no drive named RPI-RP2" in flash(board="pico", status=2)
    desk.drives += [tmp_path / "RPI-RP2", tmp_path / "RPI-RP21"]
    assert "with --drive" in flash(board="pico", status=2)
    desk.drives.pop()
    assert "cannot be read back" in flash(board="pico")
    (written,) = tmp_path.glob("[HR]*/*")
    assert written == tmp_path / "RPI-RP2/firmware.uf2"
    assert written.read_bytes() == (tmp_path / "firmware/accumulator-pico.uf2").read_bytes()


def test_windows_is_asked_for_the_label_of_each_letter(desk, monkeypatch):
    def get_volume_information(root, label, *_):
        label.value = {"C:\\": "System", "E:\\": "RP2350"}.get(root, "")

    kernel32 = SimpleNamespace(GetVolumeInformationW=get_volume_information)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(drive, "sys", SimpleNamespace(platform="win32"))
    desk.drives = ["C:\\", "D:\\", "E:\\"]
    assert drive.find_drive(load_board("pico2")) == Path("E:\\")


def test_a_drive_gets_the_whole_file_at_once_and_may_then_vanish(firmware, tmp_path, monkeypatch):
    synced = []

    def vanish(descriptor):
        synced.append(os.fstat(descriptor).st_size)
        raise OSError(errno.EIO, "gone")

    monkeypatch.setattr(os, "fsync", vanish)
    drive.write(firmware, tmp_path)
    assert synced == [len(firmware.image)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_drive_is_reported(firmware, tmp_path):
    (tmp_path / "firmware.bin").symlink_to("/dev/full")
    with pytest.raises(me.Error, match="cannot write to the drive .*No space"):
        drive.write(firmware, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="the folder is that of Linux")
def test_the_nano_33_ble_is_written_by_the_bossac_of_arduino(flash, desk, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(platformdirs.user_cache_path()))  # zig's stays
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("BOSSAC", raising=False)
    desk.ports = [SimpleNamespace(device="sketch", vid=0x2341, pid=0x805A)]
    assert "reset button twice" in flash(board="nano33ble", status=2)
    desk.ports += [SimpleNamespace(device="loader", vid=0x2341, pid=0x005A)]
    assert "arduino-cli core install" in flash(board="nano33ble", status=2)

    bossac = tmp_path / ".arduino15/packages/arduino/tools/bossac/1.9.1-arduino2/bossac"
    bossac.parent.mkdir(parents=True)
    bossac.write_text('#!/bin/sh\necho "$@" > ~/arguments; cp firmware.bin ~/written')
    bossac.chmod(0o755)
    assert "boot loader's checksums" in flash(board="nano33ble")
    flags = "--usb-port=1 --erase --write --verify --reset firmware.bin\n"
    assert (tmp_path / "arguments").read_text() == f"--port=loader {flags}"
    image = (tmp_path / "firmware/accumulator-nano33ble.bin").read_bytes()
    assert (tmp_path / "written").read_bytes() == image

    bossac.write_text('#!/bin/sh\necho "No device found on $1" >&2; exit 1')
    assert "No device found on --port=COM7" in flash("--bootloader COM7", "nano33ble", status=2)


@pytest.mark.parametrize(
    ("board", "flags", "message"),
    [
        ("nrf52840-dk", "--drive absent", "cannot write to the drive absent"),
        ("nrf52840-dk", "--drive . --probe A1", "give only one of"),
        ("nrf52840-dk", "--build-only -o accumulator.json", "cannot write accumulator.json"),
        ("nano33ble", "--bootloader COM7 --unlock", "give only one of"),
        ("nrf52840-dk", "--bootloader COM7", "has no boot loader that"),
        ("mps2-an386", "", "no usual way to be flashed"),
        ("mps2-an386", "--drive .", "takes no firmware through a drive"),
        ("mps2-an386", "--probe A1", "has no pyOCD target"),
    ],
)
def test_a_way_that_cannot_work_is_refused(flash, board, flags, message):
    assert message in flash(flags, board, status=2)
