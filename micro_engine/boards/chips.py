"""The chips that have start-up code, and the register values computed from a board file."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from micro_engine.boards.board import Board
from micro_engine.boards.chip_models import STM32F407, STM32L4R5
from micro_engine.errors import Error, require
from micro_engine.targets import TARGETS

Settings = dict[str, object]  # for the chip's template

_MHZ = 1_000_000
_BAUD_TOLERANCE = 0.015


@dataclass(frozen=True)
class Chip:
    template: str  # empty if the user supplies the chip's C file
    targets: tuple[str, ...]
    settings: Callable[[Board], Settings]
    boots_at: int | None = None  # where flash must start, if the chip can boot from nowhere else
    timer_exception: int = 15  # SysTick, on Arm
    has_vtor: bool = True
    must_power_ram: bool = False  # before the first write to it
    uf2_family: int = 0


class _Uart(NamedTuple):
    address: int
    tx: Sequence[str] = ()  # the pins that it can use; none where they are fixed
    rx: Sequence[str] = ()
    enable: tuple[int, int] = (0, 0)  # its clock-enable or reset register's offset, and its bit
    function: int = 0  # its alternate-function number in the pin multiplexer
    bus_divider: int = 1


def _choose(key: str, value: object, choices: Sequence[object]) -> None:
    shown = choices if len(choices) <= 12 else [*choices[:3], "...", choices[-1]]
    require(
        value in choices,
        f"{key} is {repr(value) if value else 'missing'}, and on this chip must be "
        f"{'one of ' * (len(choices) > 1)}{', '.join(map(str, shown))}",
    )


def _find_uart(board: Board, uarts: Mapping[str, _Uart]) -> _Uart:
    _choose("uart.name", board.uart.name, list(uarts))
    uart = uarts[board.uart.name]
    if not uart.tx:
        require(not board.uart.tx + board.uart.rx, "this chip has no pins to choose for its UART")
        return uart
    _choose("uart.tx", board.uart.tx, uart.tx)
    _choose("uart.rx", board.uart.rx, uart.rx)
    require(board.uart.tx != board.uart.rx, "uart.tx and uart.rx are the same pin")
    return uart


def _divisor(board: Board, hertz: float, least: int, most: int) -> int:
    """The UART divisor that turns a clock of `hertz` into the board's baud rate."""
    divisor = round(hertz / board.uart.baud)
    require(
        least <= divisor <= most and abs(hertz / divisor / board.uart.baud - 1) <= _BAUD_TOLERANCE,
        f"the UART cannot make {board.uart.baud:,} baud at this clock_hz",
    )
    return divisor


def _pll(
    board: Board, step_mhz: int, multipliers: range, dividers: Sequence[int], most_mhz: int
) -> tuple[int, int]:
    """The multiplier of `step_mhz` and the divider that give the board's clock."""
    clocks = {
        step_mhz * _MHZ * multiplier // divider: (multiplier, divider)
        for divider in dividers
        for multiplier in multipliers
        if step_mhz * multiplier % divider == 0 and step_mhz * multiplier <= most_mhz * divider
    }
    if board.clock_hz not in clocks:
        closest = min(clocks, key=lambda hertz: abs(hertz - board.clock_hz))
        raise Error(f"this chip cannot run at {board.clock_hz:,} Hz; the nearest is {closest:,}")
    return clocks[board.clock_hz]


_NRF_BAUD_RATES = {
    9600: 0x0027_5000,
    19_200: 0x004E_A000,
    38_400: 0x009D_5000,
    57_600: 0x00EB_F000,
    115_200: 0x01D7_E000,
    230_400: 0x03AF_B000,
    460_800: 0x075F_7000,
    1_000_000: 0x1000_0000,
}


def _nrf(clock_hz: int, pin_count: int) -> Callable[[Board], Settings]:
    pins = [f"P{pin // 32}.{pin % 32:02}" for pin in range(pin_count)]

    def settings(board: Board) -> Settings:
        _choose("clock_hz", board.clock_hz, [clock_hz])
        _choose("uart.baud", board.uart.baud, list(_NRF_BAUD_RATES))
        _find_uart(board, {"UART0": _Uart(0x4000_2000, pins, pins)})
        tx, rx = pins.index(board.uart.tx), pins.index(board.uart.rx)
        return {"tx": tx, "rx": rx, "baud_rate": _NRF_BAUD_RATES[board.uart.baud]}

    return settings


