"""Looks up a name that a user typed, and suggests the nearest if it is wrong."""

import difflib
from collections.abc import Iterable
from typing import TypeVar

from micro_engine.errors import Error, require

_Tensor = TypeVar("_Tensor")


def nearest(word: str, known: Iterable[str]) -> str:
    """A clause for an error message that suggests the nearest of `known`; empty without any."""
    spellings = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold()[:200], spellings, n=1, cutoff=0)
    return f"; the nearest is {spellings[matches[0]]!r}" if matches else ""


def find_tensor(name: str, named: Iterable[tuple[str, _Tensor]]) -> _Tensor:
    """The one tensor that goes by `name`, among pairs of a name and a tensor."""
    named = list(named)
    found = {tensor for known, tensor in named if known == name}
    if not found:
        raise Error(f"it has no tensor {name!r}{nearest(name, (known for known, _ in named))}")
    require(len(found) == 1, f"{len(found)} tensors are named {name!r}")
    return found.pop()
