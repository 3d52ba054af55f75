from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from pyocd.core.helpers import ConnectHelper
from serial.tools import list_ports

import micro_engine.boards
from micro_engine.boards import build_firmware, load_board
from micro_engine.boards.serial_port import SerialPort
from tests.cli.conftest import command  # noqa: F401 (a fixture)
from tests.support.commands import need
from tests.support.samples import accumulator

SHIPPED = Path(micro_engine.boards.__file__).parent / "shipped"


@pytest.fixture(autouse=True)
def desk(monkeypatch):
    """What is plugged in. No test here can reach a real probe, drive or boot loader."""
    desk = SimpleNamespace(probes=[], drives=[], ports=[])
    monkeypatch.setattr(ConnectHelper, "get_all_connected_probes", lambda blocking: desk.probes)
    monkeypatch.setattr(list_ports, "comports", lambda: desk.ports)
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda: [SimpleNamespace(mountpoint=d) for d in desk.drives]
    )
    return desk


@pytest.fixture
def flash(command, model_file):  # noqa: F811
    return lambda flags="", board="nrf52840-dk", status=0: command(
        f"flash {model_file} --board {board} {flags}", status
    )


@pytest.fixture
def qemu():
    need("qemu-system-arm", "qemu-system-riscv32")


@pytest.fixture
def patient(monkeypatch):
    """A busy host can stall an emulator for longer than a board may be silent."""
    monkeypatch.setattr(SerialPort, "patience", 60)


@pytest.fixture
def board_file(tmp_path):
    """Writes a shipped board's file with some text replaced."""

    def write(name, *replacements):
        text = (SHIPPED / f"{name}.toml").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "mine.toml").write_text(text, "utf-8")
        return tmp_path / "mine.toml"

    return write


@pytest.fixture(scope="session")
def summing():
    """Its state shows how often it has run: each run adds its input to 10 and 20."""
    return micro_engine.compile(accumulator(), target="cortex-m4")


@pytest.fixture(scope="session")
def firmware(summing):
    return build_firmware(summing, load_board("stm32f4-discovery"))


@pytest.fixture
def model_file(tmp_path):
    """The graph of `summing`, in the folder where `command` runs."""
    micro_engine.dump(accumulator(), tmp_path / "accumulator.json")
    return "accumulator.json"
