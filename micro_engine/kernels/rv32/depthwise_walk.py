"""3x3 depthwise convolution with a channel's weights in registers. Each input is loaded once."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import Lines, function, note
from micro_engine.kernels.blocks import stream
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.rv32.machine import RiscV
from micro_engine.kernels.scalar import requantize
from micro_engine.kernels.scalar.depthwise import pack_channels
from micro_engine.kernels.scalar.machine import Slots
from micro_engine.kernels.strips import Product
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.kernels.windows import offer_lines
from micro_engine.ops.window import Axis
from micro_engine.program import Code

_MAX_CHANNELS = 1023  # keeps a step of two pixels within an immediate


def candidates(machine: RiscV, node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or not (product := Product.of(node)).is_depthwise:
        return
    y, x, channels = product.window.y, product.window.x, product.channels
    if (y.taps, x.taps, x.dilation) != (3, 3, 1) or channels > _MAX_CHANNELS:
        return
    if x.stride > 2 or x.before > 1 or x.after > 1 or x.inputs < 2:
        return
    yield offer_lines(
        node,
        _loop(machine, x, channels),
        None,
        partial(_pack, Sums.of(node), node.inputs[0].type.zero_point),
        cost=product.images * y.outputs * channels * (45 + x.outputs * (32 + 3 * x.stride)),
        value_dependent=False,
    )


def _pack(sums: Sums, padding: int) -> Array:
    return stream([padding], pack_channels(sums))


@cache
def _loop(machine: RiscV, x: Axis, channels: int) -> Code:
    """Walks along the line. Each column of three inputs is added to every output that needs it."""
    m, r = machine, machine.registers
    slots = Slots(machine, "lines", "out", "channel")
    weights, lines = m.sums[:9], m.sums[9:12]
    current, following, end, padding = m.sums[12:]
    inputs, products = (r.result, r.spare, r.at), ("t2", "ra")

    def column(offset: int | None, updates: Sequence[tuple[str, str, int]]) -> Lines:
        """For each (total, base, tap): total = base + the column times that tap's weights.
        The column is `offset` pixels from `lines`, or is padding."""
        if offset is not None:
            for value, line in zip(inputs, lines, strict=True):
                yield f"lb {value}, {offset * channels}({line})"
        pending = ""  # each addition waits for one more multiplication
        for number in range(3 * len(updates)):
            (total, base, tap), row, product = (
                updates[number // 3],
                number % 3,
                products[number % 2],
            )
            value = padding if offset is None else inputs[row]
            yield f"mul {product}, {value}, {weights[3 * row + tap]}"
            yield from [pending] * bool(pending)
            pending = f"add {total}, {total if row else base}, {product}"
        yield pending

    def advance(pixels: int) -> Lines:
        for line in lines:
            yield from m.add_constant(line, line, pixels * channels)

    def begin() -> Lines:
        """Takes the columns that come before the first output's last `stride`."""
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
        yield from requantize.finish(m, r.value)

    def body() -> Lines:
        yield from slots.store(r.result, "lines")
        yield from slots.store(r.value, "out")
        yield from m.load(padding, r.spare, 4)
        yield from m.add_constant(r.stream, r.spare, 8)
        yield from m.constant(r.at, 0)
        yield note("For each channel:")
        yield "1:"
        yield from slots.store(r.at, "channel")
        yield from slots.load(r.result, "lines")
        yield from slots.load(r.out, "out")
        yield from (f"lw {line}, {4 * row}({r.result})" for row, line in enumerate(lines))
        yield from (f"lb {weight}, {tap}({r.stream})" for tap, weight in enumerate(weights))
        yield from (f"add {pointer}, {pointer}, {r.at}" for pointer in (*lines, r.out))
        yield from m.add_constant(r.stream, r.stream, 12)
        yield from requantize.load_record(m)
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
        yield from m.add_constant(r.stream, r.stream, 12)
        yield from m.add_constant(r.at, r.at, 1)
        yield from m.constant(r.result, channels)
        yield from m.branch("unequal", r.at, r.result, "1b")

    return function(
        "depthwise_3x3",
        "const int8_t *const *lines, const void *stream, int8_t *out",
        f"A line of {x.outputs} pixels of {channels} channels.",
        m.frame(len(slots.names), body(), requantize.subroutine(m)),
    )
