"""Convolution on planes, for groups of few channels: depthwise with any window and multiplier,
grouped, or a model's first layer. Inputs and outputs are int8 or int16.

It takes one filter at a time, on up to eight neighbouring outputs. `planar_tile` has those steps.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import CACHE_BYTES, code_bytes
from micro_engine.kernels.isa.thumb.assembly import MAX_OFFSET, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp import im2col
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import iterations_of
from micro_engine.kernels.isa.thumb.dsp.planar_tile import FILTER, FREE, PLANE, Steps, multiply
from micro_engine.kernels.isa.thumb.dsp.requantize import (
    Epilogue,
    Fitted,
    epilogues,
    int16_epilogues,
)
from micro_engine.kernels.layers.planes import ELEMENT, Planes, layouts
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.planar import PLANAR, PlanarMicrokernel
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_NOTE = """
A planar convolution's packed weights open with their size and the output's zero point. Then each
filter has its accumulator's first value, the epilogue's two words, and its weights row by row.
Those are widened to the start of the scratch, where each word has two neighbouring taps. A last
tile that is not whole reads beyond its row, and its extra results are not stored.
"""

# Larger groups fill a GEMM's tiles, which share each input among several filters.
_MOST_DEPTH, _MOST_DEPTH_BY_FILTERS = 24, 128
_MOST_WORDS = 512  # of a widened filter
_MOST_TAPS = 16  # of a row that is not taken in a loop
_MOST_PRODUCTS = 100  # in straight-line code; about as many fit the cache
_MOST_COPIED = 12  # inputs, in straight-line code
_MOST_WIDENED = 10  # taps, in a turn of that loop
_LOOP_CYCLES = 9


class _Shape(NamedTuple):
    """All that the code depends on. Steps count bytes."""

    steps: Steps
    row_turns: int  # of the loop over the window's rows
    tap_turns: int  # of the loop along each row
    groups: int
    group_filters: int
    line_step: int  # in the planes, from one output line to the next
    copied: int  # the inputs that a turn of the copy takes
    element: int  # the bytes of an input
    depth: int
    input_step: int  # from one input of a row to the next
    output_element: int
    output_step: int
    output_line_step: int
    has_partial_tile: bool

    @property
    def words(self) -> int:
        """Of a widened filter."""
        return self.row_turns * self.tap_turns * self.steps.weight_bytes // 4

    @property
    def widening(self) -> tuple[int, int]:
        """The turns of the loop that widens a filter, and the words that each makes."""
        return iterations_of(self.words, _MOST_WIDENED // self.steps.word_step)

    @property
    def planes_at(self) -> int:
        return 4 * self.widening[0] * self.widening[1]

    @property
    def filter_bytes(self) -> int:
        """Of its packed weights."""
        return -(-self.words * self.steps.word_step // 4) * 4


def is_aligned(layer: Gemm) -> bool:
    """It moves single elements, but for words of the planes, which it lays out itself."""
    return True


def microkernels(layer: Gemm) -> Iterator[PlanarMicrokernel]:
    y, x = layer.lengthwise
    if layer.dtypes[1] != "int8" or not layer.input.quantization:
        return
    if layer.depth > _MOST_DEPTH or layer.depth * layer.group_filters > _MOST_DEPTH_BY_FILTERS:
        return
    if x.taps * y.taps * layer.depth > _MOST_WORDS or x.outputs < 3 or x.stride > _MOST_TAPS:
        return
    if x.taps == 1 and layer.groups == 1:  # no word of input would serve two taps
        return
    is_int8 = layer.has_dtype("int8")
    for epilogue in epilogues(layer.requantization) if is_int8 else int16_epilogues(layer):
        for planes in layouts(layer):
            if not (shape := _best_shape(planes, epilogue)):
                continue
            steps = shape.steps
            yield PlanarMicrokernel(
                _code(shape, epilogue),
                _cycles(planes, shape, epilogue),
                partial(_pack, layer, shape, epilogue),
                value_dependent=epilogue.value_dependent,
                has_pitch=True,
                planes=planes,
                fill=im2col.fill(counts_bytes=False),
                planes_at=shape.planes_at,
                spare_bytes=ELEMENT * (steps.pixels * steps.stride + steps.taps * shape.tap_turns),
            )


def _best_shape(planes: Planes, epilogue: Epilogue) -> _Shape | None:
    """The fastest that fits the cache."""
    shapes = sorted(_shapes(planes), key=lambda shape: _cycles(planes, shape, epilogue))
    return next((each for each in shapes if code_bytes(_code(each, epilogue)) <= CACHE_BYTES), None)


def _shapes(planes: Planes) -> Iterator[_Shape]:
    layer, x, rows = planes.layer, planes.x, planes.window_rows
    tap_turns = -(-x.taps // _MOST_TAPS)
    taps = x.taps if tap_turns == 1 else -(-x.taps // (2 * tap_turns)) * 2  # so turns stay aligned
    input_step, pixel_bytes = x.dilation * layer.pixel_bytes, layer.output_pixel_bytes
    inside = min((planes.pixels - 1) * x.stride + x.taps, -(-x.inputs // x.dilation))
    lengths = range(1, min(_MOST_COPIED, MAX_OFFSET // input_step + 1) + 1)
    copied = min(lengths, key=lambda length: _copy_cycles(inside, length))
    # Where tiles follow each other, each has to begin at a whole word.
    widths = [n for n in range(3, 9) if n * x.stride % 2 == 0 or n == planes.pixels]
    for pixels in widths:
        most = min(_MOST_PRODUCTS // (pixels * (taps + 1) // 2), MAX_OFFSET // 2 // planes.pitch)
        together = [n for n in range(2, most + 1) if rows % n == 0 and tap_turns == 1]
        for count in [1, *together][-3:]:
            yield _Shape(
                Steps(pixels, x.stride, count, taps, planes.pitch),
                rows // count,
                tap_turns,
                layer.groups,
                layer.group_filters,
                planes.y.stride * layer.depth * planes.pitch,
                copied,
                layer.input.element_bytes,
                layer.depth,
                input_step,
                layer.output.element_bytes,
                x.dilation * pixel_bytes,
                planes.y.dilation * x.outputs * pixel_bytes,
                layer.is_one_line or any(width % pixels for width in planes.widths),
            )


def _copy_cycles(count: int, length: int) -> int:
    return 13 + count // length * (2 * length + 7) + count % length * 8


def _cycles(planes: Planes, shape: _Shape, epilogue: Epilogue) -> float:
    layer, steps, x = planes.layer, shape.steps, planes.x
    turns = shape.row_turns * shape.tap_turns
    tile = turns * multiply(steps)[0] + steps.pixels * (epilogue.cycles + 1) + 17
    tile += (turns > 1) * (turns * _LOOP_CYCLES + steps.pixels + 4)
    line = sum(16 + -(-width // steps.pixels) * tile for width in planes.widths)
    inside = (min((width - 1) * x.stride + x.taps, x.inputs) for width in planes.widths)
    row = sum(_copy_cycles(count, shape.copied) for count in inside)
    y = planes.y
    rows = sum(min((height - 1) * y.stride + y.taps, y.inputs) for height in planes.heights)
    image = layer.channels * rows * row + layer.filters * y.outputs * line
    each_filling = 25 * layer.groups + layer.filters * (35 + (3 + steps.word_step) * shape.words)
    return layer.images * image + planes.fillings * each_filling


def _pack(layer: Gemm, shape: _Shape, epilogue: Epilogue) -> Array | None:
    requant, steps, (y, x) = layer.requantization, shape.steps, layer.lengthwise
    if not (constants := epilogue.constants(requant)):
        return None
    rows = requant.filters.reshape(-1, y.taps, x.taps, layer.depth).swapaxes(2, 3)
    rows = np.pad(rows, [(0, 0)] * 3 + [(0, steps.taps * shape.tap_turns - x.taps)])
    turns = rows.reshape(layer.filters, -1, steps.taps)
    weights = np.pad(turns, ((0, 0), (0, 0), (0, -steps.taps % steps.word_step)))
    weights = as_bytes(weights, "i1")
    weights = np.pad(weights, ((0, 0), (0, shape.filter_bytes - weights.shape[1])))
    filters = np.hstack([as_bytes(np.stack(constants, 1)), weights]).reshape(1, -1)
    # Widening reads on beyond a filter, to fill its last turn.
    beyond = -(-(shape.planes_at // 4 * steps.word_step + 1 - shape.filter_bytes) // 4) * 4
    return pack_blocks([requant.zero_point], np.pad(filters, ((0, 0), (0, max(beyond, 0)))))


@cache
def _code(shape: _Shape, epilogue: Epilogue) -> Code:
    steps, taps = shape.steps, shape.steps.taps * shape.tap_turns
    return asm_function(
        f"planar_s{8 * shape.element}_{steps.rows * shape.row_turns}x{taps}_{steps.pixels}p_dsp",
        PLANAR,
        f"{shape.groups} groups of {shape.group_filters} filters, on {steps.pixels} outputs at a "
        f"time. It requantises by {epilogue.name}.",
        [
            (PLANE, "plane", "the tile's first input, in the row that is next"),
            (FILTER, "filter", "the widened weights of that row"),
            (FREE[: -steps.pixels], "tmp", "temporaries: x is input, w is weights"),
            (steps.accumulators, "acc", "an accumulator for each output; between filters, spare"),
        ],
        _STACK.around(_Emitter(shape, epilogue).body()),
        _NOTE,
        epilogue.note,
    )


_CONSTANTS = "bias", "multiplier", "addend_or_shifts"
_STACK = Stack(
    *_CONSTANTS,
    *("scratch", "runs", "weights", "first_output", "zero_point", "offset", "filters"),
    *("lines", "line", "output_line", "left", "output", "row_turns", "tap_turns"),
)


class _Emitter(NamedTuple):
    shape: _Shape
    epilogue: Epilogue

    def body(self) -> Lines:
        shape, (weights,), (spare,) = self.shape, named("weights", FREE[0]), named("spare", FREE[1])
        yield f"str r0, {_STACK['scratch']}"
        yield f"str r1, {_STACK['runs']}"
        yield f"str r3, {_STACK['first_output']}"
        yield f"ldr {spare}, [{weights}, #4]"
        yield f"str {spare}, {_STACK['zero_point']}"
        yield f"adds {weights}, #8"
        yield f"str {weights}, {_STACK['weights']}"
        yield f"movs {FREE[2]}, #0"
        yield note("For each group:")
        yield "1:"
        yield from self._copy(offset=FREE[2])
        if shape.group_filters > 1:
            yield from set_constant(spare, shape.group_filters)
            yield f"str {spare}, {_STACK['filters']}"
            yield "6:"
        yield from self._filter()
        if shape.group_filters > 1:
            yield from _STACK.count_down("filters", spare, 6)
        if shape.groups > 1:
            (offset,), size = named("offset", FREE[2]), shape.depth * shape.element
            yield f"ldr {offset}, {_STACK['offset']}"
            yield from set_constant(spare, shape.groups * size)
            yield f"adds {offset}, #{size}"
            yield f"cmp {offset}, {spare}"
            yield "bne 1b"

    def _copy(self, offset: str) -> Lines:
        """Copies the channels at `offset` to the planes."""
        shape, (offset,), (runs,) = self.shape, named("offset", offset), named("runs", "r0")
        source, row, count = (
            named(*pair)[0] for pair in (("source", "r1"), ("row", "r2"), ("count", "r3"))
        )
        values = named("x", *FREE[3:9])
        load = "ldrsb" if shape.element == 1 else "ldrh"

        def turn(length: int) -> Lines:
            for first in range(0, length, len(values)):
                run = list(zip(range(first, length), values, strict=False))
                yield from (f"{load} {x}, [{source}, #{n * shape.input_step}]" for n, x in run)
                yield from (f"strh {x}, [{row}, #{ELEMENT * n}]" for n, x in run)
            yield from add_constant(source, source, length * shape.input_step)
            yield f"adds {row}, #{ELEMENT * length}"
            yield f"subs {count}, #{length}"

        yield f"str {offset}, {_STACK['offset']}"
        yield f"ldr {runs}, {_STACK['runs']}"
        yield note("For each run, copy whole turns and then single inputs:")
        yield "2:"
        yield f"ldm {runs}!, {{{source}, {row}, {count}}}"
        yield f"add {source}, {offset}"
        yield f"subs {count}, #{shape.copied}"
        yield "blt 4f"
        yield from ("3:", *turn(shape.copied), "bge 3b")
        yield "4:"
        yield f"adds {count}, #{shape.copied}"
        yield "beq 2b"
        yield "bmi 5f"
        yield from ("3:", *turn(1), "bne 3b")
        yield "b 2b"
        yield "5:"

    def _filter(self) -> Lines:
        shape, (output,), (count,) = self.shape, named("output", FREE[0]), named("count", FREE[1])
        yield from self._widen()
        yield f"ldr {FILTER}, {_STACK['scratch']}"
        yield f"ldr {output}, {_STACK['first_output']}"
        yield f"ldr {count}, {_STACK.argument(5)} /* lines */"
        yield f"str {count}, {_STACK['lines']}"
        yield f"adds {count}, {output}, #{shape.output_element}"
        yield f"str {count}, {_STACK['first_output']}"
        yield from add_constant(PLANE, FILTER, shape.planes_at)
        yield note("For each line, and each tile of it:")
        yield "7:"
        yield f"ldr {count}, {_STACK.argument(4)} /* pixels */"
        yield f"str {PLANE}, {_STACK['line']}"
        yield f"str {output}, {_STACK['output_line']}"
        yield "8:"
        yield f"str {count}, {_STACK['left']}"
        yield f"str {output}, {_STACK['output']}"
        yield from self._accumulate()
        yield from self._store(output, count)
        yield f"ldr {PLANE}, {_STACK['line']}"
        yield f"ldr {output}, {_STACK['output_line']}"
        yield from add_constant(PLANE, PLANE, shape.line_step)
        yield from add_constant(output, output, shape.output_line_step)
        yield from _STACK.count_down("lines", count, 7)

    def _widen(self) -> Lines:
        """Takes the next filter's constants to the frame, and its weights to the scratch."""
        (turns, length), (weights,), left = self.shape.widening, named("weights", PLANE), FREE[-1]
        step = self.shape.steps.word_step
        loaded = named("w", *FREE[: step * (length - 1) + 2])
        words = loaded[::step][:length]
        constants = ", ".join(named("word", *FREE[: len(_CONSTANTS)]))
        yield note("For each filter, widen its weights:")
        yield f"ldr {weights}, {_STACK['weights']}"
        yield f"ldr {FILTER}, {_STACK['scratch']}"
        yield f"ldm {weights}!, {{{constants}}}"
        for word, name in zip(named("word", *FREE), _CONSTANTS, strict=False):
            yield f"str {word}, {_STACK[name]}"
        if turns > 1:
            yield from (*set_constant(left, turns), "2:")
        for index, word in enumerate(loaded):
            yield f"ldrsb {word}, [{weights}, #{index}]"
        for word, top in zip(words, loaded[1::step], strict=False):
            yield f"pkhbt {word}, {word}, {top}, lsl #16"
        yield f"stm {FILTER}!, {{{', '.join(words)}}}"
        if turns > 1:
            yield from (f"adds {weights}, #{step * length}", f"subs {left}, #1", "bne 2b")
        moved = turns * step * length * (turns > 1)
        yield from add_constant(weights, weights, self.shape.filter_bytes - moved)
        yield f"str {weights}, {_STACK['weights']}"

    def _accumulate(self) -> Lines:
        """Leaves `FILTER` where it was, and `PLANE` at the next tile."""
        shape, steps, (spare,) = self.shape, self.shape.steps, named("spare", FREE[0])
        tile_step, rows_step = ELEMENT * steps.pixels * steps.stride, steps.rows * steps.pitch
        if shape.row_turns == shape.tap_turns == 1:
            yield from multiply(steps, _STACK["bias"])[1]
            yield from add_constant(PLANE, PLANE, tile_step)
            return

        def repeat(name: str, turns: int, label: int, body: list[str]) -> list[str]:
            start = [*set_constant(spare, turns), f"str {spare}, {_STACK[name]}", f"{label}:"]
            return [*start, *body, *_STACK.count_down(name, spare, label)] if turns > 1 else body

        first, *others = steps.accumulators
        yield f"ldr {first}, {_STACK['bias']}"
        yield from (f"mov {total}, {first}" for total in others)
        along = ELEMENT * steps.taps * (shape.tap_turns > 1)
        turn = [*multiply(steps)[1], *add_constant(FILTER, FILTER, steps.weight_bytes)]
        rows = repeat("tap_turns", shape.tap_turns, 2, [*turn, *add_constant(PLANE, PLANE, along)])
        rows += add_constant(PLANE, PLANE, rows_step - along * shape.tap_turns)
        yield from repeat("row_turns", shape.row_turns, 3, rows)
        yield from add_constant(PLANE, PLANE, tile_step - rows_step * shape.row_turns)
        yield from add_constant(FILTER, FILTER, -4 * shape.words)

    def _store(self, output: str, count: str) -> Lines:
        """Requantises and stores a tile, and goes back for the next if the line has one."""
        shape, totals = self.shape, self.shape.steps.accumulators
        store, step = f"str{'bh'[shape.output_element - 1]}", shape.output_step
        pair = named("multiplier", FREE[2]) + named("addend_or_shifts", FREE[3])
        (zero_point,) = named("zero_point", FREE[0])
        has_zero_point = not isinstance(self.epilogue, Fitted)
        yield f"ldr {pair[0]}, {_STACK['multiplier']}"
        yield f"ldr {pair[1]}, {_STACK['addend_or_shifts']}"
        yield f"ldr {count}, {_STACK['left']}"
        if has_zero_point:
            yield f"ldr {zero_point}, {_STACK['zero_point']}"
        else:
            yield f"ldr {output}, {_STACK['output']}"
        for total in totals:
            yield from self.epilogue.lines(total, pair, zero_point, 0)
        yield from [f"ldr {output}, {_STACK['output']}"] * has_zero_point
        yield f"subs {count}, #{len(totals)}"
        yield from ["blt 2f"] * shape.has_partial_tile
        moved = 0
        for number, total in enumerate(totals):
            if number * step - moved > MAX_OFFSET:
                yield from add_constant(output, output, number * step - moved)
                moved = number * step
            yield f"{store} {total}, [{output}, #{number * step - moved}]"
        yield from add_constant(output, output, len(totals) * step - moved)
        yield "bgt 8b"
        if shape.has_partial_tile:
            yield "b 3f"
            yield note("A tile that is not whole:")
            yield "2:"
            for missing, total in zip(range(len(totals) - 1, 0, -1), totals, strict=False):
                yield f"{store} {total}, [{output}]"
                if missing > 1:
                    yield f"cmn {count}, #{missing}"
                    yield "beq 3f"
                    yield from add_constant(output, output, step)
            yield "3:"
