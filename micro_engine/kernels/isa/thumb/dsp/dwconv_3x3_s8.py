"""Int8 3x3 depthwise convolution: the window slides along a line, one channel at a time.

The channel's nine weights stay in five registers. Each column of three inputs is loaded once, and
added to the up to three outputs that it belongs to: its upper two inputs by SMLAD, and its lowest
by SMLABB or SMLABT.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import assembly, staging
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp.requantize import Fitted, Int8Epilogue, epilogues
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import LineMicrokernel
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.window import LINE
from micro_engine.kernels.source import Lines, asm_function, named, note, unroll
from micro_engine.ops.window import Axis
from micro_engine.program import Code

_NOTE = """
The packed weights of a 3x3 depthwise layer open with three words: their size, the input's zero
point in both halfwords, which is the padding, and the output's zero point. Then each channel has,
for weights w[line][column], these words:
  0-2  w[0][column] and w[1][column], for SMLAD       5  the epilogue's multiplier
  3    w[2][0] and w[2][1]                            6  its addend, or its shifts
  4    w[2][2] in the upper half                      7  the bias, unless the epilogue is fitted
With the fitted epilogue, word 4 as a whole is also the accumulator's first value: the compiler
searched for constants whose first value has that upper half.
"""

_UNROLLED_OUTPUTS = 8  # at most
_LEAST_FOR_CONTIGUOUS = 2000  # outputs that it has to serve, since it doubles the code


def microkernels(layer: Window) -> Iterator[LineMicrokernel]:
    y, x, channels = layer.y, layer.x, layer.channels
    if layer.function != "dwconv" or not layer.takes_int8_to("int8"):
        return
    if (y.taps, x.taps, x.dilation) != (3, 3, 1) or max(x.stride, x.before, x.after) > 2:
        return
    if not _is_within_offsets(x, channels, contiguous=False):
        return
    inner_outputs = (y.outputs - y.before - y.after) * x.outputs * channels
    is_large = y.dilation == 1 and inner_outputs > _LEAST_FOR_CONTIGUOUS
    for epilogue in epilogues(layer.requantization):
        fitted = isinstance(epilogue, Fitted)
        contiguous = fitted and is_large and _is_within_offsets(x, channels, contiguous=True)
        each = 7 + 5 * x.stride + epilogue.cycles + (1 if contiguous else 3 if fitted else 9)
        yield LineMicrokernel(
            _code(x, channels, epilogue, False),
            layer.images * y.outputs * channels * (26 + x.outputs * each),
            partial(_pack, layer, epilogue),
            value_dependent=epilogue.value_dependent,
            staging=staging.copying(12 + channels * (28 if fitted else 32)),
            contiguous=_code(x, channels, epilogue, True) if contiguous else None,
        )


def _is_within_offsets(x: Axis, channels: int, contiguous: bool) -> bool:
    """Whether immediate offsets reach across the longest code between two moves of a pointer,
    which is a loop's body with the unrolled outputs before or after it."""
    inputs = min(x.inputs, 2 * _UNROLLED_OUTPUTS * x.stride + 4) + 2 * x.inputs * contiguous - 1
    return channels * max(inputs, min(x.outputs, 2 * _UNROLLED_OUTPUTS + 4)) <= assembly.MAX_OFFSET


def _pack(layer: Window, epilogue: Int8Epilogue) -> Array | None:
    requant = layer.requantization
    w22 = requant.weights[:, 8] << 16  # a fitted first value is one of the 2^16 from here on
    if not (constants := epilogue.constants(requant, near=w22, span=1 << 16)):
        return None
    halves = requant.weights[:, [0, 3, 1, 4, 2, 5, 6, 7]]
    rest = constants if isinstance(epilogue, Fitted) else (w22, *constants[1:], constants.initial)
    header = (layer.input.zero_point & 0xFFFF) * 0x10001, requant.zero_point
    return pack_blocks(header, as_bytes(halves, "<i2"), as_bytes(np.stack(rest, 1)))


def _code(x: Axis, channels: int, epilogue: Int8Epilogue, contiguous: bool) -> Code:
    write = partial(_write, x, channels, epilogue, contiguous)
    return write(unrolling_that_fits(write, _UNROLLED_OUTPUTS))


