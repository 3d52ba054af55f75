"""The library as a shared object in this process."""

from functools import cache
from itertools import starmap
from typing import Any

import cffi

from micro_engine.codegen import Files
from micro_engine.errors import Error
from micro_engine.image.layout import declarations
from micro_engine.resources import render, runtime_files
from micro_engine.toolchain import build, host_compiler


@cache
def _ffi() -> Any:
    ffi = cffi.FFI()
    ffi.cdef(declarations(runtime_files()["micro_engine.h"]) + render("runner/runner.h"))
    return ffi


class Host:
    def __init__(self, files: Files) -> None:
        self._ffi = _ffi()
        self.pointer_bytes: int = self._ffi.sizeof("void *")
        path = build(host_compiler(), files)
        try:
            self._library = self._ffi.dlopen(str(path))
        except OSError as error:
            raise Error(
                f"the library was built, but cannot be loaded: {error}; check CC, the functions "
                "that plug-ins call, and that programs may run from MICRO_ENGINE_CACHE"
            ) from error
        self._blocks: list[Any] = []
        self._parameters: dict[str, tuple[Any, ...]] = {}  # the types, by function

    def allocate(self, size: int) -> int:
        self._blocks.append(self._ffi.new("uint64_t[]", size // 8 + 1))
        return int(self._ffi.cast("uintptr_t", self._blocks[-1]))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._ffi.buffer(self._ffi.cast("char *", address), size))

    def write(self, address: int, data: bytes) -> None:
        self._ffi.memmove(self._ffi.cast("char *", address), data, len(data))

    def call(self, function: str, *arguments: int) -> int:
        called = getattr(self._library, function)
        if function not in self._parameters:
            self._parameters[function] = self._ffi.typeof(called).args
        pairs = zip(self._parameters[function], arguments, strict=True)
        result = called(*starmap(self._ffi.cast, pairs))
        return int(self._ffi.cast("uintptr_t", result))

    def close(self) -> None:
        self._ffi.dlclose(self._library)
        self._blocks.clear()
