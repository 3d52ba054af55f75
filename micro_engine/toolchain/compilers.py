"""The command lines of C compilers."""

import importlib.util
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from micro_engine.errors import Error, require
from micro_engine.targets import Core

_COMMON = ("-std=c99", "-O2", "-ffp-contract=off")
_ZIG = ("-g0", "-fomit-frame-pointer", "-fno-sanitize=all")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # with the flags that compiling and linking share
    link_flags: tuple[str, ...]
    suffix: str  # of the linked file

    @property
    def identity(self) -> str:
        """A cache key for object files. It changes with the command or the compiler's binary."""
        program = Path(self.command[0]).stat()
        return repr((self.command, program.st_size, program.st_mtime_ns))


def host_compiler() -> Compiler:
    """Builds shared libraries: `CC` if that is set, else the system's compiler, else ziglang."""
    if sys.platform == "win32":
        # With its own C library, zig would first spend minutes building that.
        flags = ("-shared", "-nostdlib", "-rtlib=compiler-rt")
        return Compiler((*_zig(), *_COMMON, *_ZIG, "-ffreestanding"), flags, ".dll")
    name, *flags_of_user = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if program := shutil.which(name):
        return Compiler((program, *_COMMON, "-fPIC", *flags_of_user), ("-shared",), ".so")
    require(not os.environ.get("CC"), f"CC names {name!r}, which was not found")
    return Compiler((*_zig(), *_COMMON, *_ZIG, "-fPIC"), ("-shared",), ".so")


def cross_compiler(core: Core, entry: str, *, keep_all: bool = True) -> Compiler:
    """Builds a bare ELF file: with every function, or else with those that `entry` reaches."""
    machine = ("-target", core.zig_target, f"-mcpu={core.zig_cpu}")
    link_flags = (
        f"-Wl,-e,{entry}",
        "-Wl,--no-gc-sections" if keep_all else "-Wl,--gc-sections",
        "-g",
    )
    sections = ("-ffunction-sections", "-fdata-sections")
    return Compiler((*_zig(), *machine, *_COMMON, *_ZIG, *sections), link_flags, ".elf")


def _zig() -> tuple[str, str]:
    package = importlib.util.find_spec("ziglang")
    program = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    if not program:
        raise Error("this needs a C compiler: pip install 'micro-engine[emulate]' brings one")
    return program, "cc"
