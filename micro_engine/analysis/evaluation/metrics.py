"""The arithmetic of the scores. The tests hold it to scikit-learn's."""

import numpy as np

from micro_engine.graph import Array

NO_CLASS = -1  # the answer of a model whose scores hold NaN


def confusion_matrix(truth: Array, answers: Array, count: int) -> Array:
    """A row for each true class, and a column for each answer. `NO_CLASS` is in no column."""
    cells = (truth * count + answers)[answers != NO_CLASS]
    return np.bincount(cells, minlength=count * count).reshape(count, count)


def recalls(truth: Array, answers: Array, count: int) -> tuple[float | None, ...]:
    """None for a class without samples."""
    samples = np.bincount(truth, minlength=count).tolist()
    right = np.bincount(truth[truth == answers], minlength=count).tolist()
    return tuple(r / n if n else None for r, n in zip(right, samples, strict=True))


def roc_curve(is_positive: Array, scores: Array) -> tuple[Array, Array]:
    """The false and the true positive rates as the threshold falls. Equal scores pass together."""
    levels, places = np.unique(-scores, return_inverse=True)
    false, true = (
        np.cumsum([0, *np.bincount(places[chosen], minlength=len(levels))]) / chosen.sum()
        for chosen in (~is_positive, is_positive)
    )
    return false, true


def area_under(curve: tuple[Array, Array]) -> float:
    """By trapezoids, so a tie between a positive and a negative sample counts half."""
    return float(np.trapezoid(curve[1], curve[0]))


def errors(truth: Array, values: Array) -> tuple[Array, Array]:
    """The mean absolute error and the root mean square error of each column."""
    return np.abs(values - truth).mean(0), np.sqrt(np.square(values - truth).mean(0))
