"""The names of a model's classes, from a step's list or from a text file."""

from pathlib import Path

from micro_engine.errors import about, require
from micro_engine.pipeline.files import read_text

Labels = str | tuple[str, ...] | None  # a file's path, or the names


def read_labels(labels: Labels, folder: Path) -> tuple[str, ...]:
    """A file has a label on each line. Only the blank lines at its end do not count."""
    if labels is None:
        return ()
    if isinstance(labels, str):
        with about(f"labels: {folder / labels}"):
            text = read_text(folder / labels).rstrip().replace("\r\n", "\n").replace("\r", "\n")
            require(text, "it has no labels")
        return tuple(line.strip() for line in text.split("\n"))
    require(labels, "the list of labels is empty")
    return labels


def expect_labels(labels: tuple[str, ...], classes: int, remark: str = "") -> None:
    require(
        len(labels) in (0, classes),
        f"there are {len(labels)} labels, and the model has {classes} classes{remark}",
    )
