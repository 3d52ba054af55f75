"""The instructions for four values at a time, in Helium's 32-bit lanes."""

from micro_engine.kernels.isa.thumb.assembly import add_constant
from micro_engine.kernels.isa.thumb.normalize.registers import Block
from micro_engine.kernels.isa.thumb.normalize.scalar import CONSTANTS, Speller
from micro_engine.kernels.layers.normalization import Value, needs_sign
from micro_engine.ops.scaling import Rescaling


class _Vectors(Speller):
    """An instruction's last operand may be a core register, which then goes to every lane."""

    bank = "q"
    lanes = 4

    def load(self, to: str, address: str, size: int) -> str:
        return f"{'vldrb.s32' if size == 1 else 'vldrw.32'} {to}, {address}"

    def store(self, value: str, address: str, size: int) -> str:
        return f"vstr{'b' if size == 1 else 'w'}.32 {value}, {address}"


class IntegerVectors(_Vectors):
    def accumulate(self, total: str, value: str) -> str:
        return f"vaddva.s32 {total}, {value}"

    def end_sum(self, block: Block, total: str, slot: str) -> None:
        block.emit(f"str {total}, {slot}")

    def compute(self, block: Block, value: Value, to: str) -> None:
        x = block.get(value.operands[0], "q")
        if value.kind in ("add", "mul"):
            y = block.get(value.operands[1], "r")
            if value.kind == "add" and value.detail:
                shifted = block.borrow("q") if y == to else to
                block.emit(f"vshl.i32 {shifted}, {x}, #{value.detail}")
                x = shifted
            block.emit(f"v{value.kind}.i32 {to}, {x}, {y}")
        elif value.kind == "neg":
            block.emit(f"vneg.s32 {to}, {x}")
        elif value.kind == "lookup":  # a gather's offsets are unsigned, and cannot be its result
            table, offsets = block.borrow("r"), block.borrow("q")
            block.emit(*add_constant(table, block.get(CONSTANTS, "r"), self.tables[value] - 128))
            block.emit(f"vadd.i32 {offsets}, {x}, {block.get(128, 'r')}")
            block.emit(f"vldrb.s32 {to}, [{table}, {offsets}]")
        else:
            self._rescale(block, value, x, to)

    def _rescale(self, block: Block, value: Value, x: str, to: str) -> None:
        """VRSHR rounds halves up, so the product is added to the value's sign."""
        by: Rescaling = value.detail
        mantissa, product = block.get(by.mantissa, "r"), to
        if by.shift > 0:
            block.emit(f"vshl.i32 {to}, {x}, #{by.shift}")
            x = to
        if needs_sign(value):
            product = block.borrow("q")
            block.emit(f"vshr.s32 {product}, {x}, #31", f"vqrdmlah.s32 {product}, {x}, {mantissa}")
        else:
            block.emit(f"vqrdmulh.s32 {to}, {x}, {mantissa}")
        block.emit(*[f"vrshr.s32 {to}, {product}, #{-by.shift}"] * (by.shift < 0))
        block.end_step()
        if value.kind == "requantize":
            if by.zero_point:
                block.emit(f"vadd.i32 {to}, {to}, {block.get(by.zero_point, 'r')}")
            for mnemonic, bound in (("vmax", by.low), ("vmin", by.high)):
                block.emit(f"{mnemonic}.s32 {to}, {to}, {block.get(bound, 'q')}")
                block.end_step()


class FloatVectors(_Vectors):
    def accumulate(self, total: str, value: str) -> str:
        return f"vadd.f32 {total}, {total}, {value}"

    def start_sum(self, block: Block) -> str:
        total = block.take("q")
        block.emit(f"vmov.i32 {total}, #0")
        return total

    def end_sum(self, block: Block, total: str, slot: str) -> None:
        a, b, c, d = (f"s{4 * int(total[1:]) + lane}" for lane in range(self.lanes))
        block.emit(*(f"vadd.f32 {x}, {x}, {y}" for x, y in ((a, b), (c, d), (a, c))))
        block.emit(f"vstr {a}, {slot}")

    def compute(self, block: Block, value: Value, to: str) -> None:
        x, second = block.get(value.operands[0], "q"), value.operands[-1]
        kind, y = ("mul", -1.0) if value.kind == "neg" else (value.kind, second)
        block.emit(f"v{kind}.f32 {to}, {x}, {block.get(y, 'r')}")
