"""`me.verify`: runs a model's generated C beside an oracle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from micro_engine.analysis.samples import Samples, samples_for
from micro_engine.analysis.verification.judging import Judge
from micro_engine.analysis.verification.oracles import ORACLES, Oracle
from micro_engine.analysis.verification.stepping import run_apart, run_library
from micro_engine.analysis.verification.subject import subject_of
from micro_engine.compiler import Model, Source, compile_if_needed
from micro_engine.display import Block, Displayed
from micro_engine.errors import require
from micro_engine.importers import Contents, find_model, read_model
from micro_engine.progress import progress
from micro_engine.runners.faults import KernelFault

ORACLE_CHOICES = (*(oracle.key for oracle in ORACLES), "numpy")
# Oracles cannot apply these options.
_ALTERING = (
    "outputs",
    "channels_last",
    "weights",
    "rounds_dense_scales",
    "streaming",
    "input_type",
    "output_type",
    "pipeline",
)


@dataclass(frozen=True)
class Verification(Displayed):
    """Whether the C agrees with an oracle. It is true if it does, so `assert` can take it."""

    name: str
    target: str
    passed: bool
    oracle: str | None  # the one that decided; None if the C faulted
    samples: int
    details: tuple[str, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.passed

    def _blocks(self) -> Iterator[Block]:
        yield from (f"note: {note}" for note in self.notes)
        subject = f"{self.name} for {self.target}"
        if self.oracle is None:
            yield f"{subject} FAILS: {self.details[0]}"
            return
        count = f"{self.samples} sample{'s' * (self.samples > 1)}"
        yield f"{subject} {'matches' if self.passed else 'DIFFERS from'} {self.oracle} on {count}"
        yield from (f"  {line}" for line in self.details)


@progress("Verifying")
def verify(
    model: Source | Model, samples: Samples = 8, *, oracle: str | None = None, **options: Any
) -> Verification:
    """Run the C of `compile(model, **options)` beside an oracle. A difference raises nothing.

    `samples` is a count of seeded noise, or the samples, in the form that `quantize` takes.
    """
    choices = ", ".join(ORACLE_CHOICES)
    require(oracle in (None, *ORACLE_CHOICES), f"--oracle must be one of {choices}")
    compiled = compile_if_needed(model, options)
    path = compiled._file
    contents = find_model(path, read_model(path), compiled._options.array) if path else None
    oracles, notes = _oracles(compiled, contents, oracle)
    inputs, subject = samples_for(compiled, samples), (compiled.name, compiled.target)
    try:
        runs = (run_apart if compiled._options.plugins else run_library)(compiled, inputs)
    except KernelFault as error:
        return Verification(*subject, False, None, len(inputs), (str(error),), tuple(notes))
    judge = Judge(compiled, inputs, runs, notes)
    if oracles and path and contents:
        with subject_of(compiled, path, contents) as whole:
            verdict = judge.by_oracles(oracles, whole)
    else:
        verdict = judge.by_reference()
    if runs[1:] and all(all(map(np.array_equal, each.outputs, runs[0].outputs)) for each in runs):
        notes.append("all samples give the same outputs, which proves little; try other --input")
    details = tuple(verdict.details)
    return Verification(*subject, verdict.passed, verdict.oracle, len(runs), details, tuple(notes))


def _oracles(
    model: Model, contents: Contents | None, key: str | None
) -> tuple[list[Oracle], list[str]]:
    """The oracles to ask, and a note if one that should be among them is not."""
    suffix = contents.format.suffix if contents else None
    fitting = [each for each in ORACLES if each.suffix == suffix and key in (None, each.key)]
    installed = [each for each in fitting if each.is_installed]
    obstacle = ""
    if key != "numpy" and model._source and not contents:
        obstacle = f"{model._source.path} has changed since it was compiled"
    elif fitting and not installed:
        obstacle = f"{' or '.join(each.module for each in fitting)} is not installed"
    elif fitting and (any(getattr(model._options, each) for each in _ALTERING) or not model.inputs):
        obstacle = "no other program runs the model as these options change it"
    elif not fitting and key not in (None, "numpy"):
        obstacle = f"it does not read {f'{suffix} files' if suffix else 'a Graph'}"
    require(not (key and obstacle), f"--oracle {key}: {obstacle}")
    return ([], [obstacle]) if obstacle else (installed, [])