_USART1_PINS = ("PA9", "PB6"), ("PA10", "PB7")
_USART2_PINS = ("PA2", "PD5"), ("PA3", "PD6")
_USART3_PINS = ("PB10", "PC10", "PD8"), ("PB11", "PC11", "PD9")


def _stm32(board: Board, uart: _Uart, pll: tuple[int, int], wait_states: int) -> Settings:
    tx, rx = ((ord(pin[1]) - ord("A"), int(pin[2:])) for pin in (board.uart.tx, board.uart.rx))
    return {
        "uart": uart,
        "tx": tx,
        "rx": rx,
        "multiplier": pll[0],
        "divider": pll[1],
        "wait_states": wait_states,
    }


def _stm32f4(board: Board) -> Settings:
    uarts = {
        "USART1": _Uart(0x4001_1000, *_USART1_PINS, (0x44, 4), 7, bus_divider=2),
        "USART2": _Uart(0x4000_4400, *_USART2_PINS, (0x40, 17), 7, bus_divider=4),
        "USART3": _Uart(0x4000_4800, *_USART3_PINS, (0x40, 18), 7, bus_divider=4),
    }
    uart, pll = _find_uart(board, uarts), _pll(board, 2, range(96, 217), (8, 6, 4, 2), 168)
    _divisor(board, board.clock_hz / uart.bus_divider, 16, 0xFFFF)
    return _stm32(board, uart, pll, STM32F407.at(board.clock_hz).wait_states)


def _stm32l4plus(board: Board) -> Settings:
    uarts = {
        "USART1": _Uart(0x4001_3800, *_USART1_PINS, (0x60, 14), 7),
        "USART2": _Uart(0x4000_4400, *_USART2_PINS, (0x58, 17), 7),
        "USART3": _Uart(0x4000_4800, *_USART3_PINS, (0x58, 18), 7),
        "LPUART1": _Uart(0x4000_8000, ("PG7",), ("PG8",), (0x5C, 0), 8),
    }
    uart, pll = _find_uart(board, uarts), _pll(board, 4, range(24, 87), (8, 6, 4, 2), 120)
    # The low-power UART's divisor has eight bits of fraction.
    scale, least, most = (256, 0x300, 0xF_FFFF) if board.uart.name == "LPUART1" else (1, 16, 0xFFFF)
    without_pll = round(scale * 16 * _MHZ / board.uart.baud)
    divisors = without_pll, _divisor(board, scale * board.clock_hz, least, most)
    wait_states = STM32L4R5.at(board.clock_hz).wait_states
    return _stm32(board, uart, pll, wait_states) | {"divisors": divisors}


def _stm32h7(board: Board) -> Settings:
    uarts = {
        "USART1": _Uart(0x4001_1000, *_USART1_PINS, (0xF0, 4), 7),
        "USART2": _Uart(0x4000_4400, *_USART2_PINS, (0xE8, 17), 7),
        "USART3": _Uart(0x4000_4800, *_USART3_PINS, (0xE8, 18), 7),
    }
    uart, pll = _find_uart(board, uarts), _pll(board, 4, range(48, 210), (8, 6, 4, 2), 400)
    # The UARTs have a quarter of the core's clock. The flash has half, and waits for each 70 MHz.
    divisors = round(16 * _MHZ / board.uart.baud), _divisor(board, board.clock_hz / 4, 16, 0xFFFF)
    wait_states = math.ceil(board.clock_hz / 2 / (70 * _MHZ)) - 1
    return _stm32(board, uart, pll, wait_states) | {"divisors": divisors}


class _Rp2Blocks(NamedTuple):
    """Where the RP2040 and the RP2350 differ: each block's address, and its bit in RESETS."""

    resets: int
    clocks: int
    xosc: int
    pll_sys: int
    io_bank0: int
    pads_bank0: int
    uarts: tuple[int, int]
    pll_sys_reset: int
    io_bank0_reset: int
    pads_bank0_reset: int
    uart_resets: tuple[int, int]
    divider_fraction_bits: int


