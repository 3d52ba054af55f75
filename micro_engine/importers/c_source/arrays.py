"""Finds the arrays of preprocessed C by how they begin, and reads them with their lengths."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from micro_engine.errors import Error, require
from micro_engine.importers.c_source.literals import WIDTHS, integer, pack, unescape
from micro_engine.importers.c_source.preprocessing import UNDECIDED, Source

_HEAD_BYTES = 8  # enough to tell a model's format
_DECLARATION = 512  # the characters before an initialiser in which its name is looked for

# Innermost braces, or a file without any, or adjacent strings. The shortest model is longer.
_LISTS = re.compile(rb"(?:\{|\A\s*+\[?+)([^{};\"]{32,}+)")
_STRINGS = re.compile(rb'("\d++"(?:\s*+"\d++")*+)')
_ARRAY = re.compile(rb"\b(\w++)\s*+\[([^\[\]]*+)\]")
_STD_ARRAY = re.compile(rb"\barray\s*+<[^<>,]*+,([^<>]*+)>")
_ATTRIBUTE = re.compile(rb"\b\w++\s*+\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\[\[.*?\]\]")
_CONSTANT = re.compile(rb"\b(\w++)\s*+(?:[A-Z_]++\s*+)?=([^;,={}]{1,64}+);")
_LENGTHS = ("len", "length", "size")

CUT_SHORT = "copy the whole file again, or make it again from the model"


@dataclass(frozen=True)
class Array:
    source: Source
    start: int  # of its elements in the code
    end: int
    width: int  # of an element in bytes; 0 for string literals

    @property
    def elements(self) -> bytes:
        return self.source.code[self.start : self.end]

    @property
    def name(self) -> str:
        """Empty for a bare list."""
        return self._declarator()[0].decode()

    def read(self) -> bytes:
        following = self.source.code[self.end : self.end + _DECLARATION].lstrip()[:1]
        if self.width:
            is_bare = not following and b"{" not in self.source.code[: self.start]
            require(is_bare or following == b"}", f"it has no closing brace; {CUT_SHORT}")
            elements = self.elements.rstrip().removesuffix(b"]") if is_bare else self.elements
            parts = [part for part in elements.split(UNDECIDED) if part.strip()]
            require(
                len(parts) == 1,
                "an #if inside it depends on the build; keep only the lines that the build takes",
            )
            data = pack(parts[0], self.width)
        else:
            require(following in list(map(str.encode, ";,})")), f"it has no end; {CUT_SHORT}")
            data = _text(self.source, self.elements)
        self._check_length(data)
        return data

    def _declarator(self) -> tuple[bytes, bytes]:
        """The array's name, and the text of the size that it is declared with."""
        before = self.source.code[max(self.start - _DECLARATION, 0) : self.start]
        declaration = re.split(rb"[;{}]", before.rstrip(b"{ \t\r\n"))[-1]
        declaration = _ATTRIBUTE.sub(b" ", declaration.rpartition(b"=")[0] or declaration)
        if declarators := _ARRAY.findall(declaration):
            return declarators[-1][0], declarators[-1][1]
        words = re.findall(rb"\b[A-Za-z_]\w*", declaration.rpartition(b">")[2])
        names = [word for word in words if not word.isupper()] or words  # not PROGMEM or the like
        size = _STD_ARRAY.search(declaration)
        return (names[-1] if names else b""), size[1] if size else b""

    def _check_length(self, data: bytes) -> None:
        """A length counts elements or bytes, and may leave out zeros that pad or end the array."""
        width, (name, size) = self.width or 1, self._declarator()
        zeros = min(len(data) - len(data.rstrip(b"\0")), max(width - 1, 1))
        fitting = {len(data) // width, *range(len(data) - zeros, len(data) + 1 + (not self.width))}
        constants = _constants(self.source.code[: self.start] + self.source.code[self.end :])
        statements = [(b"its declaration", constants.get(_key(size)) or {integer(size)})]
        statements += [
            (b"its " + word, constants.get(_key(name + word), set()))
            for word in map(str.encode, _LENGTHS)
            if name
        ]
        for what, values in statements:
            # Each branch of an #if may state its own.
            stated = sorted(value for value in values if value is not None)
            if stated and fitting.isdisjoint(values) and None not in values:
                raise Error(
                    f"it holds {len(data):,} bytes, and {what.decode()} says {stated[0]:,}; "
                    f"{CUT_SHORT}, or correct the length if that is an older model's"
                )


def arrays(source: Source, recognizes: Callable[[bytes], bool]) -> Iterator[Array]:
    """Those whose first bytes it `recognizes`. Only those bytes of any other are read."""
    for found in _LISTS.finditer(source.code):
        start, end = found.span(1)
        head = source.code[start : min(end, start + (1 << 16))].replace(UNDECIDED, b" ")
        first = head.split(b",", _HEAD_BYTES)[:-1]
        for width in WIDTHS:
            with suppress(Error):
                if recognizes(pack(b",".join(first[: _HEAD_BYTES // width]), width)):
                    yield Array(source, start, end, width)
                    break
    for found in _STRINGS.finditer(source.code):
        indices = found[1][:256].split(b'"')[1:-1:2][:_HEAD_BYTES]
        heads = (re.sub(rb"\\x?\Z", b"", source.strings[int(i)][:64]) for i in indices)
        if recognizes(b"".join(unescape(each) or b"" for each in heads)):
            yield Array(source, *found.span(1), 0)


def _text(source: Source, literals: bytes) -> bytes:
    pieces = [unescape(source.strings[int(index)]) for index in literals.split(b'"')[1::2]]
    require(None not in pieces, "it holds an escape that does not stand for one byte")
    return b"".join(filter(None, pieces))


def _key(name: bytes) -> bytes:
    """The same for `model_len`, `MODEL_LEN` and `modelLen`."""
    return name.strip().lower().replace(b"_", b"")


def _constants(code: bytes) -> dict[bytes, set[int | None]]:
    """The values of each variable or macro. None is for one that is not a plain number."""
    found: dict[bytes, set[int | None]] = {}
    for each in _CONSTANT.finditer(_LISTS.sub(b"{", code)):
        found.setdefault(_key(each[1]), set()).add(integer(each[2]))
    return found
