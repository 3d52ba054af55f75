"""The points of an evaluation's plots, as shares of each axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array

_MOST_POINTS = 1000  # of each model in a plot
_MOST_COLUMNS = 6  # of a regression

Points = tuple[Array, Array] | None


class Plot(NamedTuple):
    """Both axes run from `low` to `high`."""

    x_title: str
    y_title: str
    low: float
    high: float
    series: list[list[tuple[float, float]]]  # for each model
    is_curve: bool


def roc_plots(curves: Sequence[Points]) -> list[Plot]:
    series = [_thinned(*curve) if curve else [] for curve in curves]
    return [Plot("false positive rate", "true positive rate", 0, 1, series, True)] * any(series)


def regression_plots(results: Sequence[Points]) -> list[Plot]:
    """Each of the first columns of the output against its label."""
    pairs, plots = [pair for pair in results if pair], []
    width = pairs[0][0].shape[1]
    for column in range(min(width, _MOST_COLUMNS)):
        finite = [
            np.stack((x[:, column], y[:, column]))[:, np.isfinite(y[:, column])] for x, y in pairs
        ]
        seen = np.concatenate([pairs[0][0][:, column], *(each[1] for each in finite)])
        low, high = float(seen.min()), float(seen.max())
        high = high if high > low else low + max(abs(low), 1)
        series = [_thinned(*(each - low) / (high - low)) for each in finite]
        of = f", column {column}" * (width > 1)
        plots.append(Plot(f"label{of}", f"output{of}", low, high, series, False))
    return plots


def _thinned(x: Array, y: Array) -> list[tuple[float, float]]:
    kept = np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)
    return list(zip(x[kept].tolist(), y[kept].tolist(), strict=True))
