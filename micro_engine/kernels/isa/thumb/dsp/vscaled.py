"""The arithmetic of `scaled`, on one element at a time."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb import scaled
from micro_engine.kernels.isa.thumb.dsp.binary_loop import SPARE, VALUE
from micro_engine.kernels.isa.thumb.dsp.element_loop import OTHER, element_loop
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings
from micro_engine.kernels.isa.thumb.elementwise import Held
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines

# By the bounds of an output that is not int8.
_SATURATIONS = {
    (-32768, 32767): "ssat {0}, #16",
    (0, 32767): "usat {0}, #15",
    (0, 255): "usat {0}, #8",
}


def microkernels(layer: Elementwise) -> Iterator[Microkernel]:
    if not scaled.accepts(layer):
        return
    is_int8 = layer.output.dtype == "int8"
    if saturation := "ssat {0}, #8" if is_int8 else _SATURATIONS.get(layer.bounds):

        def element(held: Held) -> Lines:
            yield from scaled.steps(layer, _Scalar(held), VALUE, OTHER, SPARE)
            yield f"{saturation.format(VALUE)}, {VALUE}"

        yield element_loop(Formula.of(layer), element, TwoRoundings.note, clamps=not is_int8)


class _Scalar(scaled.Arithmetic):
    def combine(self, operation: str, value: str, left: str, right: str) -> Lines:
        yield f"{operation} {value}, {left}, {right}"

    def shift_left(self, value: str, bits: int) -> Lines:
        yield f"lsls {value}, {value}, #{bits}"

    def multiply_q31(self, value: str, mantissa: str) -> Lines:
        if self.held.values[mantissa]:
            yield f"smmlar {value}, {value}, {self.held.doubled(mantissa)}, {value}"
        else:
            yield f"movs {value}, #0"

    def rounding_shift(self, value: str, bits: int) -> Lines:
        yield f"add {value}, {value}, {value}, asr #31"
        yield from (f"asrs {value}, {value}, #{bits}", f"adc {value}, {value}, #0")

    def split(self, value: str, negative: str) -> Lines:
        yield f"and {negative}, {value}, {value}, asr #31"
        yield f"sub {value}, {value}, {negative}"
