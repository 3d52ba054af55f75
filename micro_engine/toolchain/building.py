"""Builds through a cache keyed by content. It is safe to delete, and to share between processes."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import platformdirs

from micro_engine.errors import Error
from micro_engine.toolchain.compilers import Compiler


def cache_folder() -> Path:
    chosen = os.environ.get("MICRO_ENGINE_CACHE")
    return Path(chosen or platformdirs.user_cache_path("micro-engine")).absolute()


def build(compiler: Compiler, files: Mapping[str, bytes]) -> Path:
    """Compile the C and assembly among `files`, which include each other by name, and link them.

    A `.ld` file among them is the linker script.
    """
    named = {PurePosixPath(path).name: data for path, data in files.items()}
    headers = {name: data for name, data in named.items() if name.endswith(".h")}
    sources = {name: data for name, data in named.items() if name.endswith((".c", ".S"))}
    scripts = {name: data for name, data in named.items() if name.endswith(".ld")}
    link_flags = [*compiler.link_flags, *(flag for name in scripts for flag in ("-T", name))]
    objects = {
        name: _entry(".o", compiler.identity.encode(), data, *_included(data, headers))
        for name, data in sources.items()
    }
    recipe = repr([*link_flags, *(path.name for path in objects.values())])
    linked = _entry(compiler.suffix, recipe.encode(), *scripts.values())
    if linked.exists():
        return linked
    try:
        linked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="building-", dir=linked.parent) as folder:
            for name, data in (headers | sources | scripts).items():
                Path(folder, name).write_bytes(data)

            def compile_one(name: str) -> None:
                _make(objects[name], [*compiler.command, "-c", name], Path(folder))

            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(
                    pool.map(compile_one, [name for name in sources if not objects[name].exists()])
                )
            inputs = map(str, objects.values())
            _make(linked, [*compiler.command, *inputs, *link_flags], Path(folder))
    except OSError as error:
        raise Error(
            f"cannot build in {cache_folder()}: {error.strerror}; "
            "MICRO_ENGINE_CACHE names another folder"
        ) from error
    return linked


def _included(source: bytes, headers: Mapping[str, bytes]) -> list[bytes]:
    """The text of every header that `source` includes, directly or not."""
    direct = [text for name, text in headers.items() if f'#include "{name}"'.encode() in source]
    return direct + [text for header in direct for text in _included(header, headers)]


def _entry(suffix: str, *contents: bytes) -> Path:
    key = hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents))
    return cache_folder() / (key.hexdigest()[:32] + suffix)


def _make(entry: Path, command: Sequence[str], folder: Path) -> None:
    """Runs `command`, and moves its output into the cache atomically, as `entry`."""
    done = subprocess.run(
        [*command, "-o", entry.name], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise Error(f"the C compiler failed:\n{done.stderr[-4000:]}")
    try:
        (folder / entry.name).replace(entry)
    except PermissionError:  # on Windows, another process has made it meanwhile and has it open
        if not entry.exists():
            raise
