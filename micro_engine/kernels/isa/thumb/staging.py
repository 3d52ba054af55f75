"""Functions that stage a panel of packed weights: they read it from flash once, into scratch."""

from collections.abc import Callable, Sequence

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, copy_words, set_constant
from micro_engine.kernels.microkernel import STAGE, Staging
from micro_engine.kernels.source import Lines, asm_function, note, unroll
from micro_engine.program import Code

STAGED, PANEL, _END, _ITERATIONS, *WORDS = REGISTERS
_REGISTERS = [(STAGED, "staged", "the next word of scratch"), (PANEL, "panel", "that of flash")]

COPY = asm_function(
    "stage_x32_thumb",
    STAGE,
    "Copies a panel as it is. The C library's memcpy may well move a byte at a time.",
    [*_REGISTERS, ("r2", "bytes", "those that are left")],
    copy_words(f"ldr r2, [{PANEL}]"),
)


def copying(panel_bytes: int, panels: int = 1) -> Staging:
    """For a microkernel that reads the same layout from flash and from scratch."""
    return Staging(COPY, panel_bytes, panels * (50 + 0.7 * panel_bytes))


def expanding(
    title: str,
    comment: str,
    expand: Callable[[int], Lines],
    *,
    header: int,
    before: int,
    steps: int,
    unrolled: int,
    after: int,
    held: Sequence[str] = (),
) -> Code:
    """Copies `header` words. Then for each block of filters it copies `before` words, expands the
    weights of `steps` steps, and copies `after` words.

    `expand` takes a number of steps, up to `unrolled`. It may use WORDS, and moves both pointers.
    The registers `held` get as many words, which come before the weights and are not copied.
    """
    straight, iterations, length = unroll(steps, unrolled)

    def copy(words: int) -> Lines:
        for first in range(0, words, len(WORDS)):
            run = ", ".join(WORDS[: words - first])
            yield from (f"ldm {PANEL}!, {{{run}}}", f"stm {STAGED}!, {{{run}}}")

    def body() -> Lines:
        yield f"ldr {_END}, [{PANEL}]"
        yield f"add {_END}, {PANEL}"
        yield from copy(header)
        yield note("For each block of filters:")
        yield "1:"
        yield from copy(before)
        yield from [f"ldm {PANEL}!, {{{', '.join(held)}}}"] * bool(held)
        if straight:
            yield from expand(straight)
        if iterations:
            yield from set_constant(_ITERATIONS, iterations)
            yield "2:"
            yield from expand(length)
            yield f"subs {_ITERATIONS}, #1"
            yield "bne 2b"
        yield from copy(after)
        yield f"cmp {PANEL}, {_END}"
        yield "bne 1b"

    registers = [
        *_REGISTERS,
        (_END, "end", "of the panel"),
        (_ITERATIONS, "iterations", "those that are left of the loop over k"),
    ]
    return asm_function(title, STAGE, comment, registers, Stack().around(body()))
