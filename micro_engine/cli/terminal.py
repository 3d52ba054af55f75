"""Writes to the terminal. Text from a user's file stays text: no markup and no control codes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from micro_engine.display import Table, printable


def say(text: str = "", file: TextIO | None = None) -> None:
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=file)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(str(Table(headings, list(rows))))
