"""`me.evaluate`: how often models are right, beside what they cost."""

import importlib.util
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, get_args

import numpy as np
import numpy.typing as npt

from micro_engine.analysis.evaluation.dataset import Dataset, Note, model_inputs
from micro_engine.analysis.evaluation.labels import Classes, Labels, labels_of, listing
from micro_engine.analysis.evaluation.outputs import (
    front_end,
    run_on_host,
    run_output,
    scored_output,
)
from micro_engine.analysis.evaluation.plots import regression_plots, roc_plots
from micro_engine.analysis.evaluation.results import Evaluation, ModelEvaluation
from micro_engine.analysis.evaluation.scoring import (
    Pool,
    Runs,
    Scores,
    score_anomalies,
    score_classes,
    score_regression,
)
from micro_engine.analysis.evaluation.tasks import Task, infer_task, true_anomalies, true_classes
from micro_engine.analysis.profiling import compile_for_chip, profile
from micro_engine.compiler import Model, Source
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Graph
from micro_engine.graph.samples import each_sample
from micro_engine.limits import ram_bytes
from micro_engine.progress import progress

Models = Source | Model | Sequence[Source | Model] | Mapping[str, Source | Model]

_EMULATE = ("unicorn", "capstone", "elftools", "ziglang")  # the modules of that extra


@dataclass(frozen=True, kw_only=True)
class Settings:
    task: Task | None = None
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    reset_state: bool = False
    pool: Pool = "mean"
    chip: str | None = None
    clock_hz: float | None = None

    def __post_init__(self) -> None:
        require(
            self.task in (None, *get_args(Task)),
            f"task is {self.task!r:.80}, and must be classes, regression or anomaly",
        )
        require(
            self.threshold is None
            or (isinstance(self.threshold, Real) and math.isfinite(self.threshold)),
            f"the threshold is {self.threshold!r:.80}, and must be a number",
        )


@dataclass(frozen=True)
class _Trial:
    """A model that has been run on the data."""

    name: str
    source: Source | Model
    model: Model
    data: Dataset
    stored: list[Array]  # for each input, its values in all runs
    real: list[Array]
    runs: Runs
    note: Note

    @cached_property
    def reconstructed(self) -> Array | None:
        """The model's own first input in each run, if its output has as many values."""
        if steps := front_end(self.model, self.source):
            values = run_on_host(steps, [0], self.stored, self.data.streams)
        else:
            values = self.real[0].reshape(len(self.real[0]), -1)
        return values if values.shape == self.runs.values.shape else None

    def is_autoencoder(self) -> bool:
        try:
            return self.reconstructed is not None
        except Error:  # its own input is out of reach, so only --task can say that it is one
            return False


def evaluate(
    models: Models,
    samples: Iterable[Any],
    labels: npt.ArrayLike,
    *,
    task: Task | None = None,
    classes: Iterable[object] | None = None,
    threshold: float | None = None,
    reset_state: bool = False,
    chip: str | None = None,
    clock_hz: float | None = None,
    **options: Any,
) -> Evaluation:
    """Run one model or several, as the generated C, and score their answers against `labels`.

    Each sample is an array, or a tuple with one for each input. `options` are those of `compile`.
    """
    require(
        classes is None or (isinstance(classes, Iterable) and not isinstance(classes, str | set)),
        f"classes is {classes!r:.80}, and must list their names in the model's order",
    )
    settings = Settings(
        task=task,
        classes=() if classes is None else tuple(map(str, classes)),
        threshold=threshold,
        reset_state=reset_state,
        chip=chip,
        clock_hz=clock_hz,
    )

    def read(compiled: Sequence[Model]) -> list[Dataset]:
        inputs = list(each_sample(samples, len(compiled[0].inputs), "sample"))
        with about("labels"):
            found = labels_of(labels, len(inputs))
        return [Dataset(inputs, found, [range(len(inputs))])] * len(compiled)

    return evaluate_on(read, models, settings, options)


@progress("Evaluating")
@np.errstate(invalid="ignore", over="ignore")  # a model's NaN and infinities get notes
def evaluate_on(
    read: Callable[[Sequence[Model]], Sequence[Dataset]],
    models: Models,
    settings: Settings,
    options: dict[str, Any],
) -> Evaluation:
    """What a file's numbers mean depends on a model's inputs, so `read` comes after compiling."""
    sources, notes = _named(models), list[str]()
    compiled = [
        compile_for_chip(each, settings.chip, settings.clock_hz, options) for _, each in sources
    ]
    counts = sorted({len(model.inputs) for model in compiled})
    require(len(counts) == 1, f"the models differ in their number of inputs: {counts}")
    require(counts[0], "a model without inputs cannot be evaluated")
    require(
        not settings.clock_hz or settings.chip or all(m._program.target.core for m in compiled),
        "--clock needs a --chip, or a core as the --target",
    )
    trials = []
    for (name, source), model, data in zip(sources, compiled, read(compiled), strict=True):
        with about(name):
            trials.append(_run(name, source, model, data, compiled, settings, notes))
    first, labels = trials[0], trials[0].data.sample_labels
    require(
        all(np.array_equal(each.data.sample_labels.values, labels.values) for each in trials),
        "the models divide the data into different samples; evaluate them one at a time",
    )

    task = settings.task or infer_task(
        labels, settings.classes, first.runs.output, first.runs.values, first.is_autoencoder
    )
    try:
        truth, scores = _score(task, trials, labels, settings)
    except Error as error:
        if settings.task or "--classes" in str(error):
            raise
        raise Error(f"{error}; the task is taken to be {task}, and --task sets another") from error
    names, support = (truth.names, _support(truth)) if truth else ((), ())
    if truth:
        notes[:0] = [*truth.notes, *_empty_classes(truth, labels)]
    measured = [_with_costs(*pair, settings, notes) for pair in zip(trials, scores, strict=True)]
    plots = (roc_plots if truth else regression_plots)([each.points for each in scores])
    return Evaluation(
        task,
        len(labels.values),
        names,
        support,
        tuple(measured),
        tuple(dict.fromkeys(notes)),
        plots,
    )


