"""Writes to the terminal. Text from a user's file stays text: no markup and no control codes."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeVar

from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

_Item = TypeVar("_Item")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "", file: TextIO | None = None) -> None:
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=file)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        title = heading.removeprefix(">")
        table.add_column(title, justify="left" if title == heading else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)).replace("\n", "\\n")) for cell in row))
    # A row stays one line, since a layer's name can be wider than any terminal.
    for line in Console(width=10_000).render_lines(table, pad=False):
        say("".join(segment.text for segment in line).rstrip())


def progress(items: Sequence[_Item], description: str) -> Iterator[_Item]:
    """Yield `items`, with a progress bar if standard error is a terminal."""
    console = Console(stderr=True)
    if len(items) < 2 or not console.is_terminal:
        yield from items
    else:
        yield from track(items, description, console=console, transient=True)
