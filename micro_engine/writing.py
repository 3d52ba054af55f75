"""Writes one file for the user, whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from micro_engine.errors import Error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure of the file system into a refusal that names `path`."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


def write_file(path: Path, data: bytes) -> None:
    """After a failure, such as a full disk, an earlier file is as it was.

    A link, such as /dev/stdout, is written through, without that promise.
    """
    with writing(path):
        if path.is_symlink() or (path.exists() and not _is_replaceable(path)):
            path.write_bytes(data)
            return
        staged = path.with_name(f".micro-engine-{secrets.token_hex(4)}")
        try:
            staged.write_bytes(data)
            if path.exists():
                shutil.copymode(path, staged)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    """Not so a device, a pipe, a read-only file, or a file in a read-only folder."""
    return path.is_file() and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
