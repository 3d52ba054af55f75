"""Writes to the terminal. Text from a user's file stays text: no markup and no control codes."""

import errno
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from micro_engine.display import Table, printable
from micro_engine.errors import Error
from micro_engine.progress import erase_bar


class OutputClosed(Exception):
    """The reader of standard output has gone, as `head` does once it has its lines."""


def say(text: str = "", file: TextIO | None = None) -> None:
    """Prints to `file`, or to standard output. What standard error cannot take is dropped."""
    stream = file or sys.stdout
    encoding = stream.encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    try:
        erase_bar()
        print(line, file=stream, flush=True)
    except OSError as error:
        discard_unwritten(stream)
        if stream is sys.stderr:
            return
        if error.errno in (errno.EPIPE, errno.EINVAL):  # the latter on Windows
            raise OutputClosed from error
        raise Error(f"cannot write to standard output: {error.strerror}") from error


def discard_unwritten(stream: TextIO) -> None:
    """Sends a stream that cannot be flushed to nowhere, or Python would complain of it at exit."""
    try:
        stream.flush()
    except OSError:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(str(Table(headings, list(rows))))
