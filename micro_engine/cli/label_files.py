"""Reads labels from text or from a file of their own, and pairs them with the samples."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from micro_engine.analysis.evaluation.labels import Labels, composed, labels_of, listing
from micro_engine.cli.array_files import check_size, read_label_array
from micro_engine.cli.conversion import Note
from micro_engine.cli.csv_columns import LABEL_HEADING, is_index_or_time, label_columns, only_rises
from micro_engine.cli.csv_files import (
    Rows,
    is_numeric,
    pick,
    read_lines,
    rough_value,
    split_rows,
    to_numbers,
)
from micro_engine.cli.data import Reading, Samples, kind_of, read_samples
from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo

_MISSING = re.compile(r"|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # also a spreadsheet's errors
_FILE_HEADING = re.compile(r"(?!.*(class|label)).*(id|file|name|image|path)", re.IGNORECASE)
_ID_HEADING = re.compile(r"((sample|row|image|file)[ _]?)?id", re.IGNORECASE)
_ONE_NUMBER = TensorInfo("labels", "float32", (1,), 4, 0, 0)
_NAME_THE_FILES = "give rows of file,label in any order, or put each class in a folder of its own"


def read_labels_file(
    path: Path, samples: Samples, columns: Sequence[str], note: Note
) -> tuple[Labels, bool]:
    """Each sample's label, and whether the file gives one to each file of samples instead."""
    try:
        check_size(path.stat().st_size)
        if path.is_dir() or kind_of(path) in ("NumPy", "raw") or _is_numpy(path):
            require(not columns, "--label-column is for CSV files alone")
            return _in_order(_read_array(path), None, samples, note)
        rows, mark = _read_table(path)
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror or error}") from error
    files = _Files(samples)
    if (column := files.column_in(rows)) is not None:
        return _by_file_name(rows, mark, column, columns, files), True
    headers, rows = _without_header(rows, columns, {len(samples.inputs), len(samples.files)})
    require(
        not files.are_shuffled_in(rows),
        "its first column may name the files, and in another order than theirs; "
        "head it 'file' if it does, and else remove it",
    )
    rows = pick(rows, _choose(headers, rows, columns, None))
    return _in_order(parse_labels(rows, mark), list(rows), samples, note)


def parse_labels(rows: Rows, mark: str | None) -> Array:
    """Rows of numbers, or a name for each row. Whole numbers may be names, but no fraction."""
    for line, row in rows.items():
        require(not any(map(_MISSING.fullmatch, row)), f"line {line} has no label")
        require("\ufffd" not in "".join(row), f"line {line} is not UTF-8; save it as CSV in UTF-8")
    values = [rough_value(cell) for row in rows.values() for cell in row]
    if None in values and len(values) == len(rows) and not any(v and v % 1 for v in values):
        return np.array([composed(name) for (name,) in rows.values()])
    return to_numbers(rows, mark)


def for_each_sample(labels: Labels, samples: Samples) -> Labels:
    """From a label for each file, in the order of the files."""
    counts = list(map(len, samples.files.values()))
    files = np.repeat(np.arange(len(counts)), counts)
    return replace(labels, values=labels.values[files], place=lambda n: labels.place(files[n]))


