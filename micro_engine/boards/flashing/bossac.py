"""Flashing through the Arduino Nano 33 BLE's boot loader, with the bossac that Arduino installs."""

import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs

from micro_engine.boards.extra import flash_extra
from micro_engine.boards.firmware import Firmware
from micro_engine.boards.flashing.programs import find_program
from micro_engine.errors import Error, require

_USB_ID = 0x2341, 0x005A  # of the boot loader; a sketch has another
_START_IT = "press the board's reset button twice, so that its LED pulses"


def find_port() -> str:
    with flash_extra():
        from serial.tools import list_ports

    ports = [port.device for port in list_ports.comports() if (port.vid, port.pid) == _USB_ID]
    require(
        ports,
        f"no board is in its boot loader; {_START_IT}, or give its port with --bootloader",
    )
    require(len(ports) == 1, f"choose among {', '.join(ports)} with --bootloader")
    return ports[0]


def write(firmware: Firmware, port: str) -> None:
    """The boot loader adds its own size to every address, so no write can reach it."""
    options = f"--port={port}", "--usb-port=1", "--erase", "--write", "--verify", "--reset"
    command = [_find_bossac(), *options, "firmware.bin"]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "firmware.bin").write_bytes(firmware.image)
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace"
            )
    except OSError as error:
        raise Error(f"cannot start {command[0]}: {error.strerror}") from error
    said = (done.stderr.strip() or done.stdout.strip())[-500:]
    require(
        done.returncode == 0,
        f"{command[0]} failed: {said}\nIt must be Arduino's bossac, and {port} must be the boot "
        f"loader's port; {_START_IT}",
    )


def _find_bossac() -> str:
    """Other builds of bossac, such as a distribution's on the PATH, do not know the nRF52840."""
    if sys.platform == "win32":
        data = platformdirs.user_data_path("Arduino15", appauthor=False)
    else:
        data = Path.home() / ("Library/Arduino15" if sys.platform == "darwin" else ".arduino15")
    installed = sorted(data.glob("packages/arduino/tools/bossac/1.9*/bossac*"), reverse=True)
    return find_program(
        "BOSSAC",
        map(str, installed),
        "this needs Arduino's bossac; install `Arduino Mbed OS Nano Boards` in the Arduino IDE, "
        "or run `arduino-cli core install arduino:mbed_nano`",
    )
