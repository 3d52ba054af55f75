"""Shows a result as text for a terminal, or as HTML for a notebook.

Text from a user's file stays text in both: no markup and no control codes.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import rich.table
from rich.console import Console
from rich.text import Text

from micro_engine.resources import render


class Table(NamedTuple):
    headings: Sequence[str]  # one that starts with ">" aligns its column to the right
    rows: Sequence[Sequence[object]]

    @property
    def columns(self) -> list[tuple[str, str]]:
        """The title and the alignment of each."""
        return [
            (one_line(each.removeprefix(">")), "right" if each.startswith(">") else "left")
            for each in self.headings
        ]

    @property
    def cells(self) -> list[list[str]]:
        return [[one_line(str(cell)) for cell in row] for row in self.rows]

    def __str__(self) -> str:
        table = rich.table.Table(box=None, pad_edge=False)
        for title, side in self.columns:
            table.add_column(
                Text(title), justify="right" if side == "right" else "left", overflow="fold"
            )
        for row in self.cells:
            table.add_row(*map(Text, row))
        # A row stays one line, since a layer's name can be wider than any terminal.
        lines = Console(width=10_000, force_jupyter=False).render_lines(table, pad=False)
        return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


Block = str | Table  # a line, or a table


class Displayed:
    """A result. `str` gives what its command prints, and a notebook shows that with real tables."""

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return printable("\n".join(map(str, self._blocks())))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        blocks = [printable(each) if isinstance(each, str) else each for each in self._blocks()]
        return render("report/result.html", blocks=blocks)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
