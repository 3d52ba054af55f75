"""A Cortex-M on Unicorn with its debug registers, and as much of each chip as flashing touches."""

import struct
from collections import defaultdict

import unicorn
from unicorn import arm_const

RAM = 0x2000_0000
AIRCR, DFSR = 0xE000_ED0C, 0xE000_ED30
DHCSR, DCRSR, DCRDR, DEMCR = range(0xE000_EDF0, 0xE000_EE00, 4)
ROM_TABLE = 0xE00F_F000
BKPT = 7  # Unicorn's number for the exception
CORE_REGISTERS = [
    getattr(arm_const, f"UC_ARM_REG_{name}")
    for name in [*(f"R{number}" for number in range(13)), "SP", "LR", "PC", "XPSR", "MSP"]
]

# 64 KiB that start the firmware after them: the vectors, `ldr r0, =0x10004; ldr r0, [r0]; bx r0`
BOOT_LOADER = struct.pack("<2I4HI", RAM, 9, 0x4801, 0x6800, 0x4700, 0, 0x1_0004).ljust(
    1 << 16, b"b"
)


def component(base, peripheral_id, component_id):
    ids = struct.pack("<4xII", peripheral_id, component_id)
    return {base + 0xFD0: 4} | {base + 0xFE0 + 4 * at: byte for at, byte in enumerate(ids[4:])}


class Chip:
    """Its flash starts as zeros, so that what is erased shows. It runs only while it is polled."""

    flash_start, flash_bytes = 0, 1 << 20
    constants = ()
    is_locked = False

    def __init__(self):
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        self.cpu.mem_map(self.flash_start, self.flash_bytes)
        self.cpu.mem_map(RAM, 1 << 18)
        for base in (0x1000_0000, 0x4000_0000, 0x5000_0000, 0xE000_0000):
            self.cpu.mmio_map(
                *(base, 1 << 20, lambda _cpu, at, _size, base: self.read_register(base + at), base),
                *(lambda _cpu, at, _size, value, base: self.write_register(base + at, value), base),
            )
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._stop)
        self.registers = defaultdict(int)
        self.reset()

    @property
    def flash(self):
        return bytes(self.cpu.mem_read(self.flash_start, self.flash_bytes))

    def erase(self, start, size):
        self.cpu.mem_write(start, b"\xff" * size)

    def reset(self):
        kept = {address: self.registers[address] for address in (DHCSR, DEMCR)}
        self.registers = defaultdict(int, kept | dict(self.constants))
        self.registers |= {0xE000_ED00: 0x410F_C241, ROM_TABLE: 0xFFF0_F003}  # CPUID; the SCS
        self.registers |= component(ROM_TABLE, 0xB_B4C4, 0xB105_100D)
        self.registers |= component(0xE000_E000, 0xB_B00C, 0xB105_E00D)
        self.is_halted = bool(kept[DHCSR] & kept[DEMCR] & 1)
        self.registers[DFSR] = 8 * self.is_halted
        self.was_reset, self.is_stuck = True, False
        stack, entry = struct.unpack("<2I", self.cpu.mem_read(self.flash_start, 8))
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, stack)
        self.cpu.reg_write(arm_const.UC_ARM_REG_PC, entry | 1)
        self.is_stuck = not entry & 1
        self.cpu.ctl_flush_tb()

    def run(self):
        if not self.is_halted and not self.is_stuck:
            try:
                self.cpu.emu_start(self.cpu.reg_read(arm_const.UC_ARM_REG_PC) | 1, 1, count=100_000)
            except unicorn.UcError:
                self.is_stuck = True

    def _stop(self, cpu, exception, _):
        self.is_halted, self.is_stuck = exception == BKPT, exception != BKPT
        self.registers[DFSR] |= 2 * self.is_halted
        cpu.emu_stop()

    def _is_memory(self, address):
        return 0 <= address - self.flash_start < self.flash_bytes or 0 <= address - RAM < 1 << 18

    def read(self, address):
        """A debugger's read of a word."""
        self.run()
        if not self._is_memory(address):
            return self.read_register(address)
        return 0 if self.is_locked else int.from_bytes(self.cpu.mem_read(address, 4), "little")

    def write(self, address, value, size):
        if not self._is_memory(address):
            self.write_register(address, value)
        elif address >= RAM and not self.is_locked:
            self.cpu.mem_write(address, value.to_bytes(size, "little"))

    def read_register(self, address):
        if address == DHCSR:
            was_reset, self.was_reset = self.was_reset, False
            control = self.registers[DHCSR] & ~2 | self.is_halted << 1
            return control | 1 << 16 | self.is_halted << 17 | was_reset << 25
        return self.registers[address]

    def write_register(self, address, value):
        if address == AIRCR:
            if value == 0x05FA_0004:
                self.reset()
        elif address == DFSR:
            self.registers[DFSR] &= ~value
        elif address == DHCSR:
            self.registers[DHCSR] = value & 0xF
            self.registers[DFSR] |= value & 3 == 3 and not self.is_halted
            if self.is_halted and value & 3 != 3:
                self.is_stuck = False
                self.cpu.ctl_flush_tb()
            self.is_halted = value & 3 == 3
        elif address == DCRSR:
            self._move_core_register(value & 0x7F, value >> 16)
        else:
            self.registers[address] = value

    def _move_core_register(self, number, is_write):
        if number >= len(CORE_REGISTERS):
            self.registers[DCRDR] = 0
        elif is_write:
            self.cpu.reg_write(CORE_REGISTERS[number], self.registers[DCRDR] | (number == 15))
        else:
            self.registers[DCRDR] = self.cpu.reg_read(CORE_REGISTERS[number])


