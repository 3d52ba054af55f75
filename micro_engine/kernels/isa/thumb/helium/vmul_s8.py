"""Int8 MUL in 16-bit lanes. Only the products take 32 bits, for even and odd lanes apart."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, clamp, vector_loop
from micro_engine.kernels.isa.thumb.helium.vscaled import NOTE
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.ops.scaling import Rescaling

_SHIFTS = range(1, 17)  # those of a narrowing shift


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if not layer.is_quantized("int8", "mul"):
        return
    formula = Formula.of(layer)
    result = formula.constants["result"]
    assert isinstance(result, Rescaling)

    def chain(held: HeldVectors, a: str, b: str, evens: str) -> Lines:
        yield f"vsub.i16 {a}, {a}, {held['x_zero']}"
        yield f"vsub.i16 {b}, {b}, {held['y_zero']}"
        for end, products in zip("bt", (evens, b), strict=True):
            yield f"vmull{end}.s16 {products}, {a}, {b}"
            yield f"vqrdmulh.s32 {products}, {products}, {held['result_mantissa']}"
            yield f"vqdmlah.s32 {products}, {products}, {held.literal('one', 1)}"
        for end, products in zip("bt", (evens, b), strict=True):
            yield f"vqrshrn{end}.s32 {a}, {products}, #{-result.shift}"
        yield f"vqadd.s16 {a}, {a}, {held['result_zero_point']}"
        if layer.needs_clamp:
            yield from clamp(held, a, 16, "result_low", "result_high")
        else:
            yield f"vqmovnb.s16 {a}, {a}"

    if -result.shift in _SHIFTS:
        yield vector_loop(formula, chain, NOTE, vectors=3, lane_bits=16, widens=True)
