"""The command `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from micro_engine.analysis.samples import MAX_SEEDED
from micro_engine.analysis.verification import ORACLE_CHOICES, verify
from micro_engine.cli.data_flags import Columns, PixelRange, Real, reader, reading
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import say


@compiles
def verify_command(
    model: ModelPath,
    options: Keywords,
    input_: Annotated[
        Path | None, typer.Option("--input", "-i", help="A file or a folder; else seeded noise.")
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=MAX_SEEDED, help="How many samples of noise.")
    ] = 8,
    oracle: Annotated[
        str | None, typer.Option(metavar="|".join(ORACLE_CHOICES), help="Use only this oracle.")
    ] = None,
    real: Real = False,
    pixel_range: PixelRange = None,
    columns: Columns = None,
) -> None:
    """Run the C that `compile` would write beside an oracle. Exits with 1 if they differ."""
    given = samples if input_ is None else reader(input_, reading(real, pixel_range, columns))
    verification = verify(model, given, oracle=oracle, **options)
    say(str(verification))
    raise typer.Exit(0 if verification.passed else 1)
