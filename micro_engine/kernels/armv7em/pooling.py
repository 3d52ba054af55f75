"""Max and average pooling, four channels at a time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.assembly import Lines, function, unroll
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.sums import is_int8
from micro_engine.kernels.thumb import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.windows import offer_taps
from micro_engine.program import Code

_UNROLLED_TAPS = 16
_MAX_AVERAGED = 256  # int8 values whose sum fits an int16


def candidates(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.MaxPool2D | ops.AveragePool2D)
    window, channels = node.op.window(node.inputs), node.output.shape[3]
    y, x, average = window.y, window.x, isinstance(node.op, ops.AveragePool2D)
    taps, padded = y.taps * x.taps, y.before or y.after or x.before or x.after
    if not is_int8(node) or channels < 4 or not 2 <= taps <= _MAX_AVERAGED or (average and padded):
        return
    yield offer_taps(
        node,
        _loop(taps, channels, x.stride * channels, average),
        np.zeros(1, np.int8),
        cost=node.output.type.size / 4 * (4.5 * taps + (26 if average else 10)),
        value_dependent=False,
    )


@cache
def _loop(taps: int, channels: int, stride: int, average: bool) -> Code:
    table, channel, out, count, pixel, at, even, odd, reciprocal, turn, *values = REGISTERS
    straight, turns, length = unroll(taps, _UNROLLED_TAPS)

    def take(entries: range) -> Lines:
        for start in range(0, len(entries), len(values)):
            run = list(zip(values, entries[start:], strict=False))
            yield from (f"ldr {value}, [{table}, #{4 * entry}]" for value, entry in run)
            yield from (f"ldr {value}, [{value}, {at}]" for value, _ in run)
            for value, _ in run:
                if average:
                    yield f"sxtab16 {even}, {even}, {value}"
                    yield f"sxtab16 {odd}, {odd}, {value}, ror #8"
                else:
                    yield f"ssub8 {odd}, {value}, {even}"
                    yield f"sel {even}, {value}, {even}"

    def divide() -> Lines:
        """The reciprocal is a shade too large, which rounds halves away from zero."""
        for lane, value in enumerate(values):
            yield f"sxth {value}, {(even, odd)[lane % 2]}" + (", ror #16" if lane > 1 else "")
            yield f"add {value}, {value}"
            yield f"smmulr {value}, {value}, {reciprocal}"
        yield f"mov {even}, {values[0]}"
        yield from (f"bfi {even}, {values[lane]}, #{8 * lane}, #8" for lane in (1, 2, 3))

    def word() -> Lines:
        yield f"add {at}, {pixel}, {channel}"
        yield from (
            [f"movs {even}, #0", f"movs {odd}, #0"] if average else [f"mov {even}, #0x80808080"]
        )
        yield from take(range(straight))
        if turns:
            yield f"mov {turn}, #{turns}"
            yield "3:"
            yield from take(range(straight, straight + length))
            yield f"adds {table}, #{4 * length}"
            yield f"subs {turn}, #1"
            yield "bne 3b"
            yield from add_constant(table, table, -4 * length * turns)
        if average:
            yield from divide()
        yield f"str {even}, [{out}, {channel}]"

    def body() -> Lines:
        if average:
            yield from set_constant(reciprocal, (1 << 31) // taps + 1)
        yield f"movs {pixel}, #0"
        yield "1:"
        yield from set_constant(channel, channels - 4)
        yield "2:"
        yield from word()
        yield f"subs {channel}, #4"
        yield "bge 2b"
        if channels % 4:  # the lowest channels are done by a word that repeats some
            yield f"cmn {channel}, #4"
            yield f"mov {channel}, #0"
            yield "bne 2b"
        yield from add_constant(out, out, channels)
        yield from add_constant(pixel, pixel, stride)
        yield f"subs {count}, #1"
        yield "bne 1b"

    return function(
        f"{'average' if average else 'max'}_of_{taps}",
        "const int8_t *const *taps, const void *unused, int8_t *out, int32_t count",
        f"`count` pixels of {channels} channels.",
        Stack().around(body()),
    )
