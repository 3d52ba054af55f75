"""Turns one model's outputs into answers, and scores those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine.analysis.evaluation import metrics
from micro_engine.analysis.evaluation.dataset import Note
from micro_engine.analysis.evaluation.labels import Classes, Labels
from micro_engine.analysis.evaluation.metrics import NO_CLASS
from micro_engine.analysis.evaluation.outputs import Output
from micro_engine.errors import require
from micro_engine.graph import Array

Pool = Literal["mean", "max", "last", "none"]  # over the runs of a recording


@dataclass(frozen=True)
class Scores:
    """`ModelEvaluation` explains the members that it shares."""

    method: str
    accuracy: float | None = None
    recall: tuple[float | None, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    auc: float | None = None
    mae: tuple[float | None, ...] = ()
    rmse: tuple[float | None, ...] = ()
    points: tuple[Array, Array] | None = None  # the ROC curve, or the labels and the answers


@dataclass(frozen=True)
class Runs:
    """What a model gave in each run, and the runs that make each sample's answer."""

    output: Output
    values: Array
    samples: Sequence[range]
    pool: Pool

    @property
    def are_pooled(self) -> bool:
        return len(self.samples) < len(self.values)

    def pooled(self) -> Array:
        if not self.are_pooled:
            return self.values
        parts = (self.values[runs.start : runs.stop] for runs in self.samples)
        if self.pool == "last":
            return np.stack([part[-1] for part in parts])
        return np.stack([part.max(0) if self.pool == "max" else part.mean(0) for part in parts])

    def method(self, text: str) -> str:
        pool = {"max": "greatest"}.get(self.pool, self.pool)
        return f"{text}, taking the {pool} of each recording's runs" if self.are_pooled else text


def score_classes(runs: Runs, truth: Classes, threshold: float | None, note: Note) -> Scores:
    output = runs.output
    if output.size == 1 and output.kind in ("values", "probability"):
        is_logit = output.kind == "values" and ((runs.values < 0) | (runs.values > 1)).any()
        what, usual = ("a logit", 0.0) if is_logit else ("a probability", 0.5)
        if threshold is None:
            return _by_one_score(runs, truth, what, usual, note)
        return _by_one_score(runs, truth, "a score", threshold, note)
    require(threshold is None, "--threshold is for a model that gives one score")
    if output.kind == "triggers":
        parts = (runs.values[each.start : each.stop] for each in runs.samples)
        fired = (np.nonzero(part)[1] for part in parts)
        answers = np.array([each[0] + 1 if each.size else 0 for each in fired])
        method = "the first detection in each recording" if runs.are_pooled else "the trigger"
        return _counted(method, truth, answers)
    if output.kind == "index":
        return _by_index(runs, truth)
    scores = runs.pooled()
    answers = np.where(_has_nan(scores, "count as wrong", note), NO_CLASS, scores.argmax(1))
    is_best = scores == scores.max(1, keepdims=True)
    is_tied = is_best.sum(1) > 1
    could_be_right = is_best[np.arange(len(scores)), truth.numbers]
    _note_ties(is_tied, could_be_right, "share the greatest score, and the first counts", note)
    return _counted(runs.method(f"the greatest of {output.size:,} scores"), truth, answers)


def score_anomalies(
    runs: Runs, truth: Classes, inputs: Array | None, threshold: float | None, note: Note
) -> Scores:
    """With `inputs`, the output is their reconstruction."""
    if inputs is None:
        return _by_one_score(runs, truth, "a score", threshold, note)
    squares = np.square(runs.values - inputs).mean(1, keepdims=True)
    what = "the mean squared error of the reconstruction"
    return _by_one_score(replace(runs, values=squares), truth, what, threshold, note)


def score_regression(runs: Runs, labels: Labels, note: Note) -> Scores:
    require(not labels.are_names, "a regression needs numbers as labels, and these are names")
    values = runs.pooled()
    require(
        labels.width == values.shape[1],
        f"a label has {labels.width:,} value{'s' * (labels.width > 1)}, "
        f"and the output has {values.shape[1]:,}",
    )
    if odd := int((~np.isfinite(values).all(1)).sum()):
        note(f"{_share(odd, len(values))} give NaN or an infinity, so that column has no error")
    mae, rmse = (
        tuple(each if math.isfinite(each) else None for each in column.tolist())
        for column in metrics.errors(labels.values, values)
    )
    method = runs.method("the output's real values")
    return Scores(method, mae=mae, rmse=rmse, points=(labels.values, values))


def _by_one_score(
    runs: Runs, truth: Classes, what: str, threshold: float | None, note: Note
) -> Scores:
    """A higher score speaks for the second class."""
    scores, is_positive = runs.pooled()[:, 0], truth.numbers == 1
    is_nan = _has_nan(scores[:, None], "count as wrong, and leave no AUC", note)
    found = Scores(runs.method(what))
    if threshold is not None:
        answers = np.where(is_nan, NO_CLASS, scores > threshold)
        is_tied = scores == threshold
        remark = f"are at the threshold, and count as {truth.names[0]!r}"
        _note_ties(is_tied, is_tied | (answers == truth.numbers), remark, note, subject="scores")
        method = runs.method(f"{what} above {threshold:g} for {truth.names[1]!r}")
        found = _counted(method, truth, answers)
    if is_nan.any() or is_positive.all() or not is_positive.any():
        return found
    curve = metrics.roc_curve(is_positive, scores)
    if (auc := metrics.area_under(curve)) < 0.5:
        note(f"its AUC is below 0.5, so a higher score may mean {truth.names[0]!r}; see --classes")
    return replace(found, auc=auc, points=curve)


def _by_index(runs: Runs, truth: Classes) -> Scores:
    indices, count = runs.values[:, 0].astype(np.int64), len(truth.names)
    for index in (indices.min(), indices.max()):
        require(
            0 <= index < count,
            f"it gives the class {index}, and the classes are 0 to {count - 1}; "
            "--classes names all of them",
        )
    method, parts = "the class that it gives", [indices[r.start : r.stop] for r in runs.samples]
    if runs.pool == "last" or not runs.are_pooled:
        return _counted(runs.method(method), truth, np.array([part[-1] for part in parts]))
    require(runs.pool == "mean", "--pool max needs scores, and it gives a class")
    answers = np.array([np.bincount(part).argmax() for part in parts])
    return _counted(f"{method} most often in each recording", truth, answers)


def _counted(method: str, truth: Classes, answers: Array) -> Scores:
    arguments = truth.numbers, answers, len(truth.names)
    return Scores(
        method,
        float(np.mean(answers == truth.numbers)),
        metrics.recalls(*arguments),
        tuple(map(tuple, metrics.confusion_matrix(*arguments).tolist())),
    )


def _has_nan(scores: Array, consequence: str, note: Note) -> Array:
    is_nan = np.asarray(np.isnan(scores).any(1))
    if is_nan.any():
        note(f"{_share(int(is_nan.sum()), len(scores))} give NaN; they {consequence}")
    return is_nan


def _note_ties(
    is_tied: Array, could_be_right: Array, remark: str, note: Note, subject: str = "classes"
) -> None:
    """A saturated or coarse integer output makes ties, which hide what the model would prefer."""
    if is_tied.any():
        least, most = np.mean(could_be_right & ~is_tied), np.mean(could_be_right)
        note(
            f"in {_share(int(is_tied.sum()), len(is_tied))}, {subject} {remark}; "
            f"other choices would give {least:.2%} to {most:.2%}"
        )


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} samples"