@cache
def _write(x: Axis, channels: int, epilogue: Int8Epilogue, contiguous: bool, unrolled: int) -> Code:
    """For `contiguous` lines one pointer serves, which frees two registers for the epilogue."""
    emitter = _Emitter(x, channels, epilogue, contiguous, unrolled)
    return asm_function(
        f"dwconv_s8_3x3_c{channels}{'_contiguous' * contiguous}_dsp",
        LINE,
        f"A line of {x.outputs} pixels of {channels} channels, with stride {x.stride}"
        f"{', from lines that follow each other in memory' * contiguous}. Each column is loaded "
        f"once, and added to every output that needs it. It requantises by {epilogue.name}.",
        [
            (emitter.out, "output", "this channel of the next outputs"),
            (emitter.upper, "x01", "a column's inputs from lines 0 and 1"),
            (emitter.lowest, "x2", "its input from line 2"),
            (emitter.done, "acc_done", "the accumulator of the output that has all three columns"),
            (emitter.two, "acc_two", "that of the output that has two"),
            (emitter.one, "acc_one", "that of the output that has one"),
            (emitter.weights[:3], "w_column", "words 0 to 2 of the channel's weights"),
            (emitter.weights[3], "w20_w21", "word 3"),
            (
                emitter.weights[4],
                "w22",
                "word 4: w[2][2] on top, and as a whole a fitted first value",
            ),
            (emitter.pointers, "line", "this channel of the input lines"),
            (emitter.rest[1:2] * contiguous, "multiplier", "word 5"),
            (emitter.rest[2:] * contiguous, "addend", "word 6"),
        ],
        emitter.stack.around(emitter.channels_loop()),
        _NOTE,
        epilogue.note,
    )


