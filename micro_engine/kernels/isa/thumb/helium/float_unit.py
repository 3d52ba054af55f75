"""Helium as a floating-point unit. VFMA takes one factor from a core register, for all lanes."""

from collections.abc import Sequence
from types import MappingProxyType

from micro_engine.kernels.isa.thumb.gemm_loop import WEIGHTS
from micro_engine.kernels.isa.thumb.helium.moves import COPY_BYTES, FILL_BYTES, VECTOR
from micro_engine.kernels.isa.thumb.vfp.scalar_unit import VFP
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Address, Registers, Unit
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.source import Lines

_INPUTS = (("r0", "r2"), ("r4", "r10"), ("r12", "lr"))  # two consecutive inputs of each pixel
_CONVERSIONS = {  # a widening load, and what makes its lanes float32
    Storage.FLOAT16: ("vldrh.u32", "vcvtb.f32.f16 {0}, {0}"),
    Storage.BFLOAT16: ("vldrh.u32", "vshl.i32 {0}, {0}, #16"),
    Storage.INT8: ("vldrb.s32", "vcvt.f32.s32 {0}, {0}"),
}


class _Helium(Unit):
    name = "helium_float"
    lanes = VECTOR // FLOAT
    registers = tuple(f"q{number}" for number in range(8))
    tiles = ((3, 2), (2, 3), (2, 2), (1, 4), (1, 3))
    unrolled = 16
    fits_cache = False
    width = 2
    add_cycles = 3
    convert_cycles = MappingProxyType(dict(zip(Storage, (0, 2, 1, 2), strict=True)))
    scalar = VFP
    copy, fill = COPY_BYTES, FILL_BYTES

    def load(self, values: Registers, pointer: str, advance: bool = True) -> Lines:
        for index, value in enumerate(values):
            address = f"[{pointer}], #16" if advance else f"[{pointer}, #{VECTOR * index}]"
            yield f"vldrw.32 {value}, {address}"

    def load_weights(self, values: Registers, storage: Storage, spare: Sequence[str]) -> Lines:
        if storage is Storage.FLOAT32:
            yield from self.load(values, WEIGHTS)
            return
        load, convert = _CONVERSIONS[storage]
        for value in values:
            yield f"{load} {value}, [{WEIGHTS}], #{storage.step_bytes(self.lanes)}"
            yield convert.format(value)

    def store(self, values: Registers, pointer: str) -> Lines:
        yield from (f"vstrw.32 {value}, [{pointer}], #16" for value in values)

    def broadcast(self, value: str, bits: str) -> Lines:
        yield f"vdup.32 {value}, {bits}"

    def multiply_add(self, accumulators: Registers, left: Registers, right: Registers) -> Lines:
        for operands in zip(accumulators, left, right, strict=True):
            yield f"vfma.f32 {', '.join(operands)}"

    def replace_if_greater(self, left: str, right: str, to: str, source: str) -> Lines:
        yield f"vpt.f32 gt, {left}, {right}"
        yield f"vorrt {to}, {source}, {source}"

    def replace_unless_greater(self, left: str, right: str, to: str, source: str) -> Lines:
        yield f"vpt.f32 le, {left}, {right}"  # less, equal or unordered
        yield f"vorrt {to}, {source}, {source}"

    def raise_to(self, value: str, bound: str, number: float) -> Lines:
        """Negative floats are negative as signed integers, and sort in reverse as unsigned ones.
        The one NaN that Helium's arithmetic gives is positive, and so passes."""
        yield f"{'vmin.u32' if number else 'vmax.s32'} {value}, {value}, {bound}"

    def replace_if_nan(self, to: str, source: str) -> Lines:
        yield f"vpt.f32 lt, {source}, {source}"  # less than, or unordered
        yield f"vorrt {to}, {source}, {source}"

    def gemm_steps(
        self,
        accumulators: Sequence[Registers],
        pixels: Sequence[Address],
        offsets: Sequence[int],
        storage: Storage = Storage.FLOAT32,
    ) -> Lines:
        """Each multiplication is delayed until after the next load, so that the two alternate."""
        pending, loaded = list(offsets), 0
        waiting: list[str] = []
        while pending:
            count = 2 if pending[1:2] == [pending[0] + FLOAT] else 1
            for step in range(count):
                for column in zip(*accumulators, strict=True):
                    weights, loaded = self.registers[loaded % 2], loaded + 1
                    yield from self.load_weights([weights], storage, ())
                    for total, inputs, (pointer, at) in zip(column, _INPUTS, pixels, strict=False):
                        yield from waiting
                        if step == 0 and column[0] == accumulators[0][0]:
                            load = "ldrd" if count == 2 else "ldr"
                            address = f"[{pointer}, #{at + pending[0]}]"
                            yield f"{load} {', '.join(inputs[:count])}, {address}"
                        waiting = [f"vfma.f32 {total}, {weights}, {inputs[step]}"]
            del pending[:count]
        yield from waiting

    def step_registers(self, pixels: int, width: int) -> int:
        return 2

    def step_cycles(self, pixels: int, width: int) -> float:
        return 1.5 * pixels * width + width + pixels / 2


HELIUM = _Helium()
