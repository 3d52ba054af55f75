"""A board, as data. docs/boards.md explains each member."""

from dataclasses import dataclass

from micro_engine.targets import TARGETS, Core

PROBES = "cmsis-dap", "j-link", "st-link"
BOOTLOADERS = {"arduino-nano33ble": 0x1_0000}  # and the address at which each writes firmware


@dataclass(frozen=True)
class Region:
    start: int
    bytes: int

    @property
    def end(self) -> int:
        return self.start + self.bytes


@dataclass(frozen=True)
class Uart:
    name: str
    tx: str
    rx: str
    baud: int


@dataclass(frozen=True)
class Board:
    """A string that the board file omits is empty here."""

    name: str
    summary: str
    target: str
    chip: str
    chip_source: bytes  # the user's own C, for a chip that has no start-up code here
    clock_hz: int
    flash: Region
    has_quad_flash: bool
    ram: Region
    uart: Uart
    probe: str  # the kind of debug probe that is built in
    bootloader: str
    pyocd_target: str
    drive_format: str
    drive_label: str
    qemu_machine: str
    qemu_serial: int

    @property
    def core(self) -> Core:
        core = TARGETS[self.target].core
        assert core is not None
        return core
