"""An ADIv5 debug port: as a probe for pyOCD, and as JTAG pins for OpenOCD's `remote_bitbang`."""

import threading

from pyocd.core.exceptions import TransferFaultError
from pyocd.probe.debug_probe import DebugProbe

from tests.boards.simulated.chips import ROM_TABLE, Nrf52840

IDCODE = 0x2BA0_1477
CTRL_STAT, SELECT = 4, 8
CSW, TAR, DRW, BASE, IDR = 0, 4, 0x0C, 0xF8, 0xFC


class DebugPort:
    """Access port 0 reaches memory. Port 1 is the nRF52's CTRL-AP, which alone works if locked."""

    def __init__(self, chip):
        self.chip, self.has_ctrl_ap = chip, type(chip) is Nrf52840
        self.dp, self.ap = {0: IDCODE}, {CSW: 0, TAR: 0, BASE: ROM_TABLE | 3, IDR: 0x2477_0011}
        self._turn = threading.Lock()

    def access_dp(self, address, value=None):
        if value is not None and address:
            self.dp[address] = value
        requests = self.dp.get(CTRL_STAT, 0) & 0x5000_0000
        return requests | requests << 1 if address == CTRL_STAT else self.dp.get(address, 0)

    def access_ap(self, address, value=None):
        port, register = address >> 24, address & 0xFC
        with self._turn:
            if port == 1 and self.has_ctrl_ap:
                if (register, value) == (4, 1):
                    self.chip.erase_all()
                return {0x0C: int(not self.chip.is_locked), IDR: 0x0288_0000}.get(register, 0)
            if port:
                return 0
            if DRW <= register < 0x20:
                return self._access_memory(register, value)
            if value is not None and register in (CSW, TAR):
                self.ap[register] = value & ~0x20 if register == CSW else value  # no packing
            return self.ap.get(register, 0) | (register == CSW) << 6

    def _access_memory(self, register, value):
        if self.has_ctrl_ap and self.chip.is_locked:
            raise TransferFaultError()
        address, size = self.ap[TAR], 1 << (self.ap[CSW] & 3)
        if register != DRW:
            address = address & ~0xF | register & 0xF
        elif self.ap[CSW] & 0x10:
            self.ap[TAR] += size
        if value is None:
            return self.chip.read(address & ~3)
        self.chip.write(address, value >> 8 * (address & 3) & (1 << 8 * size) - 1, size)
        return 0


class Probe(DebugProbe):
    vendor_name, product_name = "Simulated", "probe"
    supported_wire_protocols = DebugProbe.Protocol.DEFAULT, DebugProbe.Protocol.SWD
    capabilities = frozenset({DebugProbe.Capability.MANAGED_AP_SELECTION})
    unique_id = wire_protocol = None
    is_open = _is_in_reset = False

    def __init__(self, chip, unique_id="A1"):
        super().__init__()
        self.port, self.unique_id = DebugPort(chip), unique_id

    def open(self):
        self.is_open = True

    def close(self):
        self.is_open = False

    def connect(self, protocol=None):
        self.wire_protocol = DebugProbe.Protocol.SWD

    def disconnect(self):
        self.wire_protocol = None

    def set_clock(self, frequency):
        pass

    def assert_reset(self, asserted):
        self._is_in_reset = asserted
        self.port.chip.reset()

    def is_reset_asserted(self):
        return self._is_in_reset

    def read_dp(self, addr, now=True):
        return _answer(self.port.access_dp(addr), now)

    def write_dp(self, addr, data):
        self.port.access_dp(addr, data)

    def read_ap(self, addr, now=True):
        return _answer(self.port.access_ap(addr), now)

    def write_ap(self, addr, data):
        self.port.access_ap(addr, data)

    def read_ap_multiple(self, addr, count=1, now=True):
        return _answer([self.port.access_ap(addr) for _ in range(count)], now)

    def write_ap_multiple(self, addr, values):
        for value in values:
            self.port.access_ap(addr, value)


def _answer(value, now):
    return value if now else lambda: value


# Each state of a JTAG TAP, and the next when TMS is low and high
_TAP = {"reset": ("idle", "reset"), "idle": ("idle", "select DR")}
for _path, _after in (("DR", "select IR"), ("IR", "reset")):
    _TAP |= {
        f"select {_path}": (f"capture {_path}", _after),
        f"capture {_path}": (f"shift {_path}", f"exit1 {_path}"),
        f"shift {_path}": (f"shift {_path}", f"exit1 {_path}"),
        f"exit1 {_path}": (f"pause {_path}", f"update {_path}"),
        f"pause {_path}": (f"pause {_path}", f"exit2 {_path}"),
        f"exit2 {_path}": (f"shift {_path}", f"update {_path}"),
        f"update {_path}": ("idle", "select DR"),
    }
_DPACC, _APACC, _IDCODE, _OK = 0xA, 0xB, 0xE, 2


def serve_jtag(connection, port):
    """OpenOCD sends a digit with the bits TCK, TMS and TDI, or `R` to sample TDO."""
    state, instruction, shifted, length, result, was_high = "reset", _IDCODE, 0, 1, 0, False
    while received := connection.recv(65536):
        samples = bytearray()
        for code in received:
            if code == ord("R"):
                samples.append(ord("0") + (shifted & 1))
            if code >> 3 != ord("0") >> 3:
                continue
            is_rising, was_high = code & 4 and not was_high, code & 4
            if not is_rising:
                continue
            if state.startswith("shift"):
                shifted = shifted >> 1 | (code & 1) << length - 1
            state = _TAP[state][code >> 1 & 1]
            if state == "reset":
                instruction = _IDCODE
            elif state == "capture IR":
                shifted, length = 1, 4
            elif state == "update IR":
                instruction = shifted
            elif state == "capture DR":
                lengths = {_IDCODE: (IDCODE, 32), 0xF: (0, 1)}
                shifted, length = lengths.get(instruction, (result << 3 | _OK, 35))
            elif state == "update DR" and instruction in (_DPACC, _APACC):
                address, value = (shifted & 6) << 1, None if shifted & 1 else shifted >> 3
                if instruction == _DPACC:
                    result = port.access_dp(address, value)
                else:
                    result = port.access_ap(port.dp[SELECT] & ~0xF | address, value)
        connection.sendall(samples)
