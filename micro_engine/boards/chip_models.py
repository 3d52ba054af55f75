"""What `profile --chip` knows of each chip: its core, its clock, and how slow its flash is.

Each figure comes from one of the chip's `sources`, or is listed among its `assumptions`. None was
measured here on a board.
"""

import math
from dataclasses import dataclass, replace

from micro_engine.boards.board import Board
from micro_engine.errors import require

_MHZ = 1_000_000


@dataclass(frozen=True)
class Cache:
    """A cache before the flash. A full set drops its least recently used line."""

    bytes: int
    ways: int  # bytes / line_bytes where it is fully associative
    line_bytes: int  # a line wider than the flash's word is filled a word at a time, on demand


@dataclass(frozen=True)
class ChipModel:
    name: str
    summary: str
    family: str  # the `chip` of a board file
    target: str
    clock_hz: float
    most_hz: int  # the fastest clock that its maker allows
    word_bytes: int  # what one read of the flash yields
    code_cache: Cache
    sources: tuple[str, ...]
    assumptions: tuple[str, ...]
    data_cache: Cache | None = None  # None: every load from flash waits, unless `shares_cache`
    shares_cache: bool = False  # data goes through the code cache
    prefetch: bool = False  # the next word of code is read while this one runs
    hertz_per_wait: int = 0  # flash that takes a fixed time adds a wait state at each multiple
    fixed_waits: int = 0  # the wait states of flash that takes a fixed number of cycles
    code_miss_cycles: int = 0  # what a miss in the code cache adds to the wait states

    @property
    def wait_states(self) -> int:
        """The fewest cycles that a read of the flash must wait at `clock_hz`."""
        if not self.hertz_per_wait:
            return self.fixed_waits
        return math.ceil(self.clock_hz / self.hertz_per_wait) - 1

    def at(self, hertz: float) -> "ChipModel":
        return replace(self, clock_hz=hertz)


STM32L4R5 = ChipModel(
    "stm32l4r5",
    "ST STM32L4R5",
    family="stm32l4plus",
    target="cortex-m4",
    clock_hz=120 * _MHZ,
    most_hz=120 * _MHZ,
    hertz_per_wait=20 * _MHZ,
    word_bytes=8,
    prefetch=True,
    code_cache=Cache(1024, ways=32, line_bytes=32),
    data_cache=Cache(256, ways=8, line_bytes=32),
    sources=(
        "STM32CubeL4, stm32l4xx_ll_utils.c: a wait state for each 20 MHz, in voltage range 1",
        "STM32CubeL4, stm32l4xx_hal_flash.c: prefetch, 32 lines of 4 x 64 bits for code, and 8 "
        "for data",
        "RM0440, section 3.3.4, on the STM32G4's accelerator of the same sizes: 64-bit reads with "
        "two banks, and that the least recently used line is replaced",
    ),
    assumptions=(
        "The flash is in dual-bank mode, and prefetch and both caches are on.",
        "A miss reads only the 64-bit word that was asked for, and a line is dropped whole.",
    ),
)

STM32F407 = ChipModel(
    "stm32f407",
    "ST STM32F405 and F407",
    family="stm32f4",
    target="cortex-m4",
    clock_hz=168 * _MHZ,
    most_hz=168 * _MHZ,
    hertz_per_wait=30 * _MHZ,
    word_bytes=16,
    prefetch=True,
    code_cache=Cache(1024, ways=64, line_bytes=16),
    data_cache=Cache(128, ways=8, line_bytes=16),
    sources=(
        "RM0090, chapter 3: 128-bit reads, prefetch, 64 lines for code and 8 for data, and that "
        "the least recently used line is replaced",
        "STM32CubeF4, the table of latencies in its RCC driver: a wait state for each 30 MHz",
    ),
    assumptions=("The supply is 2.7 to 3.6 V, and prefetch and both caches are on.",),
)

NRF52840 = ChipModel(
    "nrf52840",
    "Nordic nRF52840",
    family="nrf52840",
    target="cortex-m4",
    clock_hz=64 * _MHZ,
    most_hz=64 * _MHZ,
    fixed_waits=2,
    code_miss_cycles=1,
    word_bytes=8,
    code_cache=Cache(2048, ways=1, line_bytes=8),
    sources=(
        "nRF52832 Product Specification, sections 7.2.1 and 11.6: 64 MHz, a cache for code alone, "
        "and at most 2 wait states past it and 3 on a miss",
    ),
    assumptions=(
        "The nRF52840's flash is as fast as the nRF52832's, and its cache is on.",
        "The cache holds 2 KiB and is direct-mapped, with 8-byte lines and no prefetch. The "
        "source gives none of these.",
        "Every load from flash waits the full 2 cycles.",
    ),
)

_XIP_CACHE = "RP2040 Datasheet, section 2.6.3: one cache of 16 KiB, with two ways and 8-byte lines"
_XIP_ASSUMPTIONS = (
    "A miss reads only the 32-bit word that was asked for, and the older of two lines is dropped.",
    "A miss takes 10 cycles beside the transfer, which fits the 400 ns a load that oberon-rtk.org "
    "reports.",
    "The other core and DMA leave the flash alone.",
)

RP2040 = ChipModel(
    "rp2040",
    "Raspberry Pi RP2040, with quad reads, as on a Pico",
    family="rp2040",
    target="cortex-m0plus",
    clock_hz=125 * _MHZ,
    most_hz=133 * _MHZ,
    fixed_waits=2 * (8 + 4 + 8) + 10,
    word_bytes=4,
    code_cache=Cache(16 * 1024, ways=2, line_bytes=8),
    shares_cache=True,
    sources=(
        _XIP_CACHE,
        "This project's rp2040_boot.S, like the Pico SDK's boot2_w25q080.S: a read takes 8 clocks "
        "for address and mode, 4 idle and 8 for 32 bits, at half the core's clock",
    ),
    assumptions=_XIP_ASSUMPTIONS,
)

RP2040_SPI = replace(
    RP2040,
    name="rp2040-spi",
    summary="Raspberry Pi RP2040, with one-line reads",
    fixed_waits=4 * (8 + 24 + 32) + 10,
    sources=(
        _XIP_CACHE,
        "This project's rp2040_boot.S without `flash.quad`: a read takes 8 clocks for the command, "
        "24 for the address and 32 for the data, at a quarter of the core's clock",
    ),
)

CHIP_MODELS = {chip.name: chip for chip in (STM32L4R5, STM32F407, NRF52840, RP2040, RP2040_SPI)}


def find_chip_model(name: str) -> ChipModel:
    known = ", ".join(CHIP_MODELS)
    require(name.lower() in CHIP_MODELS, f"there is no chip {name!r}; choose one of {known}")
    return CHIP_MODELS[name.lower()]


def board_models(board: Board) -> list[ChipModel]:
    """The models that fit a board's chip. The first is that of the firmware that `flash` builds."""
    if board.chip == "rp2040" and not board.has_quad_flash:
        return [RP2040_SPI, RP2040]
    return [chip for chip in CHIP_MODELS.values() if chip.family == board.chip]
