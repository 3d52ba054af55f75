"""Int8 3x3 depthwise convolution for RV32, whose registers can hold a channel's nine weights."""

from collections.abc import Iterator, Sequence
from functools import cache

from micro_engine.kernels.isa.swar import requantize
from micro_engine.kernels.isa.swar.dwconv_s8 import pack_channels
from micro_engine.kernels.isa.swar.machine import Slots, register_map
from micro_engine.kernels.isa.swar.rv32 import Rv32
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import LineMicrokernel
from micro_engine.kernels.packing import pack_blocks
from micro_engine.kernels.prototypes.window import LINE
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.ops.window import Axis
from micro_engine.program import Code

_MAX_CHANNELS = 1023  # keeps a step of two pixels within an immediate


def microkernels(layer: Window, machine: Rv32) -> Iterator[LineMicrokernel]:
    y, x, channels = layer.y, layer.x, layer.channels
    if layer.function != "dwconv" or not layer.takes_int8_to("int8") or channels > _MAX_CHANNELS:
        return
    if (y.taps, x.taps, x.dilation) != (3, 3, 1) or x.inputs < 2:
        return
    if x.stride <= 2 and x.before <= 1 and x.after <= 1:
        yield LineMicrokernel(
            _code(machine, x, channels, 1 + layer.has_nine_bits),
            layer.images * y.outputs * channels * (45 + x.outputs * (32 + 3 * x.stride)),
            lambda: pack_blocks([layer.input.zero_point], pack_channels(layer.requantization)),
        )


@cache
def _code(machine: Rv32, x: Axis, channels: int, size: int) -> Code:
    """Slides along the line. Each column is loaded once, and added to each output that needs it."""
    m, r = machine, machine.registers
    slots = Slots(machine, "lines", "output", "channel")
    weights, lines = m.accumulators[:9], m.accumulators[9:12]
    current, following, end, padding = m.accumulators[12:]
    inputs, products = (r.result, r.spare, r.at), ("t2", "ra")

    def column(offset: int | None, updates: Sequence[tuple[str, str, int]]) -> Lines:
        """For each (total, base, tap): total = base + the column times that tap's weights.
        The column is `offset` pixels from `lines`, or is padding."""
        if offset is not None:
            for value, line in zip(inputs, lines, strict=True):
                yield f"lb {value}, {offset * channels}({line})"
        pending = ""  # each addition is delayed by one multiplication, to avoid a stall
        for number in range(3 * len(updates)):
            (total, base, tap), row = updates[number // 3], number % 3
            product = products[number % 2]
            value = padding if offset is None else inputs[row]
            yield f"mul {product}, {value}, {weights[3 * row + tap]}"
            yield from [pending] * bool(pending)
            pending = f"add {total}, {total if row else base}, {product}"
        yield pending

    def advance(pixels: int) -> Lines:
        for line in lines:
            yield from m.add_constant(line, line, pixels * channels)

    def begin() -> Lines:
        """Accumulates the first window's columns, but for the last `stride` of them."""
        yield from column(None if x.before else 0, [(current, r.start, 0)])
        if x.stride == 1:
            yield from column(1 - x.before, [(current, current, 1), (following, r.start, 0)])
        yield from advance(3 - x.stride - x.before)

    def output(is_last: bool) -> Lines:
        if x.stride == 1:
            later = [(current, following, 1), (following, r.start, 0)]
        else:
            yield from column(0, [(current, current, 1)])
            later = [(current, r.start, 0)]
        updates = [(r.value, current, 2), *([] if is_last else later)]
        yield from column(None if is_last and x.after else x.stride - 1, updates)
        yield from requantize.store_output(m, r.value)

    def body() -> Lines:
        yield from slots.store(r.result, "lines")
        yield from slots.store(r.value, "output")
        yield from m.load(padding, r.spare, 4)
        yield from m.add_constant(r.weights, r.spare, 8)
        yield from m.constant(r.at, 0)
        yield note("For each channel:")
        yield "1:"
        yield from slots.store(r.at, "channel")
        yield from slots.load(r.result, "lines")
        yield from slots.load(r.out, "output")
        yield from (f"lw {line}, {4 * row}({r.result})" for row, line in enumerate(lines))
        for tap, weight in enumerate(weights):  # each has `size` bytes
            yield f"l{'bh'[size - 1]} {weight}, {size * tap}({r.weights})"
        yield from (f"add {pointer}, {pointer}, {r.at}" for pointer in (*lines, r.out))
        yield from m.add_constant(r.weights, r.weights, 8 * size + 4)
        yield from requantize.load_constants(m)
        yield from begin()
        if x.outputs > 1:
            yield from m.add_constant(end, r.out, (x.outputs - 1) * channels)
            yield "2:"
            yield from output(is_last=False)
            yield from m.add_constant(r.out, r.out, channels)
            yield from advance(x.stride)
            yield from m.branch("unequal", r.out, end, "2b")
        yield from output(is_last=True)
        yield from slots.load(r.at, "channel")
        yield from m.add_constant(r.weights, r.weights, 12)
        yield from m.add_constant(r.at, r.at, 1)
        yield from m.constant(r.result, channels)
        yield from m.branch("unequal", r.at, r.result, "1b")

    return asm_function(
        f"dwconv_s8_3x3_c{channels}_{m.name}",
        LINE,
        f"A line of {x.outputs} pixels of {channels} channels, with stride {x.stride}.",
        [
            *register_map(m, at="the channel; an input", out="the next output")[:-1],
            (weights, "w", "the channel's weights, row by row"),
            (lines, "line", "the next column of each input line"),
            ((current, following), "acc", "the accumulators of this output and of the next"),
            (end, "end", "the address of the line's last output"),
            (padding, "padding", "the input's zero point"),
        ],
        m.frame(len(slots.names), body(), requantize.subroutine(m)),
    )
