"""Registers for straight-line code that is generated from values."""

from collections import deque
from collections.abc import Hashable, Iterable

from micro_engine.kernels.isa.thumb.assembly import Stack, set_constant
from micro_engine.kernels.layers.normalization import Value
from micro_engine.kernels.reference.normalization import bits_of

Bank = str  # the letter that its registers begin with: "r", "s" or "q"
External = tuple[Bank, Hashable]  # a number or a word of the frame, as it is wanted in a register


class OutOfRegistersError(Exception):
    pass


class Block:
    """Instructions, and the registers of their values.

    What the block does not compute is external: a number, or a word of the stack frame. That is
    loaded where it is used, unless it has been `hoisted` out of a loop.
    """

    def __init__(self, free: Iterable[str], stack: Stack, slots: dict[Hashable, str]) -> None:
        self.lines: list[str] = []
        self.held: dict[Value, str] = {}
        self.hoisted: dict[External, str] = {}
        self.wanted: list[External] = []  # each use of one that is not hoisted
        self._free, self._borrowed = deque(free), list[str]()
        self._stack, self._slots = stack, slots

    def emit(self, *lines: str) -> None:
        self.lines += lines

    def take(self, bank: Bank, is_even: bool = False) -> str:
        """The register that has been free longest, which leaves the scheduler most freedom."""
        for register in self._free:
            if bank_of(register) == bank and not (is_even and register[-1] not in "02468"):
                self._free.remove(register)
                return register
        raise OutOfRegistersError

    def give_back(self, register: str) -> None:
        self._free.append(register)

    def borrow(self, bank: Bank) -> str:
        """A register until `end_step`."""
        self._borrowed.append(self.take(bank))
        return self._borrowed[-1]

    def end_step(self) -> None:
        self._free.extend(self._borrowed)
        self._borrowed.clear()

    def get(self, operand: Hashable, bank: Bank) -> str:
        """A register that holds the operand: its own if the block computes it, else in `bank`."""
        if isinstance(operand, Value) and operand in self.held:
            return self.held[operand]
        if (bank, operand) in self.hoisted:
            return self.hoisted[bank, operand]
        self.wanted.append((bank, operand))
        register = self.borrow(bank)
        self._load(register, operand)
        return register

    def hoist(self, external: External) -> None:
        self.hoisted[external] = self.take(external[0])
        self._load(self.hoisted[external], external[1])

    def slot(self, key: Hashable) -> str:
        return self._stack[self._slots[key]]

    def _load(self, register: str, operand: Hashable) -> None:
        bank, is_number = bank_of(register), isinstance(operand, int | float)
        if bank == "s" and not is_number:
            self.emit(f"vldr {register}, {self.slot(operand)}")
            return
        core = register if bank == "r" else self.take("r")
        if isinstance(operand, int | float):
            self.emit(
                *set_constant(core, bits_of(operand) if isinstance(operand, float) else operand)
            )
        else:
            self.emit(f"ldr {core}, {self.slot(operand)}")
        if bank != "r":
            self.emit(f"{'vmov' if bank == 's' else 'vdup.32'} {register}, {core}")
            self.give_back(core)


def bank_of(register: str) -> Bank:
    return "r" if register == "lr" else register[0]
