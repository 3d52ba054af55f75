"""The instructions for one value at a time: with the DSP extension for int8, else with the FPU."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, add_constant
from micro_engine.kernels.isa.thumb.normalize.registers import Bank, Block
from micro_engine.kernels.layers.normalization import Value, needs_sign
from micro_engine.ops.scaling import Rescaling

CONSTANTS = "constants"  # the word of the frame that points to them
_MAX_FOLDED_SHIFT = 22  # up to which a shifted zero point leaves room for any product


class Speller(ABC):
    """`to` may be the register of an operand that is not used again."""

    bank: Bank
    lanes = 1
    notes: tuple[str, ...] = ()

    def __init__(self, tables: Mapping[Value, int]) -> None:
        self.tables = tables

    @abstractmethod
    def load(self, to: str, address: str, size: int) -> str: ...

    @abstractmethod
    def store(self, value: str, address: str, size: int) -> str: ...

    @abstractmethod
    def compute(self, block: Block, value: Value, to: str) -> None: ...

    @abstractmethod
    def accumulate(self, total: str, value: str) -> str: ...

    def start_sum(self, block: Block) -> str:
        total = block.take("r", is_even=self.lanes > 1)
        block.emit(f"mov {total}, #0")
        return total

    def end_sum(self, block: Block, total: str, slot: str) -> None:
        block.emit(self.store(total, slot, 4))


class Integers(Speller):
    bank = "r"
    notes = (
        """
        For TFLite Micro's two roundings, SMMLAR takes twice the Q31 multiplier. If that overflows,
        it adds the value back. It also adds the value's sign, so that halves round away from zero.
        """,
    )

    def load(self, to: str, address: str, size: int) -> str:
        return f"{'ldrsb' if size == 1 else 'ldr'} {to}, {address}"

    def store(self, value: str, address: str, size: int) -> str:
        return f"{'strb' if size == 1 else 'str'} {value}, {address}"

    def accumulate(self, total: str, value: str) -> str:
        return f"add {total}, {value}"

    def compute(self, block: Block, value: Value, to: str) -> None:
        x, second = block.get(value.operands[0], "r"), value.operands[-1]
        if value.kind == "add" and isinstance(second, int) and not value.detail:
            block.emit(*add_constant(to, x, second))
        elif value.kind == "add":
            shifted = f", lsl #{value.detail}" * (value.detail > 0)
            block.emit(f"add {to}, {block.get(second, 'r')}, {x}{shifted}")
        elif value.kind == "mul":
            block.emit(f"mul {to}, {x}, {block.get(second, 'r')}")
        elif value.kind == "neg":
            block.emit(f"rsb {to}, {x}, #0")
        elif value.kind == "lookup":
            offset = self.tables[value]
            block.emit(f"add {to}, {x}, {block.get(CONSTANTS, 'r')}")
            block.emit(*add_constant(to, to, offset & ~MAX_OFFSET))
            block.emit(f"ldrsb {to}, [{to}, #{offset & MAX_OFFSET}]")
        else:
            self._rescale(block, value, x, to)

    def _rescale(self, block: Block, value: Value, x: str, to: str) -> None:
        by: Rescaling = value.detail
        right, overflows = max(-by.shift, 0), by.mantissa >= 1 << 30
        multiplier = block.get(2 * by.mantissa - (overflows << 32), "r")
        if by.shift > 0:
            block.emit(f"lsl {to}, {x}, #{by.shift}")
            x = to
        addend = x if overflows else ""
        if needs_sign(value):
            addend = block.borrow("r")
            block.emit(
                f"add {addend}, {x}, {x}, asr #31" if overflows else f"asr {addend}, {x}, #31"
            )
        operands = f"{to}, {x}, {multiplier}"
        block.emit(f"smmlar {operands}, {addend}" if addend else f"smmulr {operands}")

        half, saturates = 1 << right >> 1, value.kind == "requantize"
        if saturates and 0 < right <= _MAX_FOLDED_SHIFT:
            block.emit(*add_constant(to, to, half + (by.zero_point << right)))
            block.emit(f"ssat {to}, #8, {to}, asr #{right}")
        else:
            block.emit(*add_constant(to, to, half), *[f"asr {to}, {to}, #{right}"] * (right > 0))
            block.emit(*add_constant(to, to, by.zero_point), *[f"ssat {to}, #8, {to}"] * saturates)
        for bound, widest, beyond in ((by.low, -128, "lt"), (by.high, 127, "gt")):
            if saturates and bound != widest:
                compare = f"cmp {to}, #{bound}" if bound >= 0 else f"cmn {to}, #{-bound}"
                move = (
                    f"mov{beyond} {to}, #{bound}" if bound >= 0 else f"mvn{beyond} {to}, #{~bound}"
                )
                block.emit(compare, f"it {beyond}", move)


class Floats(Speller):
    bank = "s"

    def load(self, to: str, address: str, size: int) -> str:
        return f"vldr {to}, {address}"

    def store(self, value: str, address: str, size: int) -> str:
        return f"vstr {value}, {address}"

    def accumulate(self, total: str, value: str) -> str:
        return f"vadd.f32 {total}, {total}, {value}"

    def start_sum(self, block: Block) -> str:
        total, zero = block.take("s"), block.take("r")
        block.emit(f"mov {zero}, #0", f"vmov {total}, {zero}")
        block.give_back(zero)
        return total

    def compute(self, block: Block, value: Value, to: str) -> None:
        operands = [block.get(each, "s") for each in value.operands]
        if not (beyond := {"at_least": "mi", "at_most": "gt"}.get(value.kind)):
            block.emit(f"v{value.kind}.f32 {to}, {', '.join(operands)}")
            return
        x, bound = operands
        block.emit(*[f"vmov.f32 {to}, {x}"] * (to != x), f"vcmp.f32 {to}, {bound}")
        block.emit("vmrs APSR_nzcv, fpscr", f"it {beyond}", f"vmov{beyond}.f32 {to}, {bound}")
