"""MINIMUM and MAXIMUM of int8 or int16, a word at a time: a SIMD subtraction, then SEL."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import count_off
from micro_engine.kernels.isa.thumb.elementwise import COUNT, OUTPUT, A, B, elementwise_function
from micro_engine.kernels.layers.elementwise import Binary
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.program import Code

_WORDS = 2


def microkernels(layer: Binary) -> Iterator[Microkernel]:
    if layer.is_integer_extreme:
        code = _code(layer.function, layer.output.element_bytes)
        yield Microkernel(code, 2.2 * layer.output.bytes)


@cache
def _code(function: str, element: int) -> Code:
    first, second, spare = "r4", "r5", "lr"
    chosen = (first, second) if function == "maximum" else (second, first)

    def parts(count: int, suffix: str, size: int) -> Lines:
        for index in range(count):
            yield f"ldr{suffix} {first}, [{A}, #{index * size}]"
            yield f"ldr{suffix} {second}, [{B}], #{size}"
            yield f"ssub{8 * element} {spare}, {first}, {second}"
            yield f"sel {first}, {chosen[0]}, {chosen[1]}"
            yield f"str{suffix} {first}, [{OUTPUT}], #{size}"
        yield f"adds {A}, #{count * size}"

    body = [
        *count_off(COUNT, 4 * _WORDS // element, parts(_WORDS, "", 4)),
        *count_off(COUNT, 1, parts(1, " bh"[element], element)),
    ]
    title = f"v{function}_s{8 * element}_x{4 * _WORDS // element}_dsp"
    registers = [((first, second), "word", "of each operand")]
    return elementwise_function(title, f"The {function} of each pair.", registers, body)
