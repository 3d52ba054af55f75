"""Finds the other programs that flashing drives."""

import os
import shutil
from collections.abc import Iterable

from micro_engine.errors import Error


def find_program(variable: str, candidates: Iterable[str], missing: str) -> str:
    """The program that the environment `variable` names, or else the first candidate there is."""
    named = os.environ.get(variable)
    for candidate in [named] if named else candidates:
        if program := shutil.which(candidate):
            return os.path.abspath(program)  # noqa: PTH100 (a link's name can matter to a program)
    if named:
        raise Error(f"{variable} names {named!r}, which was not found")
    raise Error(f"{missing}, or give its path in the environment variable {variable}")
