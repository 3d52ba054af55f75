"""The commands `compile`, `targets` and `cmake-dir`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from micro_engine import compiler
from micro_engine.analysis.budget import budget
from micro_engine.boards import load_board, shipped_boards
from micro_engine.boards.chip_models import CHIP_MODELS
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say, say_table
from micro_engine.resources import cmake_dir, render
from micro_engine.targets import TARGETS


@compiles
def compile_command(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The library's folder.")],
    options: Keywords,
    as_json: Annotated[bool, typer.Option("--json", help="Print sizes and costs as JSON.")] = False,
) -> None:
    """Write a model as a C library."""
    compiled = compiler.compile(model, **options)
    compiled.save(output)
    if as_json:
        return say(json.dumps(budget(compiled), indent=2))
    say(f"Wrote {compiled.name} for {compiled.target} to {output}")
    if "target" not in options:
        say("Naming your core with --target is faster; `micro-engine targets` lists them.")
    say(f"  arena {compiled.arena_bytes:>11,} bytes of RAM")
    if compiled.fast_arena_bytes:
        say(f"        {compiled.fast_arena_bytes:>11,} of them in fast RAM")
    if compiled.state_bytes:
        say(f"  state {compiled.state_bytes:>11,} bytes of RAM")
    say(f"  image {len(compiled.image):>11,} bytes of flash")
    say(f"\nBuild all of {output / 'src'}, with that folder on the include path, and call:\n")
    say(render("library/usage.c", model=compiled).rstrip())


def cmake_dir_command() -> None:
    """Print the folder with the CMake function `micro_engine_add_model`."""
    say(cmake_dir().as_posix())


def targets_command() -> None:
    """List the processors that code can be generated for, the boards and the chips."""
    rows = [
        (target.name, target.summary, "emulated" if target.core else "on the host")
        for target in TARGETS.values()
    ]
    say_table(("target", "what it is", "`run` runs it"), rows)
    say()
    say_table(
        ("board", "what it is", "target", ">RAM", ">flash", "--emulate"),
        (
            (
                board.name,
                board.summary,
                board.target,
                f"{board.ram.bytes // 1024}K",
                f"{board.flash.bytes // 1024}K",
                "yes" if board.qemu_machine else "no",
            )
            for board in map(load_board, shipped_boards())
        ),
    )
    say()
    chips = [
        (chip.name, chip.summary, chip.target, f"{chip.clock_hz / 1e6:g}", chip.wait_states)
        for chip in CHIP_MODELS.values()
    ]
    say_table(("chip", "what `profile --chip` models", "target", ">MHz", ">wait states"), chips)
