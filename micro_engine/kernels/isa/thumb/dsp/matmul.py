"""The product of two integer activations, as dot products of their rows and columns in int16."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.generic import matmul as generic
from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, REGISTERS, Stack, add_constant
from micro_engine.kernels.isa.thumb.dsp.matmul_packing import packers
from micro_engine.kernels.isa.thumb.dsp.requantize import TwoRoundings, rounding_pair
from micro_engine.kernels.isa.thumb.matmul_loop import COUNTERS, tiles
from micro_engine.kernels.layers.matmul import MatMul
from micro_engine.kernels.prototypes.matmul import MATMUL, MatMulMicrokernel
from micro_engine.kernels.source import Lines, asm_function, named, unroll
from micro_engine.ops.window import Pair
from micro_engine.program import Code

_HEIGHT, _ACCUMULATORS = 2, 8  # a tile's rows, and the registers for its sums
_UNROLLED = 16


@dataclass(frozen=True)
class _ToInt8:
    """Each sum has one register."""

    rounding: TwoRoundings

    element_bytes = 1
    constants = "multiplier", "shifts", "zero_point"

    def product(self, total: Sequence[str], x: str, y: str, is_first: bool) -> Lines:
        operands = f"{total[0]}, {x}, {y}"
        yield f"smuad {operands}" if is_first else f"smlad {operands}, {total[0]}"

    def store(self, total: Sequence[str], held: Sequence[str], address: str) -> Lines:
        yield from self.rounding.lines(total[0], held[:2], held[2], scaled=0)
        yield f"strb {total[0]}, {address}"


@dataclass(frozen=True)
class _ToInt16:
    """Each sum has two registers. Its product with the mantissa is shifted `down`, and rounded."""

    down: int

    element_bytes = 2
    constants = ("mantissa",)

    def product(self, total: Sequence[str], x: str, y: str, is_first: bool) -> Lines:
        yield from (f"mov {half}, #0" for half in total if is_first)
        yield f"smlald {', '.join(total)}, {x}, {y}"

    def store(self, total: Sequence[str], held: Sequence[str], address: str) -> Lines:
        """The last bit that is shifted out is the carry, which rounds."""
        (low, high), (mantissa, spare, _) = total, held
        yield f"umull {low}, {spare}, {low}, {mantissa}"
        yield f"mla {high}, {high}, {mantissa}, {spare}"
        if self.down < 32:
            yield f"lsrs {low}, {low}, #{self.down}"
            yield f"orr {high}, {low}, {high}, lsl #{32 - self.down}"
        elif self.down == 32:
            yield f"lsls {low}, {low}, #1"
        else:
            yield f"asrs {high}, {high}, #{self.down - 32}"
        yield from [
            f"adc {high}, {high}, #0",
            f"ssat {high}, #16, {high}",
            f"strh {high}, {address}",
        ]


_Output = _ToInt8 | _ToInt16


def microkernels(layer: MatMul) -> Iterator[MatMulMicrokernel]:
    if not generic.widens(layer):
        return
    size, columns = layer.output.element_bytes, layer.columns
    height, width = min(layer.rows, _HEIGHT), min(columns, _ACCUMULATORS // _HEIGHT // size)
    pitch, result = layer.depth + layer.depth % 2, layer.rescaling
    if max(2 * pitch * max(height, width), size * (layer.all_columns + width)) > MAX_OFFSET:
        return
    outputs: list[tuple[_Output, int, bool]] = []  # with their cycles, and whether value-dependent
    if size == 1:
        words = [*rounding_pair(result.mantissa, result.shift), result.zero_point]
        roundings = (TwoRoundings(False), TwoRoundings(True))[result.shift > 0 :]
        outputs += [(_ToInt8(each), each.cycles + 1, each.value_dependent) for each in roundings]
    elif result.shift < 15 and not result.zero_point:
        words = [result.mantissa]
        outputs += [(_ToInt16(15 - result.shift), 9, True)]
    shape = columns, layer.all_columns
    left, right = packers(layer) or generic.widened(layer, pitch)
    for output, output_cycles, value_dependent in outputs:
        tile_cycles = pitch / 2 * (height * width + height + width + 2.6) + 18
        yield MatMulMicrokernel(
            _fitting(pitch, shape, height, width, output),
            layer.computed(width) * (tile_cycles / height / width + output_cycles),
            partial(np.array(words).astype, np.int32),
            tile=height,
            value_dependent=value_dependent,
            remainder=_fitting(pitch, shape, 1, width, output),
            left=left,
            right=right,
        )


@cache
def _fitting(pitch: int, shape: Pair, height: int, width: int, output: _Output) -> Code:
    write = partial(_code, pitch, shape, height, width, output)
    return write(unrolling_that_fits(write, _UNROLLED))


def _code(pitch: int, shape: Pair, height: int, width: int, output: _Output, most: int) -> Code:
    """`shape` is the columns of the panel and those of the output."""
    columns, stride = shape
    left, right, xs, ys = "r0", "r1", ("r2", "r3"), ("r12", "lr")
    size, constants = output.element_bytes, output.constants
    used = REGISTERS[4 : 4 + height * width * size]
    accumulators = [used[first : first + size] for first in range(0, len(used), size)]
    stack, vector = Stack(*COUNTERS, "output", "iterations", *constants), 2 * pitch
    straight, iterations, length = unroll(pitch // 2 - 1, most)

    def step(word: int) -> Lines:
        for row in range(height):
            yield f"ldr {xs[row]}, [{left}, #{4 * word + row * vector}]"
        for first in range(0, width, len(ys)):
            pair = list(zip(range(first, width), ys, strict=False))
            yield from (f"ldr {y}, [{right}, #{4 * word + column * vector}]" for column, y in pair)
            for column, y in pair:
                for x, total in zip(xs, accumulators[column::width], strict=False):
                    yield from output.product(total, x, y, is_first=word == 0)

    def tile() -> Lines:
        yield from (line for word in range(1 + straight) for line in step(word))
        if iterations:
            yield from [f"movs {xs[0]}, #{iterations}", f"str {xs[0]}, {stack['iterations']}", "1:"]
            yield from (line for word in range(length) for line in step(1 + straight + word))
            yield from (f"adds {pointer}, #{4 * length}" for pointer in (left, right))
            yield from stack.count_down("iterations", xs[0], 1)
        yield from add_constant(left, left, -4 * length * iterations)
        yield from add_constant(right, right, width * vector - 4 * length * iterations)
        held = [*xs, *ys]
        for index, name in enumerate(("output", *constants)):
            (held[index],) = named(name, held[index])
            yield f"ldr {held[index]}, {stack[name]}"
        for index, total in enumerate(accumulators):
            offset = size * (index // width * stride + index % width)
            yield from output.store(total, held[1:], f"[{held[0]}, #{offset}]")
        yield from [f"adds {held[0]}, #{size * width}", f"str {held[0]}, {stack['output']}"]

    def move(outputs: int, by_columns: int) -> Lines:
        yield from add_constant(right, right, by_columns * vector)
        if outputs:
            yield f"ldr {xs[0]}, {stack['output']}"
            yield from add_constant(xs[0], xs[0], size * outputs)
            yield f"str {xs[0]}, {stack['output']}"

    def body() -> Lines:
        yield from [f"str r2, {stack['output']}", f"str r3, {stack['rows']}"]
        yield f"ldr r2, {stack.argument(4)}"
        yield from (f"ldr r{4 + at}, [r2, #{4 * at}]" for at in range(len(constants)))
        yield from (f"str r{4 + at}, {stack[name]}" for at, name in enumerate(constants))
        back = columns % width - width
        onwards = [*move(height * stride - columns, -columns)]
        onwards += add_constant(left, left, height * vector)
        yield from tiles(stack, xs[1], (height, width), columns, tile(), move(back, back), onwards)

    return asm_function(
        f"matmul_s{8 * size}_{height}x{width}_k{pitch}_dsp",
        MATMUL,
        f"Multiplies rows by {columns} columns of {pitch} int16, {height} by {width} at a time.",
        [
            (left, "left", "the tile's first row"),
            (right, "right", "its first column"),
            (xs, "x", "a word of each row"),
            (ys, "y", "a word of two of the columns"),
            (used, "acc", "accumulators, row by row"),
        ],
        stack.around(body()),
        output.rounding.note if isinstance(output, _ToInt8) else "",
    )
