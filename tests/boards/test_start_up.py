"""What start-up writes to the registers that QEMU lacks or ignores: clocks, wait states and pins.

The registers here only remember, and say that all is ready. This is no model of a chip.
"""

import struct
from collections import defaultdict

import pytest
import unicorn
from unicorn import arm_const

import micro_engine as me
from micro_engine.boards import build_firmware, load_board
from micro_engine.toolchain import load_elf
from tests.support.libraries import dense_pair

MHZ = 1_000_000


def started(name, ready, left=()):
    """The registers once the firmware waits for a byte. `ready` gives what a read adds to each.

    `left` has the values that a reset or a boot loader leaves. The result's `writes` lists every
    write in order, with "RAM" as the address of those to memory.
    """
    board, registers, writes = load_board(name), defaultdict(int, left), []
    firmware = build_firmware(me.compile(dense_pair(), target=board.target), board)
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    cpu.ctl_set_cpu_model(getattr(arm_const, board.core.unicorn_model))
    for region in (board.flash, board.ram):
        cpu.mem_map(region.start, region.bytes)
    cpu.mem_write(board.flash.start, firmware.image)

    def read(_cpu, offset, _size, base):
        value = registers[base + offset]
        return value | ready.get(base + offset, lambda _: 0)(value)

    def write(_cpu, offset, _size, value, base):
        registers[base + offset] = value
        writes.append((base + offset, value))

    for base, size in (
        (0x1000_0000, 0x1000_0000),
        (0x4000_0000, 0x2000_0000),
        (0xE000_0000, 1 << 20),
    ):
        if board.flash.start != base:
            cpu.mmio_map(base, size, read, base, write, base)
    in_ram = board.ram.start, board.ram.end - 1
    cpu.hook_add(unicorn.UC_HOOK_MEM_WRITE, lambda *_: writes.append(("RAM", 0)), None, *in_ram)
    entry = struct.unpack_from("<I", firmware.image, 4)[0]
    waiting = load_elf(firmware.elf).symbols["me_chip_get"] & ~1
    cpu.emu_start(entry, waiting, count=100_000)
    assert cpu.reg_read(arm_const.UC_ARM_REG_PC) == waiting
    assert registers[0xE000_ED88] == 0xF << 20  # the FPU
    assert registers[0xE000_ED08] == board.flash.start  # VTOR
    assert registers[0xE000_E014] + 1 == min(board.clock_hz // 8, 1 << 24)

    def field(address, low=0, bits=32):
        return registers[address] >> low & (1 << bits) - 1

    field.writes = writes
    return field


def is_115200(baud):
    return baud == pytest.approx(115_200, rel=0.005)


def test_stm32f4_discovery():
    rcc, gpio, usart = 0x4002_3800, 0x4002_0000, 0x4000_4400
    ready = {rcc: lambda on: on << 1 & (1 << 25 | 2), rcc + 8: lambda chosen: (chosen & 3) << 2}
    field = started("stm32f4-discovery", ready)
    vco = 16 * MHZ / field(rcc + 4, 0, 6) * field(rcc + 4, 6, 9)
    assert vco / (2 * field(rcc + 4, 16, 2) + 2) == 168 * MHZ
    assert vco <= 432 * MHZ and vco / field(rcc + 4, 24, 4) <= 48 * MHZ
    assert (field(rcc + 8, 0, 2), field(rcc + 8, 10, 3), field(rcc + 8, 13, 3)) == (2, 5, 4)
    assert field(0x4002_3C00, 0, 3) == 5
    assert (field(rcc + 0x30), field(rcc + 0x40)) == (1, 1 << 17)
    assert (field(gpio, 4, 4), field(gpio + 0x20, 8, 8)) == (0b1010, 0x77)
    assert is_115200(42 * MHZ / field(usart + 8))


def test_nucleo_l4r5zi():
    rcc, gpio, lpuart = 0x4002_1000, 0x4800_1800, 0x4000_8000
    ready = {
        rcc: lambda on: on << 1 & 1 << 25 | on << 2 & 1 << 10,
        rcc + 8: lambda chosen: (chosen & 3) << 2,
    }
    field = started("nucleo-l4r5zi", ready)
    vco = 16 * MHZ / (field(rcc + 12, 4, 4) + 1) * field(rcc + 12, 8, 7)
    assert vco / (2 * field(rcc + 12, 25, 2) + 2) == 120 * MHZ and vco <= 344 * MHZ
    assert (field(rcc + 12, 0, 2), field(rcc + 12, 24, 1)) == (2, 1)
    assert (field(rcc + 8, 0, 2), field(rcc + 8, 4, 4), field(0x4002_2000, 0, 4)) == (3, 0, 5)
    assert (field(rcc + 0x4C), field(rcc + 0x58), field(rcc + 0x5C)) == (1 << 6, 1 << 28, 1)
    assert field(0x4000_7004, 9, 1) == 1
    assert (field(gpio, 14, 4), field(gpio + 0x20, 28, 4), field(gpio + 0x24)) == (0b1010, 8, 8)
    assert is_115200(256 * 120 * MHZ / field(lpuart + 12))


def test_nrf52840_dk():
    field = started("nrf52840-dk", {0x4000_0100: lambda _: 1, 0x1000_1208: lambda _: 0x5A})
    assert (field(0x4000_0000), field(0x4000_0558), field(0x4001_E540)) == (1, 0x5A, 1)
    assert (field(0x4000_250C), field(0x4000_2514), field(0x4000_2500)) == (6, 8, 4)
    assert (field(0x5000_0508), field(0x5000_0718, 0, 1), field(0x5000_0720, 0, 2)) == (64, 1, 0)
    assert is_115200(field(0x4000_2524) * 16 * MHZ / 2**32)


def test_the_nano_33_ble_takes_the_uart_over_from_its_boot_loader():
    stop_rx, stopped, enable, tx_pin = 0x4000_2004, 0x4000_2144, 0x4000_2500, 0x4000_250C
    ready = dict.fromkeys((0x4000_0100, stopped), lambda _: 1)
    field = started("nano33ble", ready, left={enable: 8, 0x4000_211C: 1})
    steps = [each for each in field.writes if each[0] in (stop_rx, enable, tx_pin)]
    assert steps == [(stop_rx, 1), (enable, 0), (tx_pin, 32 + 3), (enable, 4)]
    assert (field(0x4000_2514), field(0x4000_211C)) == (32 + 10, 0)
    assert (field(0x5000_0808), field(0x5000_0A0C, 0, 1), field(0x5000_0A28, 0, 2)) == (8, 1, 0)


def test_pico_2():
    clocks, pll, uart, pads = 0x4001_0000, 0x4005_0000, 0x4007_0000, 0x4003_8004
    flags = 0x4002_0008, 0x4004_8004, clocks + 0x38, clocks + 0x44
    ready = dict.fromkeys(flags, lambda _: 0xFFFF_FFFF) | {pll: lambda _: 1 << 31}
    field = started("pico2", ready, left={0x4002_0000: 0x1FFF_FFFF, pads: 0x116, pads + 4: 0x116})
    assert field(0x4002_0000) ^ 0x1FFF_FFFF == 1 << 26 | 1 << 14 | 1 << 9 | 1 << 6
    vco = 12 * MHZ / field(pll, 0, 6) * field(pll + 8)
    assert vco / field(pll + 12, 16, 3) / field(pll + 12, 12, 3) == 150 * MHZ
    assert 750 * MHZ <= vco <= 1600 * MHZ
    assert [field(clocks + at) for at in (0x30, 0x3C, 0x48)] == [2, 1, 0x800]
    assert [field(clocks + at) for at in (0x34, 0x40, 0x4C)] == [1 << 16] * 3
    assert (field(0x4002_8004), field(0x4002_800C)) == (2, 2)
    assert (field(pads, 6, 3), field(pads + 4, 6, 3)) == (1, 1)  # IE, and neither OD nor ISO
    assert is_115200(150 * MHZ / 16 / (field(uart + 0x24) + field(uart + 0x28) / 64))


H7_RCC, H7_PWR, CCR, DCISW = 0x5802_4400, 0x5802_4800, 0xE000_ED14, 0xE000_EF60
H7_READY = {
    H7_RCC: lambda on: on << 1 & 1 << 25 | on << 2 & 4,
    H7_RCC + 0x10: lambda chosen: (chosen & 7) << 3,
    H7_PWR + 4: lambda _: 1 << 13,
    H7_PWR + 0x18: lambda _: 1 << 13,
    0xE000_ED80: lambda _: 0xF00F_E019,  # CCSIDR of a 16 KiB data cache
}


def test_nucleo_h743zi2():
    rcc, acr, gpio, usart = H7_RCC, 0x5200_2000, 0x5802_0C00, 0x4000_4800
    field = started("nucleo-h743zi2", H7_READY, left={H7_PWR + 12: 6, acr: 0x37})
    assert field.writes[0] == (H7_PWR + 12, 2)  # the regulator is chosen before RAM is written
    reference = 64 * MHZ / field(rcc + 0x28, 4, 6)
    vco = reference * (field(rcc + 0x30, 0, 9) + 1)
    assert vco / (field(rcc + 0x30, 9, 7) + 1) == 400 * MHZ and vco <= 836 * MHZ
    assert (reference, field(rcc + 0x2C, 0, 4), field(rcc + 0x2C, 16, 1)) == (4 * MHZ, 2 << 2, 1)
    assert [field(rcc + at) for at in (0x10, 0x18, 0x1C, 0x20)] == [3, 0x48, 0x440, 0x40]
    assert (field(H7_PWR + 0x18, 14, 2), field(acr)) == (3, 0x22)
    before_the_pll = {address for address, _ in field.writes[: field.writes.index((rcc + 0x10, 3))]}
    assert {H7_PWR + 0x18, acr, rcc + 0x18} <= before_the_pll
    assert (field(rcc + 0xE0), field(rcc + 0xE8)) == (1 << 3, 1 << 18)
    assert (field(gpio, 16, 4), field(gpio + 0x24)) == (0b1010, 0x77)
    assert is_115200(100 * MHZ / field(usart + 12))

    before_the_caches = field.writes[: field.writes.index((CCR, 3 << 16))]
    lines = {value for address, value in before_the_caches if address == DCISW}
    assert lines == {way << 30 | index << 5 for way in range(4) for index in range(128)}
    assert (0xE000_EF50, 0) in before_the_caches


def test_a_data_cache_that_a_boot_loader_left_on_keeps_its_lines():
    field = started("nucleo-h743zi2", H7_READY, left={CCR: 1 << 16})
    assert DCISW not in dict(field.writes) and field(CCR) == 3 << 16
