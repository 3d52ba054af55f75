"""Float ADD."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import BINARY_REGISTERS, count_off
from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Unit
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import BINARY
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.ops.activation import Activation
from micro_engine.program import Code


def microkernels(layer: Elementwise, unit: Unit) -> Iterator[Microkernel]:
    if layer.function == "add" and layer.has_dtype("float32"):
        cycles = layer.output.size * 3 * unit.add_cycles / unit.lanes
        yield Microkernel(_code(unit, layer.activation), cycles)


@cache
def _code(unit: Unit, activation: Activation) -> Code:
    """Uses only the lower half of the FPU's registers, which are caller-saved."""

    def add(unit: Unit, width: int) -> Lines:
        addends, sums = unit.registers[:width], unit.registers[width : 2 * width]
        yield from unit.load(addends, "r0")
        yield from unit.load(sums, "r1")
        for total, addend in zip(sums, addends, strict=True):
            yield f"vadd.f32 {total}, {total}, {addend}"
        yield from unit.activate(sums, activation)
        yield from unit.store(sums, "r2")

    elements = unit.width * unit.lanes
    code = asm_function(
        f"vadd_f32_x{elements}_{unit.name}",
        BINARY,
        f"Adds floats, {elements} at a time and then one by one.",
        BINARY_REGISTERS,
        [
            *count_off("r3", elements * FLOAT, add(unit, unit.width)),
            *count_off("r3", FLOAT, add(unit.scalar, 1)),
            "bx lr",
        ],
    )
    return unit.with_fallback(code, "vadd_f32", activation, "")
