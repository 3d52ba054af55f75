"""The command `verify`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from micro_engine import compiler
from micro_engine.analysis.seeded import seeded_samples
from micro_engine.analysis.verification import ORACLES, Oracle, Verification, run_apart, run_library
from micro_engine.cli.data_flags import PixelRange, Real, read_inputs
from micro_engine.cli.flags import Keywords, ModelPath, compiles
from micro_engine.cli.terminal import progress, say
from micro_engine.errors import require
from micro_engine.importers import find_format, read_model
from micro_engine.runners.faults import KernelFault

_CHOICES = (*(oracle.key for oracle in ORACLES), "numpy")
_BUILD_CHECKS = ("ram_limit", "flash_limit", "compatible_with", "dump")  # a debug build omits them
_ALTERING = ("outputs", "states", "channels_last", "weights")  # oracles cannot apply these


@compiles
def verify_command(
    model: ModelPath,
    options: Keywords,
    input_: Annotated[
        Path | None, typer.Option("--input", "-i", help="A file or a folder; else seeded noise.")
    ] = None,
    samples: Annotated[
        int, typer.Option(min=1, max=100_000, help="How many samples of noise.")
    ] = 8,
    oracle: Annotated[
        str | None, typer.Option(metavar="|".join(_CHOICES), help="Use only this oracle.")
    ] = None,
    real: Real = False,
    pixel_range: PixelRange = None,
) -> None:
    """Run the C that `compile` would write beside an oracle. Exits with 1 if they differ."""
    require(oracle in (None, *_CHOICES), f"--oracle must be one of {', '.join(_CHOICES)}")
    compiled = compiler.compile(model, **options)
    oracles = _oracles(model, compiled, options, oracle)
    if input_:
        inputs = read_inputs(input_, compiled, real, pixel_range).inputs
    else:
        inputs = seeded_samples(compiled, samples)
    run = run_apart if options["plugins"] else run_library
    try:
        runs = run(compiled, progress(inputs, "Running"))
    except KernelFault as error:
        say(f"{compiled.name} for {compiled.target} FAILS: {error}")
        raise typer.Exit(1) from error
    kept = {key: value for key, value in options.items() if key not in _BUILD_CHECKS}
    verification = Verification(
        model, compiled, inputs, runs, lambda: compiler.compile(model, **kept | {"debug": True})
    )
    verdict = verification.judge(oracles)
    for note in verification.notes:
        say(f"note: {note}")
    if runs[1:] and all(all(map(np.array_equal, each.outputs, runs[0].outputs)) for each in runs):
        say("note: all samples give the same outputs, which proves little; try other --input")
    say(
        f"{compiled.name} for {compiled.target} {'matches' if verdict.passed else 'DIFFERS from'} "
        f"{verdict.oracle} on {len(runs)} sample{'s' * (len(runs) > 1)}"
    )
    for line in verdict.details:
        say(f"  {line}")
    raise typer.Exit(0 if verdict.passed else 1)


def _oracles(path: Path, model: compiler.Model, options: Keywords, key: str | None) -> list[Oracle]:
    suffix = find_format(path, read_model(path)).suffix
    fitting = [each for each in ORACLES if each.suffix == suffix and key in (None, each.key)]
    installed = [each for each in fitting if each.is_installed]
    obstacle = ""
    if fitting and not installed:
        obstacle = f"{' or '.join(each.module for each in fitting)} is not installed"
    elif fitting and (any(map(options.get, _ALTERING)) or not model.inputs):
        obstacle = "no other program runs the model as these options change it"
    elif not fitting and key not in (None, "numpy"):
        obstacle = f"it does not read {suffix} files"
    require(not (key and obstacle), f"--oracle {key}: {obstacle}")
    if obstacle:
        say(f"note: {obstacle}")
    return [] if obstacle else installed
