"""The flags that put a command on a board."""

from typing import Annotated

import typer

from micro_engine import compiler
from micro_engine.boards import compile_options, load_board
from micro_engine.cli.flags import Keywords, ModelPath
from micro_engine.errors import about

BoardName = Annotated[
    str | None, typer.Option(metavar="NAME|FILE.toml", help="A board; see `targets`.")
]
Port = Annotated[str | None, typer.Option(help="The serial port of the board, once flashed.")]
Emulate = Annotated[bool, typer.Option("--emulate", help="Boot the board's firmware on QEMU.")]


def compile_to_run(model: ModelPath, options: Keywords, board: BoardName) -> compiler.Model:
    """Compile for `board` if one is given, else for --target, whose default here is the host."""
    if board is None:
        return compiler.compile(model, **{"target": "host", **options})
    described = load_board(board)
    options = compile_options(described, options)
    with about(f"for {described.name}"):
        return compiler.compile(model, **options)