_RP2040 = _Rp2Blocks(
    resets=0x4000_C000,
    clocks=0x4000_8000,
    xosc=0x4002_4000,
    pll_sys=0x4002_8000,
    io_bank0=0x4001_4000,
    pads_bank0=0x4001_C000,
    uarts=(0x4003_4000, 0x4003_8000),
    pll_sys_reset=12,
    io_bank0_reset=5,
    pads_bank0_reset=8,
    uart_resets=(22, 23),
    divider_fraction_bits=8,
)
_RP2350 = _Rp2Blocks(
    resets=0x4002_0000,
    clocks=0x4001_0000,
    xosc=0x4004_8000,
    pll_sys=0x4005_0000,
    io_bank0=0x4002_8000,
    pads_bank0=0x4003_8000,
    uarts=(0x4007_0000, 0x4007_8000),
    pll_sys_reset=14,
    io_bank0_reset=6,
    pads_bank0_reset=9,
    uart_resets=(26, 27),
    divider_fraction_bits=16,
)
_RP2_UART0_PINS = ("GP0", "GP12", "GP16"), ("GP1", "GP13", "GP17")
_RP2_UART1_PINS = ("GP4", "GP8", "GP20"), ("GP5", "GP9", "GP21")


def _rp2(blocks: _Rp2Blocks, most_mhz: int) -> Callable[[Board], Settings]:
    uarts = {
        "UART0": _Uart(blocks.uarts[0], *_RP2_UART0_PINS, (0, blocks.uart_resets[0]), 2),
        "UART1": _Uart(blocks.uarts[1], *_RP2_UART1_PINS, (0, blocks.uart_resets[1]), 2),
    }
    pairs = {a * b: (a, b) for a in range(1, 8) for b in range(1, a + 1)}

    def settings(board: Board) -> Settings:
        multiplier, divider = _pll(board, 12, range(63, 134), sorted(pairs), most_mhz)
        return {
            "blocks": blocks,
            "uart": _find_uart(board, uarts),
            "tx": int(board.uart.tx.removeprefix("GP")),
            "rx": int(board.uart.rx.removeprefix("GP")),
            "multiplier": multiplier,
            "dividers": pairs[divider],
            "divisor": _divisor(board, 4 * board.clock_hz, 64, 0x3F_FFC0),  # in 64ths
        }

    return settings


def _mps(address: int) -> Callable[[Board], Settings]:
    def settings(board: Board) -> Settings:
        uart = _find_uart(board, {"UART0": _Uart(address)})
        return {"uart": uart, "divisor": _divisor(board, 25 * _MHZ, 16, 0xF_FFFF)}

    return settings


def _fe310(board: Board) -> Settings:
    uarts = {
        "UART0": _Uart(0x1001_3000, ("GPIO17",), ("GPIO16",)),
        "UART1": _Uart(0x1002_3000, ("GPIO18",), ("GPIO23",)),
    }
    multiplier, divider = _pll(board, 8, range(48, 97, 2), (8, 4, 2), 320)
    return {
        "uart": _find_uart(board, uarts),
        "tx": int(board.uart.tx.removeprefix("GPIO")),
        "rx": int(board.uart.rx.removeprefix("GPIO")),
        "multiplier": multiplier,
        "divider": divider,
        "divisor": _divisor(board, board.clock_hz, 16, 0x1_0000),
    }


def _users_own(board: Board) -> Settings:
    require(
        not board.uart.name + board.uart.tx + board.uart.rx,
        f"{board.chip} sets up the UART, so [uart] takes only baud",
    )
    return {}


_M0, _M4, _M33 = ("cortex-m0plus",), ("cortex-m4",), ("cortex-m33",)
_ARM = tuple(t.name for t in TARGETS.values() if t.core and t.core.architecture == "arm")

CHIPS = {
    "nrf51": Chip("nrf", _M0, _nrf(16 * _MHZ, 32), boots_at=0, timer_exception=24, has_vtor=False),
    "nrf52840": Chip("nrf", _M4, _nrf(64 * _MHZ, 48), uf2_family=0xADA5_2840),
    "stm32f4": Chip("stm32f4", _M4, _stm32f4),
    "stm32l4plus": Chip("stm32l4plus", _M4, _stm32l4plus),
    "stm32h7": Chip("stm32h7", ("cortex-m7",), _stm32h7, must_power_ram=True),
    "rp2040": Chip("rp2", _M0, _rp2(_RP2040, 133), boots_at=0x1000_0000, uf2_family=0xE48B_FF56),
    "rp2350": Chip("rp2", _M33, _rp2(_RP2350, 150), boots_at=0x1000_0000, uf2_family=0xE48B_FF59),
    "mps2": Chip("mps", ("cortex-m3", "cortex-m4", "cortex-m7"), _mps(0x4000_4000)),
    "mps3": Chip("mps", ("cortex-m55",), _mps(0x5930_3000)),
    "fe310": Chip("fe310", ("rv32imc",), _fe310),
}


def find_chip(board: Board) -> Chip:
    return CHIPS.get(board.chip) or Chip("", _ARM, _users_own)