class _Files:
    """Finds a folder's files by their paths, or their ends, with or without the suffix."""

    def __init__(self, samples: Samples) -> None:
        self.samples, self._by_end = samples, defaultdict[tuple[str, ...], list[str]](list)
        folder = samples.folder
        self.names = [file.relative_to(folder).as_posix() for file in samples.files if folder]
        self._by_path = {_parts(name): name for name in self.names}
        for name in self.names:
            for parts in (_parts(name), _parts(str(PurePosixPath(name).with_suffix("")))):
                for start in range(len(parts)):
                    self._by_end[parts[start:]].append(name)
            if padded := re.fullmatch("0+([0-9]+)", PurePosixPath(name).stem):
                self._by_end[(padded[1],)].append(name)  # a spreadsheet drops the zeros

    def find(self, cell: str) -> list[str]:
        """A path may also begin above the folder, which it then has to pass through."""
        parts = _parts(cell)
        if parts in self._by_path:
            return [self._by_path[parts]]
        if parts in self._by_end or not self.samples.folder:
            return self._by_end.get(parts, [])
        folder = _parts(self.samples.folder.absolute().name)
        below = (parts[at + 1 :] for at in range(len(parts)) if parts[at : at + 1] == folder)
        return next(([self._by_path[each]] for each in below if each in self._by_path), [])

    def column_in(self, rows: Rows) -> int | None:
        """The column that names the files. Numbers do so only under a heading such as `id`."""
        width, header = max(map(len, rows.values())), next(iter(rows.values()))

        def rank(column: int) -> tuple[int, int]:
            cells = {cell for (cell,) in pick(rows, [column]).values()}
            if not (column < len(header) and _FILE_HEADING.match(header[column])):
                cells = {cell for cell in cells if not is_numeric(cell)}
            named = sum(bool(kind_of(Path(cell))) for cell in cells)
            return named, sum(bool(self.find(cell)) for cell in cells)

        if not self.names or width < 2:
            return None
        best = max(range(width), key=rank)
        return best if any(rank(best)) else None

    def are_shuffled_in(self, rows: Rows) -> bool:
        """Whether the first of several columns has every file's name, but not in their order."""
        found = [name for row in rows.values() if len(row) > 1 for name in self.find(row[0])]
        return len(found) > 2 and found != self.names and sorted(found) == sorted(self.names)


def _parts(name: str) -> tuple[str, ...]:
    """A path from Windows has backslashes."""
    return PurePosixPath(composed(name).replace("\\", "/")).parts


def _read_array(path: Path) -> Array:
    """A folder or a raw file holds labels as it would hold the samples of an input."""
    if path.is_dir() or kind_of(path) == "raw":
        return np.concatenate([x for (x,) in read_samples(path, [_ONE_NUMBER], Reading()).inputs])
    return np.atleast_1d(read_label_array(path))


def _is_numpy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(6).startswith((b"\x93NUMPY", b"PK\x03\x04"))


def _read_table(path: Path) -> tuple[Rows, str | None]:
    """The rows, and the decimal mark if the delimiter settles it."""
    lines = read_lines(path)
    last = next((line for line in reversed(lines) if line.strip(",;\t ")), "")
    require(last, "it holds no labels")
    # Spaces separate numbers, or a file from its label. Otherwise they belong to a class's name.
    words = last.split()
    has_spaces = len(words) > 1 and (all(map(is_numeric, words)) or kind_of(Path(words[0])))
    delimiter = next((each for each in ";\t," if each in last), " " if has_spaces else ",")
    return split_rows(lines, delimiter), None if delimiter in ";\t" else "."


def _without_header(
    rows: Rows, columns: Sequence[str], counts: set[int]
) -> tuple[list[list[str]], Rows]:
    """Splits off the header. Labels that are numbers start at the first number. Among names, the
    header ends at a heading such as `label`, or is the one row more than any of `counts`."""
    table = list(rows.values())
    numeric = [at for at, cell in enumerate(table[-1]) if is_numeric(cell)]
    wanted = {name.casefold() for name in columns if not is_numeric(name)}

    def has_heading(row: list[str]) -> bool:
        return any(cell.casefold() in wanted or LABEL_HEADING.fullmatch(cell) for cell in row)

    def is_data(row: list[str]) -> bool:
        return all(at < len(row) and is_numeric(row[at]) for at in numeric)

    first = next(at for at, row in enumerate(table) if is_data(row))
    if len(table) in counts and not (first and wanted):  # such as "unknown" above numbers
        first = first if any(map(has_heading, table[:first])) else 0
    if not numeric:
        once = [at for at, row in enumerate(table[:-1][:9]) if table.count(row) == 1]
        first = next((at + 1 for at in once if has_heading(table[at])), 0)
        first = first or int(len(table) - 1 in counts and 0 in once)
    return table[:first], dict(list(rows.items())[first:])


