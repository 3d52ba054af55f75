"""ADD of two tensors of one shape, or of a tensor and a row."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.addition import HEADROOM, Addition
from micro_engine.kernels.armv7em.requantize import General, general_words, rescale
from micro_engine.kernels.assembly import Lines, function
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.nests.direct import offer_add
from micro_engine.kernels.thumb import REGISTERS, Stack, count_off
from micro_engine.ops.activation import stored_bounds
from micro_engine.program import Code

_UNROLLED = 8


def candidates(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Add)
    if not (addition := Addition.of(node)):
        return
    output, operands = node.output.type, addition[:2]
    # Both values are below 2^28, so a half shifted by 31 is as good as a multiplier of 0.
    rounded, result = (
        each if each.mantissa else (1 << 30, -31) for each in (addition.rounded, addition.result)
    )
    constants = [
        addition.small_offset,
        *general_words(*rounded),
        addition.large_offset,
        *general_words(*result),
        output.zero_point,
    ]
    for form in (General(False), General(True))[result[1] > 0 :]:
        yield from offer_add(
            node,
            operands,
            _loop(form),
            np.array(constants).astype(np.int32),
            cycles=11 + form.cycles,
            bounds=stored_bounds(node.op.activation, output),
            value_dependent=form.value_dependent,
        )


@cache
def _loop(form: General) -> Code:
    large, small, out, count, x, y, *constants = REGISTERS[:13]
    offset, multiplier, shifts, addend, *result_words, zero_point = constants

    def elements(number: int) -> Lines:
        for index in range(number):
            yield f"ldrsb {x}, [{large}, #{index}]"
            yield f"ldrsb {y}, [{small}, #{index}]"
            yield f"add {y}, {offset}, {y}, lsl #{HEADROOM}"
            yield from rescale(y, multiplier, shifts, addend)
            yield f"add {y}, {y}, {x}, lsl #{HEADROOM - 1}"
            yield from form.finish(y, result_words, zero_point, False)
            yield f"strb {y}, [{out}], #1"
        yield f"adds {large}, #{number}"
        yield f"adds {small}, #{number}"

    def body() -> Lines:
        yield f"ldr {x}, {stack.argument(4)}"
        yield f"ldm {x}, {{{', '.join(constants)}}}"
        for number in (_UNROLLED, 1):
            yield from count_off(count, number, elements(number))

    stack = Stack()
    return function(
        "add",
        "const int8_t *large, const int8_t *small, int8_t *out, int32_t count, const void *words",
        "Adds `count` elements. `large` has the larger scale.",
        stack.around(body()),
    )
