"""As much of C's preprocessor as finding an array needs. Every step is linear in the text."""

import codecs
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from micro_engine.importers.c_source.literals import integer, unescape

UNDECIDED = b"#"  # stands for each #if, #else or #endif that only the user's build can decide

# A line break that C does not see, in a comment or after a backslash. Line numbers count it.
_HIDDEN_BREAK = b"\r"

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),  # as a redirect in Windows PowerShell writes
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# After a byte above ASCII, 0x5C is taken for the second half of a Shift JIS or GBK character.
_CONTINUATION = re.compile(rb"\\(?<![\x80-\xff]\\)[ \t]*+\n")
_COMMENT_OR_LITERAL = re.compile(
    rb"""//[^\n]*+
    | /\*.*?(?:\*/|\Z)
    | "(?<=R")(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
    | "(?P<string>(?:[^"\\\n]++|\\.)*+)(?P<closed>")?
    | '(?P<character>[^'\\\n]|\\[^\n]\w{0,3})'
    """,
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(rb"\n[ \t\r]*+#[ \t]*+(\w*+)([^\n]*+)")
_DEFINITION = re.compile(rb"\s*+(\w++)(.*)", re.DOTALL)
_TEST = re.compile(rb"(!?) ?(?:defined ?(\w+)|(\w+)(?: ?([=!]=) ?(\w+))?)")


class Source(NamedTuple):
    """C without comments, directives or what they rule out.

    `#define NAME VALUE` has become `;NAME=VALUE;`, and a character literal its number.
    """

    code: bytes
    strings: list[bytes]  # with their escapes; `code` has "INDEX" for each

    def line(self, position: int) -> int:
        return sum(self.code.count(each, 0, position) for each in (b"\n", _HIDDEN_BREAK))


def as_text(data: bytes) -> bytes:
    """The file in an encoding that extends ASCII. Which one does not matter outside comments."""
    encodings = [name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)]
    if re.match(rb"(?:[\t-~]\0){8}", data):
        encodings.append("utf-16-le")
    if encodings:
        return data.decode(encodings[0], "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def preprocess(text: bytes) -> Source:
    strings: list[bytes] = []

    def simplified(found: re.Match[bytes]) -> bytes:
        breaks = _HIDDEN_BREAK * (found[0].count(b"\n") + found[0].count(_HIDDEN_BREAK))
        if found["character"] is not None:
            value = unescape(found["character"])
            return b" %d " % value[0] if value and len(value) == 1 else b"?"
        if found["string"] is None:
            return b" " + breaks
        strings.append(found["string"].replace(_HIDDEN_BREAK, b""))
        return b'"%d"' % (len(strings) - 1) + (b"" if found["closed"] else b"?") + breaks

    text = b"\n" + text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = _COMMENT_OR_LITERAL.sub(simplified, _CONTINUATION.sub(_HIDDEN_BREAK, text))
    return Source(_without_directives(text), strings)


def _without_directives(text: bytes) -> bytes:
    conditions, kept, position = _Conditions(), [], 0
    for found in _DIRECTIVE.finditer(text):
        before, position = text[position : found.start()], found.end()
        kept.append(before if conditions.is_live else _blank(before))
        replacement = conditions.follow(found[1], found[2].replace(_HIDDEN_BREAK, b" "))
        kept += [b"\n", replacement, _blank(found[0][1:])]
    return b"".join([*kept, text[position:] if conditions.is_live else b""])


def _blank(text: bytes) -> bytes:
    return b"\n" * (text.count(b"\n") + text.count(_HIDDEN_BREAK))


class _Branch(NamedTuple):
    """Of an #if. None is for what the file alone does not decide."""

    is_taken: bool | None  # with the branches around it counted in
    is_reached: bool | None  # whether the next #elif or #else is


@dataclass
class _Conditions:
    branches: list[_Branch] = field(default_factory=lambda: [_Branch(True, False)])
    # For each macro that the file settles, its text, or None after #undef.
    macros: dict[bytes, bytes | None] = field(default_factory=dict)
    guard: bytes | None = None  # the macro of an #ifndef that was the last directive

    @property
    def is_live(self) -> bool:
        return self.branches[-1].is_taken is not False

    def follow(self, directive: bytes, operand: bytes) -> bytes:
        """What stands in the code for this directive."""
        guard, self.guard = self.guard, operand.strip() if directive == b"ifndef" else None
        if directive in (b"if", b"ifdef", b"ifndef"):
            return self._enter(self.branches[-1].is_taken, self._test(directive, operand))
        if directive.startswith((b"el", b"endif")) and self.branches[1:]:
            left = self.branches.pop()
            mark = UNDECIDED * (left.is_taken is None and directive == b"endif")
            test = directive == b"else" or self._test(directive[2:], operand)
            return mark if directive == b"endif" else self._enter(left.is_reached, test)
        if self.is_live and directive in (b"include", b"embed"):
            return b"%s %s;" % (directive, operand)
        if self.is_live and directive in (b"define", b"undef"):
            return self._define(directive == b"define", operand, guard)
        return b""

    def _enter(self, is_reached: bool | None, test: bool | None) -> bytes:
        fails = None if test is None else not test
        self.branches.append(_Branch(_both(is_reached, test), _both(is_reached, fails)))
        return UNDECIDED * (test is None or is_reached is None)

    def _define(self, is_defined: bool, operand: bytes, guard: bytes | None) -> bytes:
        if not (found := _DEFINITION.match(operand)):
            return b""
        name, value = found[1], found[2].strip()
        if name == guard and not value and len(self.branches) == 2:
            self.branches[-1] = _Branch(True, False)  # an include guard, which holds in any build
        if self.branches[-1].is_taken:
            self.macros[name] = value if is_defined else None
        else:
            self.macros.pop(name, None)
        return b";%s=%s;" % (name, value) if value else b""

    def _test(self, directive: bytes, operand: bytes) -> bool | None:
        """A number, `defined`, `==` or `!=`. Any longer condition is left to the build."""
        prefix = {b"ifdef": b"defined ", b"ifndef": b"!defined "}.get(directive, b"")
        words = re.sub(rb"[()]", b" ", prefix + operand).split() if len(operand) < 256 else []
        if not (found := _TEST.fullmatch(b" ".join(words))):
            return None
        negated, macro, left, relation, right = found.groups()
        if macro:
            is_defined = self.macros.get(macro) is not None
            return is_defined != bool(negated) if macro in self.macros else None
        a, b = self._number(left), self._number(right or b"0")
        if a is None or b is None or (negated and relation):
            return None
        return (a == b) == bool(negated or relation == b"==")

    def _number(self, word: bytes) -> int | None:
        word = self.macros.get(word) or word
        word = self.macros.get(word) or word  # as in `#define MODEL SMALL`
        return integer({b"true": b"1", b"false": b"0"}.get(word, word))


def _both(a: bool | None, b: bool | None) -> bool | None:
    return False if a is False or b is False else a and b
