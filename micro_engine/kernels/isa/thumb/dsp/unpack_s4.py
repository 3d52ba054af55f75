"""Unpacks a panel of four-bit weights with the DSP extension. `kernels/nibbles.py` has its form."""

from functools import cache

from micro_engine.kernels.isa.thumb.assembly import count_off
from micro_engine.kernels.isa.thumb.staging import PANEL, STAGED
from micro_engine.kernels.microkernel import STAGE, Unpacker
from micro_engine.kernels.source import Lines, asm_function, note

_NOTE = """
After its size, a panel of four-bit weights has runs: a word with two counts, so many words to copy,
and so many words of nibbles. A word's low nibbles become one word of weights, and its high ones the
next. A nibble is its weight plus 8.
"""
_COUNT, _LOW, _WORDS = "r2", "r3", ("r4", "r5", "r6", "r7")
_MASK, _EIGHTS, _EXPANDED, _END = "r8", "r9", "r12", "lr"


@cache
def unpacker(overlaid: bool = False) -> Unpacker:
    """To int8, or if `overlaid` to halfwords of 256 * b + a, in which a borrows from b."""
    bits = 16 if overlaid else 8

    def copy(words: int) -> Lines:
        listed = ", ".join(_WORDS[:words])
        yield from (f"ldm {PANEL}!, {{{listed}}}", f"stm {STAGED}!, {{{listed}}}")

    def expand(words: int) -> Lines:
        yield f"ldm {PANEL}!, {{{', '.join(_WORDS[:words])}}}"
        for index, word in enumerate(_WORDS[:words]):
            yield from (f"and {_LOW}, {word}, {_MASK}", f"and {word}, {_MASK}, {word}, lsr #4")
            for half, value in enumerate((_LOW, word)):
                yield f"ssub{bits} {value}, {value}, {_EIGHTS}"
                yield f"str {value}, [{STAGED}, #{8 * index + 4 * half}]"
        yield f"adds {STAGED}, #{8 * words}"

    def body() -> Lines:
        yield "push {r4-r9, lr}"
        yield from (f"mov {_MASK}, #0x0F0F0F0F", f"mov {_EIGHTS}, #0x08080808")
        yield from (f"ldr {_END}, [{PANEL}]", f"add {_END}, {PANEL}", f"adds {PANEL}, #4")
        yield note("For each run:")
        yield "3:"
        yield from (f"ldrh {_COUNT}, [{PANEL}]", f"ldrh {_EXPANDED}, [{PANEL}, #2]")
        yield f"adds {PANEL}, #4"
        for words in (len(_WORDS), 1):
            yield from count_off(_COUNT, words, copy(words))
        yield f"mov {_COUNT}, {_EXPANDED}"
        for words in (len(_WORDS), 1):
            yield from count_off(_COUNT, words, expand(words))
        yield from (f"cmp {PANEL}, {_END}", "bne 3b", "pop {r4-r9, pc}")

    code = asm_function(
        f"unpack_s4{'_overlaid' * overlaid}_dsp",
        STAGE,
        f"Unpacks a panel of four-bit weights to {'overlaid pairs' if overlaid else 'int8'}.",
        [
            (STAGED, "staged", "the next word of scratch"),
            (PANEL, "panel", "that of flash"),
            (_COUNT, "count", "the words that are left to copy, and then to expand"),
            (_LOW, "low", "a word's low nibbles"),
            (_WORDS, "word", "words of the panel"),
            (_MASK, "mask", "of each byte's low nibble"),
            (_EIGHTS, "eights", "8 in each byte"),
            (_EXPANDED, "expanded", "the run's words of nibbles"),
            (_END, "end", "of the panel"),
        ],
        body(),
        _NOTE,
    )
    return Unpacker(code, cycles=1.2, lane_bytes=bits // 8)
