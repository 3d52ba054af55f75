"""Reads a pipeline's text files."""

from pathlib import Path

from micro_engine.errors import Error, require

MAX_FILE_BYTES = 1 << 22


def read_text(path: Path) -> str:
    """A pipeline's file, or one that a step names."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        require(len(data) <= MAX_FILE_BYTES, f"it is above the limit of {MAX_FILE_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror or error}") from error
    except ValueError as error:
        raise Error("it is not UTF-8 text") from error
