"""Sanitises names from a user's file into C identifiers and comments, so none can inject code."""

import re
from collections.abc import Sequence

from micro_engine.errors import require

MAX_NAME_LENGTH = 64

# The library's folder is on the include path, so NAME.h would hide a standard header.
_HEADERS = (
    "alloca arduino assert cdefs complex ctype endian errno fcntl features fenv float inttypes "
    "iso646 limits locale malloc math memory newlib picolibc pthread reent sched setjmp signal "
    "stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings "
    "tgmath threads time uchar unistd wchar wctype"
)
# A model's other files add these to its name.
_SUFFIXES = ("_image", "_kernels", "_loops")


def _is_reserved(name: str) -> bool:
    name = name.lower()
    is_device = bool(re.fullmatch("con|prn|aux|nul|(com|lpt)[0-9]", name))  # reserved by Windows
    return is_device or name in _HEADERS.split() or name.endswith(_SUFFIXES) or _is_runtimes(name)


def _is_runtimes(name: str) -> bool:
    return f"{name.lower()}_".startswith(("me_", "micro_engine_"))


def _words(text: str) -> str:
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def default_name(stem: str) -> str:
    name = _words(stem).lower()[: MAX_NAME_LENGTH - 12].rstrip("_") or "model"
    if name[0].isdigit() or _is_runtimes(name):
        name = f"model_{name}"
    return f"{name}_model" if _is_reserved(name) else name


def validate_name(name: str) -> str:
    require(
        re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) and len(name) <= MAX_NAME_LENGTH,
        f"the name {name!r} must be a C identifier that starts with a letter, "
        f"of at most {MAX_NAME_LENGTH} characters",
    )
    require(
        not _is_reserved(name),
        f"the name {name!r} would clash with a file of C's, Windows' or the runtime's, or with "
        f"those of another model; try {default_name(name)!r}",
    )
    return name


def macro_names(names: Sequence[str]) -> list[str | None]:
    """For each port, its name as part of a macro; None where that would be empty or ambiguous."""
    words = [_words(name).upper()[:MAX_NAME_LENGTH] for name in names]
    return [word if word[:1].isalpha() and words.count(word) == 1 else None for word in words]


def comment(text: str) -> str:
    """Printable ASCII that can neither end a comment, open one, nor form a trigraph."""
    return re.sub(r"[^ -~]|[*?\\]", "_", text[:200])


def string_literal(text: str) -> str:
    """`text` as a C string in UTF-8. Any byte that could end it or form a trigraph is escaped."""
    data = text.encode(errors="replace")
    escaped = re.sub(rb'[^ -~]|["?\\]', lambda byte: b"\\%03o" % ord(byte[0]), data)
    return f'"{escaped.decode()}"'