def _choose(
    headers: list[list[str]], rows: Rows, names: Sequence[str], files: int | None
) -> list[int]:
    """The columns of labels: the user's, or the one headed so, or all but names and indices."""
    width = max(map(len, rows.values()))
    if names:
        return label_columns(names, headers, width)
    columns = [column for column in range(width) if column != files]
    require(columns, "it names the files, and has no column of labels")
    cells = {each: [cell for (cell,) in pick(rows, [each]).values()] for each in columns}
    numeric = {each for each in columns if all(map(is_numeric, filter(None, cells[each])))}
    if header := next((row for row in reversed(headers) if len(row) >= width), None):
        columns = [each for each in columns if not _heads_an_index(header[each])] or columns
        if headed := [each for each in columns if LABEL_HEADING.fullmatch(header[each])]:
            return _among_headed(headed, [each for each in columns if each in numeric], cells)
    if columns == [0, 1] and only_rises(list(map(rough_value, cells[0]))):
        return [1]
    numbers = [each for each in columns if each in numeric]
    if len(columns) == 1 or numbers == columns:
        return columns
    varying = (cells[each] for each in columns if len(set(cells[each])) > 1)
    require(
        len(numbers) == 1 and all(_decides(words, cells[numbers[0]]) for words in varying),
        f"{len(columns)} columns may hold the labels; --label-column picks one",
    )
    return numbers


def _among_headed(headed: list[int], numeric: list[int], cells: dict[int, list[str]]) -> list[int]:
    """Where one column names the classes and another counts them, that has the model's order."""
    for column in numeric if len(numeric) == 1 else ():
        numbers = cells[column]
        is_a_class = "0" in numbers and len(set(numbers)) < len(numbers)
        pairs = ((cells[each], numbers) for each in headed)
        if is_a_class and all(_decides(a, b) and _decides(b, a) for a, b in pairs):
            return [column]
    require(len(headed) == 1, "several columns may hold the labels; --label-column picks one")
    return headed


def _heads_an_index(heading: str) -> bool:
    return is_index_or_time(heading) or bool(_ID_HEADING.fullmatch(heading))


def _decides(first: list[str], second: list[str]) -> bool:
    """Whether equal cells of the first column always have equal ones beside them in the second."""
    return len(set(first)) == len(set(zip(first, second, strict=True)))


def _by_file_name(
    rows: Rows, mark: str | None, column: int, names: Sequence[str], files: _Files
) -> Labels:
    cells = {line: cell for line, (cell,) in pick(rows, [column]).items()}
    first = next(line for line, cell in cells.items() if files.find(cell) or kind_of(Path(cell)))
    headers = [row for line, row in rows.items() if line < first]
    lines: dict[str, int] = {}
    for line, cell in cells.items():
        if line < first:
            continue
        found = files.find(cell)
        require(found, f"line {line}: {files.samples.folder} has no file {cell[:200]!r}")
        require(len(found) == 1, f"line {line}: {cell!r} may be any of {listing(found, 3)}")
        earlier = lines.setdefault(found[0], line)
        require(earlier == line, f"lines {earlier} and {line} both name {found[0]!r}")
    missing = [name for name in files.names if name not in lines]
    require(not missing, f"it has no label for {listing(missing, 3)}")
    rows = {lines[name]: rows[lines[name]] for name in files.names}
    values = parse_labels(pick(rows, _choose(headers, rows, names, column)), mark)
    numbers = list(rows)
    labels = labels_of(values, len(rows), lambda file: f"line {numbers[file]}")
    return for_each_sample(labels, files.samples)


def _in_order(
    values: Array, lines: list[int] | None, samples: Samples, note: Note
) -> tuple[Labels, bool]:
    """A bare list. It goes with a folder only where every usual way of sorting names agrees."""
    if samples.folder and len(samples.files) > 1:
        names = [file.relative_to(samples.folder).as_posix() for file in samples.files]
        for key in (str, str.casefold, _parts):
            for ours, other in zip(names, sorted(names, key=key), strict=True):
                require(
                    ours == other,
                    f"it does not name the files, and either {ours!r} or {other!r} may come "
                    f"first; {_NAME_THE_FILES}",
                )
        note(
            "it does not name the files, so the labels are taken to be in alphabetical order of "
            f"those: {listing(names, 3)}; else {_NAME_THE_FILES}"
        )
    are_of_files = len(values) == len(samples.files) and bool(
        samples.folder or samples.are_recordings
    )
    count = len(samples.files if are_of_files else samples.inputs)
    if values.dtype.kind == "U" and len(set(values.flat)) == len(values) < count:
        raise Error(
            f"it has {len(values):,} labels for {count:,} samples; "
            "if they are the names of the classes, give it as --classes"
        )
    if lines:
        labels = labels_of(values, count, lambda number: f"line {lines[number]}")
    else:
        labels = labels_of(values, count)
    return (for_each_sample(labels, samples) if are_of_files else labels), are_of_files
