"""Tables of numbers, as programs and spreadsheets save them."""

import csv
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Array, Shape

_Rows = dict[int, list[str]]  # by line number

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)


def read_csv(path: Path, shape: Shape, note: Callable[[str], None]) -> Array:
    """The file's samples in float64, stacked along a first axis."""
    text = path.read_text("utf-8-sig", errors="replace")
    require("\0" not in text, "it is not UTF-8 text; save it as CSV in UTF-8")
    lines = text.split("\n")
    last = next((line for line in reversed(lines) if re.search(r"\d", line)), "")
    delimiter = next((each for each in ";\t," if each in last), " ")
    rows = _rows(lines, delimiter)

    first = next((line for line, row in rows.items() if any(map(_is_numeric, row))), None)
    require(first, "it holds no numbers")
    assert first is not None
    if first != min(rows):
        note(f"the text above line {first} is skipped as a header; columns count by position")
    rows = {line: row for line, row in rows.items() if line >= first}
    width = len(rows[first])
    if len(rows) > 1 and width > 1 and rows[first] == list(map(str, range(width))):
        note(f"line {first} is taken as data; if it only numbers the columns, remove it")

    mark = _decimal_mark(rows) if delimiter in ";\t" else "."
    table = []
    for line, row in rows.items():
        require(len(row) == width, f"line {line} has {len(row)} values, and line {first} {width}")
        table.append([_number(cell, mark, line) for cell in row])
    return _samples(np.array(table), shape, note)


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


def _samples(table: Array, shape: Shape, note: Callable[[str], None]) -> Array:
    (height, width), size = table.shape, math.prod(shape)
    innermost = next((each for each in reversed(shape) if each > 1), 1)
    if width != size:
        other = f", or {size // innermost} rows of {innermost}" if innermost != size else ""
        require(
            width == innermost and table.size % size == 0,
            f"it has {height} rows of {width} values, and a sample of {list(shape)} is a row of "
            f"{size}{other}; remove any column of labels, times or row numbers",
        )
        note(f"every {size // width} rows are taken as one sample")
    return table.reshape(-1, *shape)
