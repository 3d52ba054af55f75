"""A kernel's signature, by which an image finds it in firmware that was built earlier.

It is a hash of the kernel's source without comments and spacing, and with every name that the
source defines replaced by a number. So two kernels have the same signature only if they compute
the same from the same parameters and packed weights. Renaming or new comments break no image.
"""

import hashlib
import re
from functools import cache

from micro_engine.program.code import Code, with_needs
from micro_engine.resources import runtime_files

_LITERAL = r""" "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' """
_COMMENT = re.compile(rf"({_LITERAL}) | /\*.*?\*/ | //[^\n]*", re.DOTALL | re.VERBOSE)
_TOKEN = re.compile(
    rf"""
      {_LITERAL} | \s+
    | \bcall\s*->\s*\w+                              # a member of me_call is not the kernel's name
    | \.?\d(?:[eEpP][+-]|[\w.])* | \w+
    | \+\+ | -- | && | \|\| | -> | (?:<<|>>|[-+*/%&|^<>=!])=? | \S
    """,
    re.VERBOSE,
)

# The names that generated C uses without defining them, other than the runtime's me_ and ME_.
_BORROWED = re.compile(
    r"""
      auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if
    | inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef
    | union|unsigned|void|volatile|while|define|defined|elif|endif|ifdef|ifndef|undef
    | bool|true|false|NULL|memcpy|memmove|memset|\w+_t|U?INT\w+|_\w+|may_alias|aligned
    | call|data|bytes                                # the last two are members of me_span
    """,
    re.VERBOSE,
)


@cache
def signature(kernel: Code) -> tuple[int, int]:
    digest = hashlib.sha256("\0".join(canonical_tokens(kernel)).encode()).digest()
    return int.from_bytes(digest[:4]), int.from_bytes(digest[4:8])


def canonical_tokens(kernel: Code) -> list[str]:
    """The tokens to hash. Names that the kernel defines become $0, $1...; @ ends a directive."""
    pieces = with_needs([kernel])
    own = {piece.name for piece in pieces}
    # What a plug-in's names refer to is not known, so only those that we gave it are replaced.
    is_users = any(piece.is_users for piece in pieces)
    numbers: dict[str, str] = {}

    def canonical(token: str) -> str:
        is_ours = token.isidentifier() and not (is_users or _is_borrowed(token))
        if is_ours or token in own:
            return numbers.setdefault(token, f"${len(numbers)}")
        return "".join(token.split()) if token.startswith("call") else token

    words: list[str] = []
    for piece in pieces:
        words += map(canonical, _tokens(piece.text, keeps_spaces=piece.is_users))
        words += _tokens(piece.assembly, keeps_spaces=False)
    return words


def _tokens(source: str, keeps_spaces: bool) -> list[str]:
    """Tokenises `source`. Plug-ins set `keeps_spaces`, since spacing can matter to their macros."""
    spliced = re.sub(r"(\\|\?\?/)\r?\n", "", source)
    bare = _COMMENT.sub(lambda found: found[1] or " ", spliced)
    marked = re.sub(r"(?m)^\s*#.*", lambda line: f"{line[0]} @", bare).strip()
    tokens = [" " if token.isspace() else token for token in _TOKEN.findall(marked)]
    return [token for token in tokens if keeps_spaces or token != " "]


def _is_borrowed(name: str) -> bool:
    return bool(_BORROWED.fullmatch(name)) or name in _runtime_names()


@cache
def _runtime_names() -> frozenset[str]:
    return frozenset(re.findall(r"\b(?:me|ME)_\w+", "".join(runtime_files().values())))
