"""A board, as data. docs/boards.md explains each member."""

from dataclasses import dataclass

from micro_engine.targets import TARGETS, Core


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
    ram: Region
    uart: Uart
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
