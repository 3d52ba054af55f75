"""The size of generated code, and how far a loop may be unrolled before it outgrows a cache."""

import re
from collections.abc import Callable
from functools import cache

from micro_engine.program import Code, with_needs

# The code that may repeat without waiting for flash. The STM32's flash accelerator holds 1 KiB, and
# others more. A loop just larger than such a cache misses on every line, so this leaves a margin.
CACHE_BYTES = 896

_LOW = r"r[0-7]"
_COMPRESSED = r"(?:s[01]|a[0-5])"  # the registers that RISC-V's 16-bit forms can name
# The instructions of two bytes, in Thumb and then in RV32C. Where one has a number in its last
# group, that has to be within the range.
_SHORT_FORMS = [
    (re.compile(pattern), numbers)
    for pattern, numbers in (
        (rf"(?:ldr|str) {_LOW}, \[{_LOW}(?:, #(\d+))?\]", range(0, 128, 4)),
        (rf"(?:ldr|str)h {_LOW}, \[{_LOW}(?:, #(\d+))?\]", range(0, 64, 2)),
        (rf"(?:ldr|str)b {_LOW}, \[{_LOW}(?:, #(\d+))?\]", range(32)),
        (rf"(?:ldr|str) {_LOW}, \[sp, #(\d+)\]", range(0, 1024, 4)),
        (rf"(?:ldr|str)\w* {_LOW}, \[{_LOW}, {_LOW}\]", None),
        (rf"(?:adds|subs|movs|cmp) ({_LOW}), (?:\1, )?#(\d+)", range(256)),
        (rf"(?:adds|subs) {_LOW}, {_LOW}, #(\d+)", range(8)),
        (rf"(?:lsl|lsr|asr|rsb)s {_LOW}, {_LOW}, #\d+", None),
        (rf"(?:adds|subs|muls) {_LOW}, {_LOW}, {_LOW}", None),
        (rf"(?:[a-z]{{3}}s|[su]xt[bh]|tst|cmn) ({_LOW}), (?:\1, )?{_LOW}", None),
        (r"(?:mov|cmp) \w+, [a-z]\w+|add (\w+), (?:\1, )?[a-z]\w+|(?:add|sub) sp, #\d+", None),
        (rf"(?:push|pop|(?:ldm|stm)(?:ia)? {_LOW}!,) {{(?:(?:{_LOW}|lr|pc)(?:, |-)?)+}}", None),
        (r"(?:bx?|b[a-z]{2}|it[te]*) \w+", None),
        (rf"[ls]w {_COMPRESSED}, (\d+)\({_COMPRESSED}\)", range(0, 128, 4)),
        (r"[ls]w \w+, (\d+)\(sp\)", range(0, 256, 4)),
        (r"(?:addi|slli) (\w+), \1, (-?\d+)", range(-32, 32)),
        (rf"sr[al]i ({_COMPRESSED}), \1, \d+|sub ({_COMPRESSED}), \2, {_COMPRESSED}", None),
        (r"li \w+, (-?\d+)", range(-32, 32)),
        (rf"mv \w+, \w+|j \w+|ret|b(?:eq|ne)z? {_COMPRESSED},(?: zero,)? \w+", None),
    )
]
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@cache
def code_bytes(piece: Code) -> int:
    """For assembly, within a few percent. For C it is rough: four bytes for each operator."""
    if piece.fallback_for:
        return 0
    if piece.assembly:
        return sum(map(_instruction_bytes, piece.assembly.splitlines()))
    return 4 * len(re.findall(r"[-+*/%<>=&|^?\[]+", _COMMENT.sub("", piece.text)))


@cache
def linked_bytes(piece: Code) -> int:
    """`code_bytes`, with what a compiler adds to C: the copy of each parameter, each rescaling, and
    an inline helper again for each further call. For C it is mostly within a third."""
    if piece.fallback_for or piece.assembly:
        return code_bytes(piece)
    text = _COMMENT.sub("", piece.text)
    parameters, rescalings = len(re.findall(r"\bp\.", text)), text.count("me_rescale(")
    inlined = sum(
        max(text.count(f"{need.name}(") - 1, 0) * sum(map(linked_bytes, with_needs([need])))
        for need in piece.needs
        if "static inline" in need.text
    )
    return code_bytes(piece) + 8 * parameters + 90 * rescalings + inlined


def refetched_bytes(turns: float, driver_bytes: int, *called: Code | None) -> float:
    """What a driver's loop reads from flash again and again, if it is too large for the cache."""
    size = driver_bytes + sum(code_bytes(piece) for piece in called if piece)
    return turns * size if size > CACHE_BYTES else 0


def unrolling_that_fits(write: Callable[[int], Code], most: int, beside: int = 0) -> int:
    """The most steps, up to `most`, with which `write` gives a function that fits the cache.

    `beside` is the bytes that the driver runs between two calls.
    """
    room = CACHE_BYTES - beside
    while most > 1 and (size := code_bytes(write(most))) > room:
        most = min(most - 1, -(-most * room // size))
    return most


@cache
def _instruction_bytes(line: str) -> int:
    text = _COMMENT.sub("", line).strip()
    if not text or text.endswith(":"):
        return 0
    if text == ".ltorg":  # half of the pools need padding; their literals count with the loads
        return 1
    if re.fullmatch(rf"ldr {_LOW}, =\w+", text):
        return 6
    for pattern, numbers in _SHORT_FORMS:
        found = pattern.fullmatch(text)
        if found and (numbers is None or int(found.groups()[-1] or 0) in numbers):
            return 2
    return 4
