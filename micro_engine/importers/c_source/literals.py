"""The values of C's integer and string literals."""

import re
from collections.abc import Iterator

from micro_engine.errors import Error, require

WIDTHS = (1, 2, 4, 8)  # of an array's elements, in bytes

_PIECE = 1 << 20  # of text that is split at a time, which bounds the memory taken
_LONGEST = 128  # of an element, without its white space

# Casts in C's and C++'s spellings, a sign, the digits, and a suffix.
_INTEGER = re.compile(
    rb"""(?:\([a-z_][\w:]*+\) | (?:[a-z_][\w:<>]*+)?\()*+
    ([-+]?) (?:0x([0-9a-f]++) | 0b([01]++) | (0[0-7]*+) | ([1-9][0-9]*+)) [ul]{0,3} \)*+""",
    re.VERBOSE,
)
_PLAIN_ESCAPE = rb"""[abfnrtv'"]|x[0-9a-fA-F]{2}(?![0-9a-fA-F])|[0-3]|[4-7](?![0-7]{2})"""
_OTHER_ESCAPE = re.compile(rb"\\(?!%s)(x[0-9a-fA-F]++|.?)" % _PLAIN_ESCAPE, re.DOTALL)


def integer(text: bytes) -> int | None:
    """The value of a literal such as `0x1C`, `-3`, `28u` or `(char)0x80`; None for other text."""
    text = text.strip()
    if len(text) > _LONGEST or re.search(rb"\b\d\w*+\s++\w", text):  # a comma is missing
        return None
    if not (found := _INTEGER.fullmatch(b"".join(text.lower().split()))):
        return None
    sign, *digits = found.groups()
    return next(int(sign + d, base) for d, base in zip(digits, (16, 2, 8, 10), strict=True) if d)


def unescape(text: bytes) -> bytes | None:
    """The bytes of what stands between a literal's quotes; None if an escape is not one byte."""

    def plain(found: re.Match[bytes]) -> bytes:
        escape = found[1]
        value = int(escape[1:], 16) if escape[1:] else {b"?": 63, b"e": 27}.get(escape, 256)
        return b"\\%03o" % value if value < 256 else b"\\x"  # which does not decode

    # Each backslash that is left then begins an escape, and Python reads those as C does.
    text = _OTHER_ESCAPE.sub(plain, text.replace(b"\\\\", b"\\134"))
    try:
        return text.decode("unicode_escape").encode("latin-1")
    except UnicodeError:
        return None


class _Elements(dict[bytes, bytes]):
    """The little-endian bytes of each spelling of an element. An array of bytes has only a few."""

    def __init__(self, width: int) -> None:
        self._width, self._end = width, 1 << 8 * width

    def __missing__(self, text: bytes) -> bytes:
        value, shown = integer(text), b" ".join(text.strip()[:40].split()).decode("latin-1")
        if value is None:
            raise Error(f"it holds {shown!r} where a number should be")
        require(
            -self._end <= 2 * value < 2 * self._end,
            f"it holds {shown}, which does not fit in {8 * self._width} bits",
        )
        self[text] = (value % self._end).to_bytes(self._width, "little")
        return self[text]


def pack(elements: bytes, width: int) -> bytes:
    """A list of integers, parted by commas, as it lies in a little-endian processor's memory."""
    pieces = _pieces(elements.rstrip().removesuffix(b","))
    return b"".join(b"".join(map(_Elements(width).__getitem__, each)) for each in pieces)


def _pieces(text: bytes) -> Iterator[list[bytes]]:
    start = 0
    while (end := text.find(b",", start + _PIECE)) >= 0:
        yield text[start:end].split(b",")
        start = end + 1
    yield text[start:].split(b",")