def _named(models: Models) -> list[tuple[str, Source | Model]]:
    """A file goes by its name, or by its path if another has that name too."""
    if isinstance(models, Mapping):
        require(models, "there are no models")
        return [(str(name), model) for name, model in models.items()]
    given: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    require(given, "there are no models")
    paths = [os.fspath(each) if isinstance(each, str | os.PathLike) else "" for each in given]
    names = [
        each.name if isinstance(each, Graph | Model) else Path(path).name
        for each, path in zip(given, paths, strict=True)
    ]
    names = [paths[n] or name if names.count(name) > 1 else name for n, name in enumerate(names)]
    names = [name + f" ({n + 1})" * (names.count(name) > 1) for n, name in enumerate(names)]
    return list(zip(names, given, strict=True))


def _run(
    name: str,
    source: Source | Model,
    model: Model,
    data: Dataset,
    compared: Sequence[Model],
    settings: Settings,
    notes: list[str],
) -> _Trial:
    def note(text: str) -> None:
        notes.append(f"{name}: {text}")

    if settings.pool == "none":
        data = replace(data, are_recordings=False)
    if settings.reset_state:
        data = replace(data, streams=data.samples)
    elif model.state_bytes and not model._graph.sensors and len(data.streams) < len(data.samples):
        note("its state carries on from one sample to the next; --reset-state starts each afresh")
    output = scored_output(model._graph, settings.task in (None, "classes"))
    if len(model.outputs) > 1 and not any(each.is_from_step for each in model._graph.answers):
        note(f"its first output, {model.outputs[0].name!r}, is scored; --outputs picks another")
    stored, real = model_inputs(data, model, compared, note)
    runs = Runs(
        output, run_output(model, output, stored, data.streams), data.samples, settings.pool
    )
    return _Trial(name, source, model, data, stored, real, runs, note)


def _score(
    task: Task, trials: Sequence[_Trial], labels: Labels, settings: Settings
) -> tuple[Classes | None, list[Scores]]:
    truth, threshold, scores = None, settings.threshold, []
    if task == "classes":
        outputs, values = [t.runs.output for t in trials], [t.runs.values for t in trials]
        truth = true_classes(labels, settings.classes, outputs, values)
    elif task == "anomaly":
        truth = true_anomalies(labels, settings.classes)
        require(
            threshold is not None or all(_support(truth)),
            "an AUC needs both normal and anomalous samples, and all are of one kind",
        )
    else:
        require(threshold is None, "a regression takes no threshold")
        require(not settings.classes, "a regression has no classes")
    for trial in trials:
        runs = trial.runs
        with about(trial.name):
            if truth is None:
                scores.append(score_regression(runs, labels, trial.note))
            elif task == "classes":
                scores.append(score_classes(runs, truth, threshold, trial.note))
            else:
                inputs = trial.reconstructed if runs.output.size > 1 else None
                require(
                    runs.output.size == 1 or inputs is not None,
                    f"its output has {runs.output.size:,} values, which is neither one score nor "
                    "a reconstruction of its input",
                )
                scores.append(score_anomalies(runs, truth, inputs, threshold, trial.note))
    return truth, scores


def _support(truth: Classes) -> tuple[int, ...]:
    return tuple(np.bincount(truth.numbers, minlength=len(truth.names)).tolist())


def _empty_classes(truth: Classes, labels: Labels) -> list[str]:
    empty = [name for name, count in zip(truth.names, _support(truth), strict=True) if not count]
    note = f"no sample is of these classes: {listing(empty)}"
    if truth.numbers.min() > 0 and np.array_equal(labels.values.ravel(), truth.numbers):
        note += f"; if the labels count from 1, give --classes 1..{len(truth.names)}"
    return [note] if empty else []


def _with_costs(
    trial: _Trial, scores: Scores, settings: Settings, notes: list[str]
) -> ModelEvaluation:
    model, found = trial.model, None
    if not (settings.chip or model._program.target.core):
        notes.append(
            "modelled cycles, flash and the stack's RAM need a --chip or a core as --target"
        )
    elif not all(map(importlib.util.find_spec, _EMULATE)):
        notes.append("modelled cycles and flash need an extra: pip install 'micro-engine[emulate]'")
    else:
        with about(trial.name):
            sample = tuple(values[0] for values in trial.stored)
            found = profile(model, sample, chip=settings.chip, clock_hz=settings.clock_hz)
        notes += found.notes
    return ModelEvaluation(
        trial.name,
        scores.method,
        scores.accuracy,
        scores.recall,
        scores.confusion,
        scores.auc,
        scores.mae,
        scores.rmse,
        model.target,
        found.chip if found else None,
        found.unit if found else None,
        found.cost if found else None,
        found.milliseconds if found else None,
        ram_bytes(model._program),
        found.flash if found else None,
    )
