"""Widens the int8 operands of a matrix product to int16, a word at a time.

SXTAB16 takes bytes 0 and 2, or 1 and 3, so each four values come out in the order 0, 2, 1, 3. That
is the same for rows and for columns, and so changes no dot product.
"""

from functools import cache

from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, add_constant, count_off
from micro_engine.kernels.layers.matmul import MatMul
from micro_engine.kernels.prototypes.matmul import PACK, Packer
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_ARGUMENTS = (
    ("r0", "packed", "the next int16"),
    ("r1", "source", "the next int8"),
    ("r2", "count", "what is left"),
    ("r3", "offsets", "minus the zero point, in both halves"),
)
_OFFSETS = "negs r3, r3", "pkhbt r3, r3, r3, lsl #16"


def packers(layer: MatMul) -> tuple[Packer, Packer] | None:
    """Of the left and the right matrix, if both are int8 in whole words."""
    depth, columns, stride = layer.depth, layer.columns, layer.all_columns
    rows = Packer(_rows(depth), 2 * depth, 1.8)
    if depth % 4 or not layer.has_dtype("int8"):
        return None
    if layer.op.transposed:
        return rows, rows._replace(bytes=2 * depth * columns)
    if columns % 4 or max(3 * stride, 6 * depth + 4) > MAX_OFFSET:
        return None
    return rows, Packer(_columns(depth, stride), 2 * depth * columns, 2.3)


@cache
def _rows(depth: int) -> Code:
    def widen(words: int) -> Lines:
        values = [f"r{4 + index}" for index in range(2 * words)]
        pairs = list(zip(values[::2], values[1::2], strict=True))
        yield from (f"ldr {odd}, [r1, #{4 * index}]" for index, (_, odd) in enumerate(pairs))
        for even, odd in pairs:
            yield from [f"sxtab16 {even}, r3, {odd}", f"sxtab16 {odd}, r3, {odd}, ror #8"]
        yield from [f"adds r1, #{4 * words}", f"stm r0!, {{{', '.join(values)}}}"]

    lines = ["push {r4-r11}", *_OFFSETS, f"movw r4, #{depth // 4}", "muls r2, r4, r2"]
    lines += [*count_off("r2", 4, widen(4)), *count_off("r2", 1, widen(1)), "pop {r4-r11}", "bx lr"]
    comment = f"Widens rows of {depth} int8."
    return asm_function(f"pack_rows_s16_k{depth}_dsp", PACK, comment, _ARGUMENTS, lines)


@cache
def _columns(depth: int, stride: int) -> Code:
    words, (low, high, pair, steps) = ("r4", "r5", "r6", "r7"), ("r8", "r9", "r12", "lr")

    def transpose() -> Lines:
        """Four by four values."""
        yield from (f"ldr {word}, [r1, #{k * stride}]" for k, word in enumerate(words))
        yield from add_constant("r1", "r1", 4 * stride)
        for half in range(2):
            for odd, rotation in enumerate(("", ", ror #8")):
                yield f"sxtab16 {low}, r3, {words[half]}{rotation}"
                yield f"sxtab16 {high}, r3, {words[half + 2]}{rotation}"
                yield f"pkhbt {pair}, {low}, {high}, lsl #16"
                yield f"str {pair}, [r0, #{2 * depth * odd + 4 * half}]"
                yield f"pkhtb {pair}, {high}, {low}, asr #16"
                yield f"str {pair}, [r0, #{2 * depth * (odd + 2) + 4 * half}]"

    lines = ["push {r4-r9, lr}", *_OFFSETS, "1:", f"movw {steps}, #{depth // 4}", "2:"]
    lines += [*transpose(), "adds r0, #8", f"subs {steps}, #1", "bne 2b"]
    lines += [*add_constant("r0", "r0", 6 * depth), *add_constant("r1", "r1", 4 - depth * stride)]
    return asm_function(
        f"pack_columns_s16_k{depth}_dsp",
        PACK,
        f"Widens and transposes columns of {depth} int8, which lie {stride} apart.",
        [*_ARGUMENTS, (words, "word", "four columns of a row"), (steps, "steps", "down a column")],
        [*lines, "subs r2, #4", "bne 1b", "pop {r4-r9, pc}"],
    )
