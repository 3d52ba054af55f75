"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from micro_engine.cli.conversion import Note, not_finite
from micro_engine.cli.csv_columns import data_columns, named_columns
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Shape

_Rows = dict[int, list[str]]  # by line number

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


def read_csv(
    path: Path, shape: Shape, time_axis: int | None, names: Sequence[str], note: Note
) -> Array:
    """The file's samples in float64, stacked along a first axis. `names` picks columns.

    With a `time_axis`, each row is one moment of a stream.
    """
    text = path.read_text("utf-8-sig", errors="replace")
    require("\0" not in text, "it is not UTF-8 text; save it as CSV in UTF-8")
    lines = text.split("\n")
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    delimiter = next((each for each in ";\t," if each in last), " ")
    rows = _rows(lines, delimiter)

    first = next((line for line, row in rows.items() if any(map(_is_numeric, row))), None)
    require(first, "it holds no numbers")
    assert first is not None
    headers = [row for line, row in rows.items() if line < first]
    rows = {line: row for line, row in rows.items() if line >= first}
    width = len(rows[first])
    if len(rows) > 1 and width > 1 and rows[first] == list(map(str, range(width))):
        note(f"line {first} is taken as data; if it only numbers the columns, remove it")

    if names:
        columns = named_columns(names, headers)
    else:
        header = next((row for row in headers if len(row) >= width), [])
        columns = data_columns(header, list(rows.values()), _widths(shape, time_axis), _value, note)
        if headers:
            titles = ", ".join(header[each] for each in columns if each < len(header))
            order = f": {textwrap.shorten(titles, 80)}" if titles else ""
            note(
                f"the text above line {first} is skipped as a header; "
                f"columns count by position{order}"
            )
    least, most = max(columns) + 1, max([width, *map(len, headers)])
    for line, row in rows.items():  # a label at the end of a row may be missing, but no number
        problem = f"line {line} has {len(row)} values, and line {first} {width}"
        require(len(row) <= most and (len(row) >= width or len(row) >= least), problem)
    for line, row in rows.items():
        require(len(row) >= least, f"line {line} has no value in column {least}")
    rows = {line: [row[column] for column in columns] for line, row in rows.items()}

    mark = _decimal_mark(rows) if delimiter in ";\t" else "."
    table = np.array([[_number(cell, mark, line) for cell in row] for line, row in rows.items()])
    if odd := [line for line, row in zip(rows, table, strict=True) if not np.isfinite(row).all()]:
        note(not_finite("line", odd))
    return _samples(table, shape, time_axis, note)


def _rows(lines: list[str], delimiter: str) -> _Rows:
    """Each line's cells, without empty rows and without empty cells at the end of a row."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: _Rows = {}
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise Error(f"line {reader.line_num}: {error}") from error
    return rows


def _is_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _value(cell: str) -> float | None:
    """Roughly the cell's number, before the file's decimal mark is known."""
    return float(cell.replace(",", ".")) if _is_numeric(cell) else None


def _decimal_mark(rows: _Rows) -> str:
    """The file's decimal mark, '.' or ','. Refuses one that could be a thousands separator."""
    cells = [(line, cell) for line, row in rows.items() for cell in row]
    mark = "," if any("," in cell for _, cell in cells) else "."
    marked = [(line, cell) for line, cell in cells if mark in cell]
    if marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in marked):
        line, cell = marked[0]
        raise Error(
            f"line {line}: the {mark!r} in {cell!r} may mark decimals or thousands; "
            "save the file with commas between values and points for decimals"
        )
    return mark


def _number(cell: str, mark: str, line: int) -> float:
    text = cell.replace(mark, ".")
    if not _NUMBER.fullmatch(text):
        raise Error(f"line {line}: {cell[:40]!r} is not a number")
    if mark == "," and "." in cell:
        raise Error(f"line {line}: {cell!r} has a point, and other values have decimal commas")
    if math.isinf(value := float(text)) and "inf" not in text.lower():
        raise Error(f"line {line}: {cell[:40]!r} is too large")
    return value


def _widths(shape: Shape, time_axis: int | None) -> list[int]:
    """The counts of columns that a sample can have: all its values, or those of one row.

    A row runs along the last long axis. Failing that, the input has one channel, or its channels,
    which are fewer than its rows, come first.
    """
    if time_axis is not None:
        return [math.prod(shape) // shape[time_axis]]
    sizes = [size for size in shape if size > 1] or [1]
    others = (
        [1] if len(sizes) == 1 else sizes[:1] if len(sizes) == 2 and sizes[0] < sizes[1] else []
    )
    return [math.prod(shape), sizes[-1], *others]


def _samples(table: Array, shape: Shape, time_axis: int | None, note: Note) -> Array:
    (height, width), size, widths = table.shape, math.prod(shape), _widths(shape, time_axis)
    forms = (f"{size // n} rows of {n}" if n < size else f"a row of {n}" for n in widths[:2])
    require(
        width in widths and table.size >= size,
        f"it has {height} rows of {width} values, and a sample of {list(shape)} is "
        f"{', or '.join(dict.fromkeys(forms))}; --columns picks columns by name",
    )
    rows = size // width
    if rows > 1:
        note(f"every {rows} rows are taken as one sample")
    if left := height % rows:
        note(f"the last {left} of {height:,} rows cannot fill a sample, and are left out")
    before = math.prod(shape[:time_axis]) if time_axis else 1  # channels that come before time
    if time_axis is None and width not in (*widths[:2], 1):
        note("each column is taken as a channel, although the input has its channels first")
        before = width
    samples = table[: height - left].reshape(-1, rows, before, width // before)
    return samples.swapaxes(1, 2).reshape(-1, *shape)
