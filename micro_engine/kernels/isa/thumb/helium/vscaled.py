"""The arithmetic of `scaled`, on four elements a vector."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb import scaled
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, clamp, vector_loop
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines

NOTE = """
VRSHR rounds halves up, so a negative number is first lowered by one. VQDMLAH by 1 does that: it
adds the number shifted right by 31.
"""


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    def chain(held: HeldVectors, a: str, b: str = "", spare: str = "") -> Lines:
        yield from scaled.steps(layer, _Vector(held), a, b, spare)
        yield from clamp(held, a, 32, "result_low", "result_high")

    if scaled.accepts(layer):
        vectors = {"prelu": 3, "quantize": 1, "relu": 1}.get(layer.function, 2)
        yield vector_loop(Formula.of(layer), chain, NOTE, vectors=vectors)


class _Vector(scaled.Arithmetic):
    def combine(self, operation: str, value: str, left: str, right: str) -> Lines:
        yield f"v{operation}.i32 {value}, {left}, {right}"

    def shift_left(self, value: str, bits: int) -> Lines:
        yield f"vshl.i32 {value}, {value}, #{bits}"

    def multiply_q31(self, value: str, mantissa: str) -> Lines:
        yield f"vqrdmulh.s32 {value}, {value}, {self.held[mantissa]}"

    def rounding_shift(self, value: str, bits: int) -> Lines:
        yield f"vqdmlah.s32 {value}, {value}, {self.held.literal('one', 1)}"
        yield f"vrshr.s32 {value}, {value}, #{bits}"

    def split(self, value: str, negative: str) -> Lines:
        yield from (f"vmov.i32 {negative}, #0", f"vmin.s32 {negative}, {negative}, {value}")
        yield f"vsub.i32 {value}, {value}, {negative}"
