"""Writes a library into a folder that may hold other models, and the user's own files."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from micro_engine.codegen.library import MARKER, Files, optional_files
from micro_engine.codegen.packaging import packaging_files
from micro_engine.errors import Error, require
from micro_engine.image import Image
from micro_engine.image.reader import is_image

_STAGING = ".micro-engine-staging"


def write_folder(folder: Path, name: str, files: Files) -> None:
    """Every file is staged before any is replaced, so a failure changes nothing.

    A user's file is never overwritten. One that has a source file's name is an error. One that
    has the name of a manifest, the README or an example is kept, and ours is skipped.
    """
    packaging = packaging_files(name, Image(files[f"{name}.bin"]))
    try:
        with _lock(folder):
            for path in files:
                require(
                    _is_free(folder / path),
                    f"{folder / path} exists and was not written by micro-engine; move it, or "
                    "choose another folder or name",
                )
            _check_macros(folder / "src", name, files[f"src/{name}.h"])
            wanted = {path: data for path, data in packaging.items() if _is_free(folder / path)}
            _install(folder, files | wanted, f"src/{name}.h", _stale(folder, name, files))
    except OSError as error:
        raise Error(f"cannot write {error.filename or folder}: {error.strerror}") from error


def _lock(folder: Path) -> FileLock:
    """Serialises compiles into one folder. The lock file is elsewhere, to keep it clean."""
    key = hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(folder)))).hexdigest()
    return FileLock(Path(tempfile.gettempdir(), f"micro-engine-{key[:32]}.lock"), mode=0o666)


def _is_generated(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200)
    return f"{MARKER}:".encode() in start or is_image(start)


def _is_free(path: Path) -> bool:
    return not os.path.lexists(path) or _is_generated(path)


def _check_macros(sources: Path, name: str, header: bytes) -> None:
    """Refuses macro clashes: model `kws` with `KWS`, or an input of model `a` with `a_input`."""

    def macros(text: bytes) -> set[bytes]:
        return set(re.findall(rb"^#define (\w+)", text, re.MULTILINE))

    for other in sorted(sources.glob("*.h")):
        if other.stem != name and _is_generated(other):
            shared = min(macros(header) & macros(other.read_bytes()), default=b"").decode()
            require(not shared, f"{name}.h and {other} would both define {shared}; change --name")


def _stale(folder: Path, name: str, files: Files) -> list[Path]:
    """The files left by an earlier compile of this model, or by another runtime version."""
    earlier = {folder / path for path in optional_files(name)}
    earlier.update(folder.glob("src/micro_engine*.[ch]"))
    return sorted(filter(_is_generated, earlier - {folder / path for path in files}))


def _install(folder: Path, files: Files, header: str, stale: list[Path]) -> None:
    parents = {parent for path in files for parent in (folder / path).parents}
    missing = sorted(parent for parent in parents if not parent.is_dir())
    old = {path: (folder / path).read_bytes() for path in files if (folder / path).exists()}
    # Files that stay the same keep their dates, which spares the user's build some work.
    changed = {path: data for path, data in files.items() if old.get(path) != data}
    staging = folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # left by a compile that was killed
    try:
        for parent in (*missing, staging):
            parent.mkdir(exist_ok=True)
        _swap(folder, changed, header, stale)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        for parent in reversed(missing):
            with contextlib.suppress(OSError):
                parent.rmdir()
        raise
    shutil.rmtree(staging)


def _swap(folder: Path, changed: Files, header: str, stale: list[Path]) -> None:
    """Moves staged files into place, and stale ones away.

    The header is removed first and restored last, so a mix of old and new files never builds, even
    after a kill. Any exception rolls the moves back.
    """
    away, back = [], []
    for number, path in enumerate(dict.fromkeys([header, *changed]) if changed or stale else ()):
        old, new = folder / _STAGING / f"{number}.old", folder / _STAGING / f"{number}.new"
        if path in changed:
            new.write_bytes(changed[path])
        if (folder / path).exists():
            away.append((folder / path, old))
        back.append((new if path in changed else old, folder / path))
    away += [(path, folder / _STAGING / f"{number}.stale") for number, path in enumerate(stale)]
    begun = []
    try:
        for source, destination in (*away, *reversed(back)):
            begun.append((source, destination))
            source.replace(destination)
    except BaseException:
        for source, destination in reversed(begun):
            if not source.exists():
                destination.replace(source)
        raise
