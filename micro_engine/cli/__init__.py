"""The command line. Exit status: 0 done, 1 a comparison failed, 2 the input was refused."""

import errno
import io
import sys
from collections.abc import Callable
from functools import wraps
from typing import NoReturn

import typer

from micro_engine.cli import (
    compiling,
    evaluating,
    flashing,
    inspecting,
    profiling,
    quantizing,
    running,
    verifying,
)
from micro_engine.cli.terminal import OutputClosed, discard_unwritten, say
from micro_engine.errors import Error
from micro_engine.runners.faults import KernelFault
from micro_engine.version import __version__

_CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ended

app = typer.Typer(
    help="Compile neural networks into static C99 for microcontrollers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _add(name: str, command: Callable[..., None]) -> None:
    """Commands end through `typer.Exit`, so a SystemExit is a plug-in's, as from its `__eq__`."""

    @wraps(command)
    def guarded(**arguments: object) -> None:
        try:
            command(**arguments)
        except SystemExit as error:
            raise Error(f"a plug-in called sys.exit({error.code!r})") from error

    app.command(name)(guarded)


_add("compile", compiling.compile_command)
_add("run", running.run_command)
_add("inspect", inspecting.inspect_command)
_add("profile", profiling.profile_command)
_add("quantize", quantizing.quantize_command)
_add("evaluate", evaluating.evaluate_command)
_add("verify", verifying.verify_command)
_add("flash", flashing.flash_command)
_add("targets", compiling.targets_command)
_add("cmake-dir", compiling.cmake_dir_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"micro-engine {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    # Python has None for a stream that was closed before it started.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    try:
        app(arguments, prog_name="micro-engine")
    except (Error, KernelFault) as error:
        _refuse(str(error))
    except OutputClosed:
        sys.exit(_CLOSED_PIPE)
    except MemoryError:
        _refuse(
            "this computer ran out of memory; free some, or use a smaller model or fewer samples"
        )
    except OSError as error:  # of a temporary file, or of Typer's own printing
        discard_unwritten(sys.stdout)
        place = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "; make room for the output and in the folder for temporary files" * is_full
        _refuse(f"{place}{error.strerror or error}{remedy}")


def _refuse(message: str) -> NoReturn:
    say(f"error: {message}", file=sys.stderr)
    sys.exit(2)
