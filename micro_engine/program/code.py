"""Pieces of C and assembly, their dependencies, and their symbol names in a library."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_DIGEST = re.compile(r"\w+?__[0-9a-f]{8}")


class Register(NamedTuple):
    """A line of a microkernel's register map."""

    physical: tuple[str, ...]
    name: str  # its alias in the assembly, numbered if several; "" keeps the physical names
    role: str

    @property
    def names(self) -> dict[str, str]:
        suffixes = range(len(self.physical)) if len(self.physical) > 1 else [""]
        pairs = zip(self.physical, suffixes, strict=True)
        return {physical: f"{self.name}{suffix}" for physical, suffix in pairs if self.name}


@dataclass(frozen=True)
class Code:
    """A kernel, a helper or a type in C, or a function in assembly. It mentions no model's name."""

    name: str  # by which other pieces call it; see `unique_name`
    text: str  # C: a definition, or the declaration of the assembly
    needs: tuple["Code", ...] = ()
    assembly: str = ""  # the function's instructions, on physical registers
    registers: tuple[Register, ...] = ()
    notes: tuple[str, ...] = ()  # explanations, each printed once however many functions have it
    is_users: bool = False  # a plug-in's C, which may call functions that are not among `needs`
    fallback_for: str = ""  # a unit, such as the FPU: only a build without it compiles this C

    def __hash__(self) -> int:
        return hash(self.name)  # far cheaper than hashing all its dependencies


def unique_name(title: str, *contents: object) -> str:
    """`title` plus a hash of `contents`, since titles can collide. `Symbols` strips the hash."""
    return f"{title}__{hashlib.sha256(ascii(contents).encode()).hexdigest()[:8]}"


def title_of(name: str) -> str:
    """The title that `unique_name` was given."""
    return name.rpartition("__")[0]


def with_needs(pieces: Iterable[Code]) -> list[Code]:
    """The pieces and their dependencies, each once, with dependencies first."""
    ordered: dict[str, Code] = {}

    def visit(piece: Code) -> None:
        if piece.name not in ordered:
            for need in piece.needs:
                visit(need)
        known = ordered.setdefault(piece.name, piece)
        assert known == piece, f"two different pieces of code are named {piece.name}"

    for piece in pieces:
        visit(piece)
    return list(ordered.values())


class Symbols:
    """The names in one library: each piece's title, with _2, _3 and so on where two collide."""

    def __init__(self, kernels: Iterable[Code]) -> None:
        names = [piece.name for piece in with_needs(kernels)]
        self._symbols: dict[str, str] = {}
        taken = set(names)
        for name in filter(_DIGEST.fullmatch, names):
            symbol = title = title_of(name)
            number = 1
            while symbol in taken:
                symbol = f"{title}_{(number := number + 1)}"
            taken.add(symbol)
            self._symbols[name] = symbol

    def resolve(self, text: str) -> str:
        """A piece's name or source, with every hashed name replaced by its final symbol."""
        return _DIGEST.sub(lambda found: self._symbols.get(found[0], found[0]), text)