class Nrf52840(Chip):
    """With the flash controller (NVMC) and the UART. It is also the `Line` to that UART."""

    page_bytes = 4096
    information = ((0x1000_0100, 0x52840), (0x1000_0104, 0x4141_4430), (0x1000_0110, 1024))
    baud, patience = 115_200, 60

    def __init__(self, contents=b"", is_locked=False):
        self.is_locked, self.uicr = is_locked, defaultdict(lambda: 0xFFFF_FFFF)
        self.to_chip, self.from_chip, self.worn_address = bytearray(), bytearray(), None
        pages = (0x1000_0010, self.page_bytes), (0x1000_0014, self.flash_bytes // self.page_bytes)
        self.constants = *pages, *self.information, (0x4001_E400, 1)
        super().__init__()
        self.cpu.mem_write(0, contents)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_WRITE, self._program, None, 0, self.flash_bytes - 1)

    def _program(self, cpu, _access, address, size, _value, _):
        assert self.registers[0x4001_E504] == 1 and cpu.mem_read(address, size) == b"\xff" * size

    def erase_all(self):
        self.erase(0, self.flash_bytes)
        self.uicr.clear()
        self.is_locked = False

    def read(self, address):
        return super().read(address) ^ (address == self.worn_address)

    def read_register(self, address):
        if address >> 12 == 0x1000_1:
            return self.uicr[address]
        if address == 0x4000_2108:  # RXDRDY
            if not self.to_chip:
                self.cpu.emu_stop()
            return len(self.to_chip) > 0
        if address == 0x4000_2518:  # RXD
            return self.to_chip.pop(0)
        return address in (0x4000_0100, 0x4000_211C) or super().read_register(address)

    def write_register(self, address, value):
        may_erase = self.registers[0x4001_E504] == 2
        if address == 0x4001_E508 and may_erase and not self.is_locked:
            self.erase(value, self.page_bytes)
        elif address == 0x4001_E50C and may_erase and value:
            self.erase_all()
        elif address >> 12 == 0x1000_1:
            self.uicr[address] &= value
        elif address == 0x4000_251C:  # TXD
            self.from_chip.append(value)
        else:
            super().write_register(address, value)

    def send(self, data):
        self.to_chip += data

    def receive(self):
        assert not self.is_halted and not self.is_stuck
        self.run()
        received, self.from_chip = bytes(self.from_chip), bytearray()
        return received


class Nrf51(Nrf52840):
    """When it is locked, a debugger still reaches the core and the NVMC, but not memory."""

    flash_bytes, page_bytes, information = 1 << 18, 1024, ()

    def __init__(self, is_locked=False):
        super().__init__(is_locked=is_locked)
        if is_locked:
            self.uicr[0x1000_1004] = 0xFFFF_00FF


FLASH_KEYS, OPTION_KEYS = [0x4567_0123, 0xCDEF_89AB], [0x0819_2A3B, 0x4C5D_6E7F]


class Stm32(Chip):
    """At level 1 of readout protection. Of the flash controller it has only the option bytes.

    `locks` has each key register with its keys, and the register and bit that those clear.
    """

    flash_start, is_locked = 0x0800_0000, True

    def __init__(self):
        self.programmed = None  # the option bytes, once they are
        super().__init__()

    def reset(self):
        super().reset()
        self.keys = defaultdict(list)

    def write_register(self, address, value):
        if address in self.locks:
            keys, register, bit = self.locks[address]
            self.keys[address].append(value)
            if self.keys[address] == keys:
                self.registers[register] &= ~(1 << bit)
        elif address in (self.options, self.start[0]):
            if any(self.registers[register] >> bit & 1 for _, register, bit in self.locks.values()):
                return
            self.registers[address] = value
            if address == self.start[0] and value >> self.start[1] & 1:
                self.registers[address] ^= 1 << self.start[1]
                self.programmed = self.registers[self.options]
        elif address >> 10 != self.options >> 10:
            super().write_register(address, value)


class Stm32f4(Stm32):
    options, start, opened = 0x4002_3C14, (0x4002_3C14, 1), 0x0FFF_AAEC
    locks = {0x4002_3C08: (OPTION_KEYS, 0x4002_3C14, 0)}  # noqa: RUF012
    constants = (0xE004_2000, 0x1000_6413), (0x1FFF_7A20, 1024 << 16), (options, 0x0FFF_BBED)


class Stm32l4(Stm32):
    options, start, opened = 0x4002_2020, (0x4002_2014, 17), 0xFFEF_F8AA
    locks = {  # noqa: RUF012
        0x4002_2008: (FLASH_KEYS, 0x4002_2014, 31),
        0x4002_200C: (OPTION_KEYS, 0x4002_2014, 30),
    }
    constants = (
        (0xE004_2000, 0x1000_6470),
        (0x1FFF_75E0, 2048),
        (options, 0xFFEF_F8BB),
        (0x4002_2014, 0xC000_0000),
    )


class Stm32h7(Stm32):
    options, start, opened = 0x5200_2020, (0x5200_2018, 1), 0x03C6_AAF0
    locks = {0x5200_2008: (OPTION_KEYS, 0x5200_2018, 0)}  # noqa: RUF012
    constants = (
        (0x5C00_1000, 0x2003_6450),
        (0x1FF1_E880, 2048),
        (0x5200_201C, 0x03C6_BBF0),
        (options, 0x03C6_BBF0),
        (0x5200_2018, 1),
    )
