"""Copies runs of bytes in words, at any alignment."""

from collections.abc import Iterator, Sequence
from functools import cache

from micro_engine.kernels.layers.movement import Movement
from micro_engine.kernels.prototypes.movement import COPY_RUNS, Copier
from micro_engine.kernels.source import Lines, asm_function, note
from micro_engine.program import Code

_TO, _TO_PITCH, _FROM, _FROM_PITCH, _OUT, _IN, _LEFT, _BYTES, _RUNS = (f"r{n}" for n in range(9))
_WORDS = "r9", "r10", "r12", "lr"


def is_aligned(layer: Movement) -> bool:
    """A run may start at any byte."""
    return False


def microkernels(layer: Movement) -> Iterator[Copier]:
    yield Copier(_code(), 50, run_cycles=_run_cycles)


def _run_cycles(size: int) -> float:
    return 15 * (size // 16) + 8 * (size % 16 // 4) + 5 * (size % 4)


def _move(offsets: Sequence[int], size: str = "") -> Lines:
    pairs = list(zip(_WORDS, offsets, strict=False))
    yield from (f"ldr{size} {word}, [{_IN}, #{at}]" for word, at in pairs)
    yield from (f"str{size} {word}, [{_OUT}, #{at}]" for word, at in pairs)


def _columns(width: int, label: int) -> Lines:
    """Takes columns of `width` bytes down all the runs, while that many are left."""
    yield from [f"b {label + 2}f", f"{label}:", f"mov {_OUT}, {_TO}", f"mov {_IN}, {_FROM}"]
    yield from [f"adds {_TO}, #{width}", f"adds {_FROM}, #{width}"]
    if width == 1:  # two runs a turn, after the first if their number is odd
        yield from [f"lsrs {_LEFT}, {_RUNS}, #1", f"bcc {label + 1}f", *_move([0], "b")]
        yield from [f"add {_IN}, {_FROM_PITCH}", f"add {_OUT}, {_TO_PITCH}", f"beq {label + 2}f"]
        yield f"{label + 1}:"
        yield from [f"ldrb {_WORDS[0]}, [{_IN}]", f"ldrb {_WORDS[1]}, [{_IN}, {_FROM_PITCH}]"]
        yield from [f"strb {_WORDS[1]}, [{_OUT}, {_TO_PITCH}]", f"strb {_WORDS[0]}, [{_OUT}]"]
    else:
        yield from [f"mov {_LEFT}, {_RUNS}", f"{label + 1}:", *_move(range(0, width, 4))]
    twice = ", lsl #1" * (width == 1)
    yield from [
        f"add {_IN}, {_IN}, {_FROM_PITCH}{twice}",
        f"add {_OUT}, {_OUT}, {_TO_PITCH}{twice}",
    ]
    yield from [f"subs {_LEFT}, #1", f"bne {label + 1}b", f"{label + 2}:"]
    yield from [f"subs {_BYTES}, #{width}", f"bge {label}b", f"adds {_BYTES}, #{width}"]


def _rows() -> Lines:
    """Takes all the whole 32 bytes of each run in turn."""
    yield from [f"cmp {_BYTES}, {_RUNS}, lsl #5", "blt 3f", f"mov r11, {_RUNS}", "1:"]
    yield from ["subs r11, #1", f"mla {_OUT}, r11, {_TO_PITCH}, {_TO}"]
    yield from [f"mla {_IN}, r11, {_FROM_PITCH}, {_FROM}", f"lsrs {_LEFT}, {_BYTES}, #5", "2:"]
    yield from [*_move(range(0, 16, 4)), *_move(range(16, 32, 4))]
    yield from [f"adds {_IN}, #32", f"adds {_OUT}, #32", f"subs {_LEFT}, #1", "bne 2b"]
    yield from ["cmp r11, #0", "bne 1b", f"mov {_TO}, {_OUT}", f"mov {_FROM}, {_IN}"]
    yield from [f"and {_BYTES}, {_BYTES}, #31", "3:"]


@cache
def _code() -> Code:
    body = ["push {r4-r11, lr}", f"ldr {_RUNS}, [sp, #36]", f"ldr {_BYTES}, [sp, #40]"]
    body += [note("Long runs, from the last, which leaves the pointers in the first:"), *_rows()]
    body += [note("What is left of them, column by column:")]
    body += [*_columns(16, 4), *_columns(4, 4), *_columns(1, 4), "pop {r4-r11, pc}"]
    registers = [
        (_TO, "to", "the next column's first byte"),
        (_TO_PITCH, "to_pitch", "from one run to the next"),
        (_FROM, "from", "as `to`, in the source"),
        (_FROM_PITCH, "from_pitch", "likewise"),
        ((_OUT, _IN), "at", "the next bytes to write, and to read"),
        (_LEFT, "left", "the turns of the inner loop"),
        (_BYTES, "bytes", "those that are left of each run"),
        (_RUNS, "runs", "their number"),
    ]
    return asm_function("copy_runs_dsp", COPY_RUNS, COPY_RUNS.contract, registers, body)
