"""Softmax of int8: three passes over each row, for its maximum, its sum and its outputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from micro_engine.kernels.isa.generic import softmax as generic
from micro_engine.kernels.isa.thumb.assembly import add_constant
from micro_engine.kernels.isa.thumb.softmax_steps import TABLE_END, keep_greatest, reciprocal
from micro_engine.kernels.layers.reduction import Softmax
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.ops.softmax import SUM_INTEGER_BITS
from micro_engine.program import Code

_VALUES = "r4", "r5", "r6", "r7"
_FEW_ELEMENTS = 64  # in a layer; then its code is kept small, and takes one at a time


def microkernels(layer: Softmax) -> Iterator[RowwiseMicrokernel]:
    if layer.input.dtype == "int8" and generic.accepts(layer):
        group = len(_VALUES) if layer.input.size > _FEW_ELEMENTS else 1
        code = _code(layer.depth, layer.output.element_bytes, group)
        yield generic.microkernel(layer, code, layer.depth * (17 + 14 / group) + 50)


@cache
def _code(depth: int, size: int, group: int) -> Code:
    source, output, rows, table = "r0", "r1", "r2", "r3"
    powers, total, shift, inverse, spare, turns = "r8", "r9", "r10", "r11", "r12", "lr"
    whole, rest = divmod(depth, group)

    def each(step: Callable[[Sequence[str]], Lines], advance: bool = False) -> Lines:
        """Runs `step` on a group of loaded elements at a time."""
        for count, repeats in ((group, whole), (rest, 1)):
            if not (count and repeats):
                continue
            yield from [f"movw {turns}, #{repeats}", "2:"] * (repeats > 1)
            yield from (f"ldrsb {x}, [{source}, #{at}]" for at, x in enumerate(_VALUES[:count]))
            yield from step(_VALUES[:count])
            yield f"adds {source}, #{count}"
            yield from [f"subs {turns}, #1", "bne 2b"] * (repeats > 1)
        yield from add_constant(source, source, 0 if advance else -depth)

    def look_up(values: Sequence[str]) -> Lines:
        return (f"ldr {x}, [{powers}, {x}, lsl #2]" for x in values)

    def add(values: Sequence[str]) -> Lines:
        yield from look_up(values)
        for x in values:
            yield from [f"lsrs {x}, {x}, #{SUM_INTEGER_BITS}", f"adc {total}, {x}"]

    def share(values: Sequence[str]) -> Lines:
        yield from look_up(values)
        for index, x in enumerate(values):
            yield from [f"umull {spare}, {x}, {x}, {inverse}", f"add {x}, {x}, {spare}, lsr #31"]
            yield from [
                f"lsrs {x}, {x}, {shift}",
                f"adc {x}, {total}",
                f"ssat {x}, #{8 * size}, {x}",
            ]
            yield f"str{'bh'[size - 1]} {x}, [{output}, #{size * index}]"
        yield f"adds {output}, #{size * len(values)}"

    def body() -> Lines:
        yield from ["push {r4-r11, lr}", f"add {table}, #{TABLE_END}", "1:", f"mvn {total}, #127"]
        yield from each(lambda values: keep_greatest(total, values))
        yield from [f"sub {powers}, {table}, {total}, lsl #2", f"mov {total}, #0", *each(add)]
        yield from reciprocal(total, shift, inverse, spare, 8 * size)
        yield from [
            f"add {inverse}, {inverse}",
            f"mvn {total}, #0",
            f"lsl {total}, #{8 * size - 1}",
        ]
        yield from [*each(share, advance=True), f"subs {rows}, #1", "bne 1b", "pop {r4-r11, pc}"]

    return asm_function(
        f"softmax_s8_k{depth}_dsp",
        ROWWISE,
        f"Takes rows of {depth} int8 logits to int{8 * size} probabilities.",
        [
            (source, "input", "the next logits"),
            (output, "output", "the next probabilities"),
            (rows, "rows", "those that are left"),
            (table, "table", "the exponential of 0, after those of lower numbers"),
            (_VALUES[:group], "x", "logits, and what becomes of them"),
            (powers, "powers", "where this row's logit 0 would be in the table"),
            (total, "total", "the row's maximum, then its sum, then the output's zero point"),
            (shift, "shift", "from a product to an output"),
            (inverse, "inverse", "of the sum; doubled, so that a product is a high word"),
        ],
        body(),
        "A rounding shift of a number that is not negative is LSRS, and ADC for the last bit out.",
    )
