"""Chooses the columns of a table that hold a model's input."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from micro_engine.cli.conversion import Note
from micro_engine.errors import Error, require
from micro_engine.spelling import nearest

Row = list[str]

# The headings of times, labels and row numbers, with or without a unit. pandas leaves one empty.
_NOT_DATA = re.compile(
    r"(|#|t|ts|ms|millis|micros|seconds|(date|elapsed)?[ _]?time(stamp)?|date|seconds_elapsed|"
    r"index|row|sample|unnamed: \d+|labels?|class|target|activity|gesture)([ _][mun]?s| ?[(\[].*)?",
    re.IGNORECASE,
)
_LEAST_RISING = 8  # rows, before a column that only rises is taken for times


def named_columns(names: Sequence[str], headers: Sequence[Row]) -> list[int]:
    """The header is the row of text with most of the names. Case counts only where it must."""
    require(headers, "--columns needs a header, and the file opens with numbers")
    wanted = {name.casefold() for name in names}
    header = max(headers, key=lambda row: len(wanted & set(map(str.casefold, row))))
    columns = []
    for name in names:
        found = [at for at, cell in enumerate(header) if cell == name]
        found = found or [
            at for at, cell in enumerate(header) if cell.casefold() == name.casefold()
        ]
        if not found:
            raise Error(f"it has no column {name!r}{nearest(name, header)}")
        require(len(found) == 1, f"{len(found)} columns are named {name!r}")
        columns += found
    return columns


def data_columns(
    header: Row,
    rows: Sequence[Row],
    widths: Collection[int],
    value_of: Callable[[str], float | None],
    note: Note,
) -> list[int]:
    """All columns, if their count is one of `widths`. Else those of text are left out, and if that
    is not enough, those of times and labels too."""

    def title(column: int) -> str:
        heading = header[column] if column < len(header) else ""
        return f"column {heading[:40]!r}" if heading else f"column {column + 1}"

    def is_text(column: int) -> bool:
        cells = [row[column] for row in rows if column < len(row)]
        return any(cells) and all(value_of(cell) is None for cell in cells)

    def is_marked(column: int) -> bool:
        if header:
            return column < len(header) and bool(_NOT_DATA.fullmatch(header[column]))
        if column or len(rows) < _LEAST_RISING:
            return False
        values = [value_of(row[0]) for row in rows]
        return all(a is not None and b is not None and a < b for a, b in pairwise(values))

    everything = list(range(max(map(len, rows))))
    numeric = [column for column in everything if not is_text(column)]
    unmarked = [column for column in numeric if not is_marked(column)]
    kept = next((each for each in (everything, numeric, unmarked) if len(each) in widths), numeric)
    for column in everything:
        if column not in kept:
            note(f"{title(column)} is left out, as one of times or labels")
        elif header and is_marked(column) and len(kept) in widths:
            note(f"{title(column)} is taken as data, since the model needs {len(kept)} columns")
    return kept
