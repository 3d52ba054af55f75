"""Int8 ADD and SUB in two multiply-adds and a shift, on a plane that `linear_fits` proved exact.

Each element stands in the top byte of a halfword. SMLAW drops 16 bits of its product, so the slopes
have 8 bits more than the sum, and a plane is found for nearly all scales. For the others, and
for `--updatable`, an ADD takes TFLite Micro's roundings in four instructions each.
"""

from collections.abc import Iterator
from functools import cache, partial

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.generic.vadd import NOTE
from micro_engine.kernels.isa.thumb.dsp.binary_loop import HELD, VALUE, Loop, binary_function
from micro_engine.kernels.isa.thumb.dsp.element_loop import OTHER, element_loop
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rescale, rounding_pair
from micro_engine.kernels.isa.thumb.elementwise import Held
from micro_engine.kernels.layers.elementwise import Addition, Binary
from micro_engine.kernels.layers.linear_fits import fit_plane
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_SHIFT = 21  # small enough for most layers, which then share their code


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if layer.is_quantized("int8", "add"):
        yield from _rounding_twice(layer)
    if layer.is_quantized("int8", "add", "sub") and (plane := fit_plane(layer, _SHIFT, 8)):
        loop = Loop.of(layer)
        yield loop.microkernel(layer, _code(plane.shift, loop), [*plane[:3], 0xFF00FF00], 6.5)


def _rounding_twice(layer: Binary) -> Iterator[Microkernel]:
    addition = Addition.of(layer)
    names = "b_multiplier", "b_shift", "multiplier", "shifts"
    words = *rounding_pair(*addition.b_multiplier), *rounding_pair(*addition.result)
    constants = {name: int(word) for name, word in zip(names, words, strict=True)}
    constants |= {"a_offset": addition.a_offset, "b_offset": addition.b_offset}
    constants["zero_point"] = layer.output.zero_point
    comment = "Adds int8. `a` has the larger scale, so only `b` has to be rounded on the way in."
    formula, headroom = (
        Formula(layer, "add", comment, constants),
        addition.b_factor.bit_length() - 1,
    )

    def element(epilogue: TwoRoundings, held: Held) -> Lines:
        yield f"add {OTHER}, {held['b_offset']}, {OTHER}, lsl #{headroom}"
        yield from rescale(OTHER, held["b_multiplier"], held["b_shift"], held["a_offset"])
        yield f"add {VALUE}, {OTHER}, {VALUE}, lsl #{headroom - 1}"
        pair = held["multiplier"], held["shifts"]
        yield from epilogue.lines(VALUE, pair, held["zero_point"], scaled=0)

    for each in (TwoRoundings(False), TwoRoundings(True))[addition.result.shift > 0 :]:
        options = {"clamps": False, "value_dependent": each.value_dependent}
        yield element_loop(formula, partial(element, each), each.note, **options)


@cache
def _code(shift: int, loop: Loop) -> Code:
    a_slope, b_slope, intercept, top_bytes = HELD
    constants = [
        ("a_slope", "with 8 bits more than the sum"),
        ("b_slope", "likewise; in a SUB, one slope is negative"),
        ("intercept", "holds the zero points and the rounding"),
        ("top_bytes", "a mask of the top byte of each half"),
    ]

    def spread(_: int, to: str, word: str, is_odd: bool) -> Lines:
        yield f"and {to}, {top_bytes}, {word}" + ("" if is_odd else ", lsl #8")

    def element(a: str, b: str, half: str) -> Lines:
        yield f"smlaw{half} {VALUE}, {a_slope}, {a}, {intercept}"
        yield f"smlaw{half} {VALUE}, {b_slope}, {b}, {VALUE}"
        yield f"ssat {VALUE}, #8, {VALUE}, asr #{shift}"

    comment = "Adds or subtracts int8, on a fitted plane."
    return binary_function("vadd_s8", comment, constants, spread, element, loop, NOTE)
