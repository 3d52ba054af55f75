"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from micro_engine.cli.conversion import Note, not_finite
from micro_engine.cli.csv_columns import (
    LABEL_HEADING,
    column_title,
    data_columns,
    label_columns,
    named_columns,
)
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Shape

Rows = dict[int, list[str]]  # by line number

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


class LabelCells(NamedTuple):
    """The columns of labels in a table of samples. They are checked only if they are used."""

    titles: list[str]
    rows: Rows
    rows_per_sample: int
    mark: str | None  # the decimal mark, if the delimiter or the samples show it


def read_csv(
    path: Path,
    shape: Shape,
    time_axis: int | None,
    names: Sequence[str],
    label_names: Sequence[str] | None,
    note: Note,
    note_line: Note,
) -> tuple[Array, LabelCells | None]:
    """The file's samples in float64, stacked along a first axis. `names` picks columns.

    With a `time_axis`, each row is one moment of a stream. `label_names` picks the columns of
    labels: by their heading if it is empty, and none if it is None. `note_line` takes the notes
    that speak of a line of this file.
    """
    lines = read_lines(path)
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    delimiter = next((each for each in ";\t," if each in last), " ")
    rows = split_rows(lines, delimiter)

    first = next((line for line, row in rows.items() if _is_data(row, label_names or ())), None)
    require(first, "it holds no numbers")
    assert first is not None
    headers = [row for line, row in rows.items() if line < first]
    rows = {line: row for line, row in rows.items() if line >= first}
    width = len(rows[first])
    if len(rows) > 1 and width > 1 and rows[first] == list(map(str, range(width))):
        note_line(f"line {first} is taken as data; if it only numbers the columns, remove it")

    header = next((row for row in headers if len(row) >= width), [])
    labels = label_columns(label_names or (), headers, max(map(len, rows.values())))
    if names:
        columns = named_columns(names, headers, "--columns")
        require(not {*columns} & {*labels}, "--columns and --label-column name the same column")
    else:
        widths = _widths(shape, time_axis)
        columns = data_columns(header, list(rows.values()), widths, rough_value, labels, note)
        require(columns, "it has no column of numbers for the model's input")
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
    cells = pick(rows, columns)

    mark = _decimal_mark(cells) if delimiter in ";\t" else "."
    table = to_numbers(cells, mark or ".")
    if odd := [line for line, row in zip(rows, table, strict=True) if not np.isfinite(row).all()]:
        note_line(not_finite("line", odd))
    remedy = ", and --label-column that of the labels" * (label_names is not None)
    samples = _samples(table, shape, time_axis, remedy, note)
    if label_names is not None and not labels:
        left_out = (each for each in range(len(header)) if each not in columns)
        labels = [each for each in left_out if LABEL_HEADING.fullmatch(header[each])]
    if not labels:
        return samples, None
    named = [column_title(header, each) for each in labels]
    return samples, LabelCells(named, pick(rows, labels), samples[0].size // len(columns), mark)


def read_lines(path: Path) -> list[str]:
    text = path.read_text("utf-8-sig", errors="replace")
    require("\0" not in text, "it is not UTF-8 text; save it as CSV in UTF-8")
    return text.split("\n")


def pick(rows: Rows, columns: Sequence[int]) -> Rows:
    """Those columns alone. A row that ends before one has an empty cell there."""
    return {
        line: [row[column] if column < len(row) else "" for column in columns]
        for line, row in rows.items()
    }


def to_numbers(rows: Rows, mark: str | None) -> Array:
    """Without a decimal `mark`, the cells themselves have to show it."""
    mark = mark or _decimal_mark(rows) or "."
    return np.array([[_number(cell, mark, line) for cell in row] for line, row in rows.items()])


def split_rows(lines: list[str], delimiter: str) -> Rows:
    """Each line's cells, without empty rows and without empty cells at the end of a row."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: Rows = {}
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


def _is_data(row: list[str], label_names: Sequence[str]) -> bool:
    """A header is all text, or like `label,0,1,2`, in which pandas has numbered the inputs."""
    numbers = [cell for cell in row if is_numeric(cell)]
    only_counts = len(numbers) > 1 and numbers == list(map(str, range(len(numbers))))
    words = (cell for cell in row if not is_numeric(cell))
    heads_labels = (LABEL_HEADING.fullmatch(word) or word in label_names for word in words)
    return bool(numbers) and not (only_counts and any(heads_labels))


def is_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def rough_value(cell: str) -> float | None:
    """Roughly the cell's number, before the file's decimal mark is known."""
    return float(cell.replace(",", ".")) if is_numeric(cell) else None


def _decimal_mark(rows: Rows) -> str | None:
    """'.' or ',', if any cell has one. Refuses a mark that could be a thousands separator."""
    cells = [(line, cell) for line, row in rows.items() for cell in row]
    mark = "," if any("," in cell for _, cell in cells) else "."
    marked = [(line, cell) for line, cell in cells if mark in cell]
    if marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for _, cell in marked):
        line, cell = marked[0]
        raise Error(
            f"line {line}: the {mark!r} in {cell!r} may mark decimals or thousands; "
            "save the file with commas between values and points for decimals"
        )
    return mark if marked else None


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


def _samples(table: Array, shape: Shape, time_axis: int | None, remedy: str, note: Note) -> Array:
    (height, width), size, widths = table.shape, math.prod(shape), _widths(shape, time_axis)
    forms = (f"{size // n} rows of {n}" if n < size else f"a row of {n}" for n in widths[:2])
    require(
        width in widths and table.size >= size,
        f"it has {height} rows of {width} values, and a sample of {list(shape)} is "
        f"{', or '.join(dict.fromkeys(forms))}; --columns picks columns by name{remedy}",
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
