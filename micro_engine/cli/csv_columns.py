"""Chooses the columns of a table that hold a model's input, and those of its labels."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise

from micro_engine.cli.conversion import Note
from micro_engine.errors import Error, require
from micro_engine.spelling import nearest

Row = list[str]

LABEL_HEADING = re.compile(r"labels?|class|target|activity|gesture", re.IGNORECASE)
# The headings of times, labels and row numbers, with or without a unit. pandas leaves one empty.
_NOT_DATA = re.compile(
    r"(|#|t|ts|ms|millis|micros|seconds|(date|elapsed)?[ _]?time(stamp)?|date|seconds_elapsed|"
    rf"index|row|sample|unnamed: \d+|{LABEL_HEADING.pattern})([ _][mun]?s| ?[(\[].*)?",
    re.IGNORECASE,
)
_LEAST_RISING = 8  # rows, before a column that only rises is taken for times


def named_columns(names: Sequence[str], headers: Sequence[Row], flag: str) -> list[int]:
    """The header is the row of text with most of the names. Case counts only where it must."""
    require(headers, f"{flag} needs a header, and the file opens with numbers")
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


def label_columns(names: Sequence[str], headers: Sequence[Row], width: int) -> list[int]:
    """Those of --label-column: headings, or positions from 1, or from -1 at the end."""
    columns = []
    for name in names:
        if re.fullmatch(r"-?[0-9]{1,9}", name):
            require(
                0 < abs(position := int(name)) <= width,
                f"--label-column is {name}, and the columns are 1 to {width}",
            )
            columns.append(position - 1 if position > 0 else width + position)
        else:
            columns += named_columns([name], headers, "a name in --label-column")
    return columns


def is_index_or_time(heading: str) -> bool:
    return bool(_NOT_DATA.fullmatch(heading)) and not LABEL_HEADING.match(heading)


def only_rises(values: Sequence[float | None]) -> bool:
    rises = (a is not None and b is not None and a < b for a, b in pairwise(values))
    return len(values) >= _LEAST_RISING and all(rises)


def column_title(header: Row, column: int) -> str:
    heading = header[column] if column < len(header) else ""
    return f"column {heading[:40]!r}" if heading else f"column {column + 1}"


def data_columns(
    header: Row,
    rows: Sequence[Row],
    widths: Collection[int],
    value_of: Callable[[str], float | None],
    labels: Collection[int],
    note: Note,
) -> list[int]:
    """All columns but `labels`, if their count is one of `widths`. Else those of text are left out,
    and if that is not enough, those of times and labels too."""
    title = partial(column_title, header)

    def is_text(column: int) -> bool:
        cells = [row[column] for row in rows if column < len(row)]
        return any(cells) and all(value_of(cell) is None for cell in cells)

    def is_marked(column: int) -> bool:
        if header:
            return column < len(header) and bool(_NOT_DATA.fullmatch(header[column]))
        return not column and only_rises([value_of(row[0]) for row in rows])

    everything = [column for column in range(max(map(len, rows))) if column not in labels]
    numeric = [column for column in everything if not is_text(column)]
    unmarked = [column for column in numeric if not is_marked(column)]
    kept = next((each for each in (everything, numeric, unmarked) if len(each) in widths), numeric)
    for column in everything:
        if column not in kept:
            note(f"{title(column)} is left out, as one of times or labels")
        elif header and is_marked(column) and len(kept) in widths:
            note(f"{title(column)} is taken as data, since the model needs {len(kept)} columns")
    return kept