class _Emitter:
    _SPILLED = "multiplier", "addend_or_shifts", "bias"
    stack = Stack("weights", "channels", "padding", "zero_point", "end", *_SPILLED)

    def __init__(
        self, x: Axis, channels: int, epilogue: Int8Epilogue, contiguous: bool, unrolled: int
    ) -> None:
        self.unrolled = unrolled  # the most outputs in a loop's body
        self.x, self.channels, self.epilogue, self.contiguous = x, channels, epilogue, contiguous
        self.out, self.upper, self.lowest, self.done, self.two, self.one = REGISTERS[:6]
        self.weights, self.rest = REGISTERS[6:11], REGISTERS[11:]
        self.pointers = self.rest[:1] if contiguous else self.rest
        self.moved = 0  # outputs by which the pointers have advanced

    def channels_loop(self) -> Lines:
        stack, (packed,), (spare,) = self.stack, named("weights", "r1"), named("tmp", "r2")
        (lines,), (output,) = named("lines", "r0"), named("first_output", "r2")
        for row, pointer in enumerate(self.pointers):
            yield f"ldr {pointer}, [{lines}, #{4 * row}]"
        yield f"mov {self.out}, {output}"
        for offset, name in ((4, "padding"), (8, "zero_point")):
            yield f"ldr {spare}, [{packed}, #{offset}]"
            yield f"str {spare}, {stack[name]}"
        yield f"adds {packed}, #12"
        yield from set_constant(spare, self.channels)
        yield f"str {spare}, {stack['channels']}"

        yield note("For each channel:")
        yield "1:"
        spilled = self._SPILLED[: 2 if isinstance(self.epilogue, Fitted) else 3]
        spares = named("word", self.done, self.two, self.one)[: len(spilled)]
        held = list(self.rest[1:]) if self.contiguous else spares
        for index, register in enumerate((*self.weights, *held)):
            yield f"ldr {register}, [{packed}, #{4 * index}]"
        yield f"adds {packed}, #{4 * (5 + len(held))}"
        yield f"str {packed}, {stack['weights']}"
        if not self.contiguous:
            yield from (
                f"str {value}, {stack[name]}" for value, name in zip(held, spilled, strict=True)
            )
        yield from self._line()
        yield f"ldr {packed}, {stack['weights']}"
        yield f"ldr {spare}, {stack['channels']}"
        yield from self._advance(-self.moved, channel=1)
        yield f"subs {spare}, #1"
        yield f"str {spare}, {stack['channels']}"
        yield "bne 1b"

    def _line(self) -> Lines:
        """The code for each output loads the columns that no earlier output has loaded."""
        x = self.x
        for column in range(3 - x.stride):
            yield from self._column(column)
        # Outputs that read no padding have the same code, and can be a loop. The last one or two
        # differ, since they start no further accumulator.
        inner = [
            output
            for output in range(x.outputs - (2 if x.stride == 1 else 1))
            if output * x.stride + 3 - x.stride >= x.before
            and output * x.stride + 2 < x.before + x.inputs
        ]
        _, iterations, length = unroll(len(inner), self.unrolled)
        first = inner[0] if iterations else x.outputs
        yield from self._outputs(range(first))
        if iterations:
            (end,) = named("end", self.upper)
            yield from add_constant(end, self.out, iterations * length * self.channels)
            yield f"str {end}, {self.stack['end']}"
            yield note(f"{iterations} iterations of {length} outputs:")
            yield "2:"
            yield from self._outputs(range(first, first + length))
            yield f"ldr {end}, {self.stack['end']}"
            yield from self._advance(length)
            yield f"cmp {self.out}, {end}"
            yield "bne 2b"
            self.moved = iterations * length
            yield from self._outputs(range(first + self.moved, x.outputs))

    def _advance(self, outputs: int, channel: int = 0) -> Lines:
        for pointer in self.pointers:
            yield from add_constant(
                pointer, pointer, outputs * self.x.stride * self.channels + channel
            )
        yield from add_constant(self.out, self.out, outputs * self.channels + channel)

    def _outputs(self, outputs: range) -> Lines:
        for output in outputs:
            yield note(f"The last columns of output {output}:")
            for column in range(3 - self.x.stride, 3):
                yield from self._column(output * self.x.stride + column)
            yield from self._requantize()
            yield f"strb {self.done}, [{self.out}, #{(output - self.moved) * self.channels}]"

    def _column(self, column: int) -> Lines:
        """`column` counts from the first one of padding."""
        x, upper, lowest, (middle,) = self.x, self.upper, self.lowest, named("x1", self.done)
        if x.before <= column < x.before + x.inputs:
            offset = (column - x.before - self.moved * x.stride) * self.channels
            for row, value in enumerate((upper, middle, lowest)):
                below = row * x.inputs * self.channels if self.contiguous else 0
                pointer = self.pointers[0 if self.contiguous else row]
                yield f"ldrsb {value}, [{pointer}, #{offset + below}]"
            yield f"pkhbt {upper}, {upper}, {middle}, lsl #16"
        else:
            yield f"ldr {upper}, {self.stack['padding']}"
            lowest = upper
        # An output moves from `one` to `two` to `done` as it gets its columns.
        moves = ((self.one, self.weights[4]), (self.two, self.one), (self.done, self.two))
        for tap in (2, 1, 0):
            output, between = divmod(column - tap, x.stride)
            if not between and 0 <= output < x.outputs:
                to, addend = moves[tap]
                if tap == 0 and not isinstance(self.epilogue, Fitted):
                    yield f"smuad {to}, {upper}, {self.weights[0]}"
                else:
                    yield f"smlad {to}, {upper}, {self.weights[tap]}, {addend}"
                half, word = "btt"[tap], self.weights[4 if tap == 2 else 3]
                yield f"smlab{half} {to}, {lowest}, {word}, {to}"

    def _requantize(self) -> Lines:
        pair = self.rest[1:] if self.contiguous else named("word", self.upper, self.lowest)
        if not self.contiguous:
            yield f"ldr {pair[0]}, {self.stack['multiplier']}"
            if not isinstance(self.epilogue, Fitted):
                yield f"ldr {pair[1]}, {self.stack['bias']}"
                yield f"add {self.done}, {pair[1]}"
            yield f"ldr {pair[1]}, {self.stack['addend_or_shifts']}"
        yield from self.epilogue.in_two_registers([self.done], pair, self.stack["zero_point"])
