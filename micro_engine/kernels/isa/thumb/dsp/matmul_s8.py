"""The product of two int8 activations: two rows by two columns, once both are widened to int16."""

from collections.abc import Iterator
from functools import cache
from itertools import product

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant
from micro_engine.kernels.layers.matmul import MatMul
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.matmul import DOT
from micro_engine.kernels.source import Lines, asm_function, unroll
from micro_engine.program import Code

_MAX_DEPTH = 600  # keeps the second row within reach of immediate offsets
_UNROLLED = 16


def microkernels(layer: MatMul) -> Iterator[Microkernel]:
    depth = layer.depth
    if layer.has_dtype("int8") and min(layer.output.shape[-2:]) >= 2 and depth <= _MAX_DEPTH:
        yield Microkernel(_code(depth + depth % 2), 1.15 * depth * layer.output.size, tile=2)


@cache
def _code(depth: int) -> Code:
    rows, columns, results, end, x0, x1, y0, y1, *accumulators = REGISTERS[:12]
    straight, iterations, length = unroll(depth // 2, _UNROLLED)

    def steps(words: range) -> Lines:
        for word in words:
            for pointer, values in ((rows, (x0, x1)), (columns, (y0, y1))):
                for index, value in enumerate(values):
                    yield f"ldr {value}, [{pointer}, #{4 * word + 2 * depth * index}]"
            for total, (x, y) in zip(accumulators, product((x0, x1), (y0, y1)), strict=True):
                yield f"smlad {total}, {x}, {y}, {total}"

    def body() -> Lines:
        yield from (f"mov {total}, #0" for total in accumulators)
        yield from steps(range(straight))
        if iterations:
            yield from add_constant(end, rows, 4 * iterations * length)
            yield "1:"
            yield from steps(range(straight, straight + length))
            yield from (f"adds {pointer}, #{4 * length}" for pointer in (rows, columns))
            yield f"cmp {rows}, {end}"
            yield "bne 1b"
        yield f"stm {results}, {{{', '.join(accumulators)}}}"

    return asm_function(
        f"dot_s16_2x2_k{depth}_dsp",
        DOT,
        f"The four dot products of two rows and two columns of {depth} int16.",
        [
            (rows, "rows", "the first row; the second follows it"),
            (columns, "columns", "likewise"),
            (results, "results", "where the accumulators go"),
            (end, "end", "where the loop leaves `rows`"),
            ((x0, x1, y0, y1), "value", "a word of each row and of each column"),
            (accumulators, "acc", "accumulators, row by row"),
        ],
        Stack().around(body()),
    )
