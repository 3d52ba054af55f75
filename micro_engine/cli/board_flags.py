"""The flags that put a command on a board."""

from typing import Annotated

import typer

BoardName = Annotated[
    str | None, typer.Option(metavar="NAME|FILE.toml", help="A board; see `targets`.")
]
Port = Annotated[str | None, typer.Option(help="The serial port of the board, once flashed.")]
Emulate = Annotated[bool, typer.Option("--emulate", help="Boot the board's firmware on QEMU.")]
