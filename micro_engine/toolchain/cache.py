"""The build cache. It is safe to delete, to damage, and to share between processes.

An entry is a folder that is named for all that went into a build. The file in it is named for its
own contents, so one rename publishes both the file and the means to check it.
"""

import contextlib
import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("MICRO_ENGINE_CACHE")
    return Path(chosen or platformdirs.user_cache_path("micro-engine")).absolute()


@dataclass(frozen=True)
class Entry:
    key: str
    suffix: str

    @classmethod
    def of(cls, suffix: str, *ingredients: bytes) -> Self:
        digests = (hashlib.sha256(each).digest() for each in (suffix.encode(), *ingredients))
        return cls(hashlib.sha256(b"".join(digests)).hexdigest()[:32], suffix)

    def find(self) -> Path | None:
        """The entry's file, if it is there and undamaged."""
        with contextlib.suppress(OSError):
            return next(filter(self._is_intact, (cache_folder() / self.key).iterdir()), None)
        return None

    def store(self, built: Path) -> Path:
        """Moves `built` into the cache, over whatever damage lies in its way."""
        stored = cache_folder() / self.key / self._name(built)
        if not stored.parent.is_dir():
            with contextlib.suppress(OSError):  # nothing is there, or by now another's folder
                stored.parent.unlink()
        stored.parent.mkdir(exist_ok=True)
        shutil.rmtree(stored, ignore_errors=True)  # this removes only a folder
        try:
            built.replace(stored)
        except PermissionError:  # on Windows, another process has made it meanwhile and has it open
            if not self._is_intact(stored):
                raise
        return stored

    def _name(self, path: Path) -> str:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16] + self.suffix

    def _is_intact(self, path: Path) -> bool:
        try:
            return path.is_file() and path.name == self._name(path)
        except OSError:
            return False
