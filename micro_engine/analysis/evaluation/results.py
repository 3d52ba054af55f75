"""What `evaluate` says of models. docs/evaluation.md explains each member."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any

from micro_engine.analysis.evaluation.plots import Plot
from micro_engine.analysis.page import evaluation_page
from micro_engine.display import Block, Displayed, Table, one_line

_MOST_ROWS = 20  # of classes or columns in a terminal. With more, only the worst are shown.


@dataclass(frozen=True)
class ModelEvaluation:
    name: str
    method: str  # how its output became an answer, in words
    accuracy: float | None
    recall: tuple[float | None, ...] = field(repr=False)  # None for a class without samples
    confusion: tuple[tuple[int, ...], ...] = field(repr=False)  # by true class, then by answer
    auc: float | None
    mae: tuple[float | None, ...] = field(repr=False)  # for each column of the output
    rmse: tuple[float | None, ...] = field(repr=False)
    target: str
    chip: str | None
    unit: str | None
    cost: int | None  # of one run; None unless a core was emulated
    milliseconds: float | None
    ram: int
    flash: int | None


@dataclass(frozen=True)
class Evaluation(Displayed):
    """Models, scored on the same labelled samples."""

    task: str
    samples: int
    classes: tuple[str, ...] = field(repr=False)  # empty for a regression
    support: tuple[int, ...] = field(repr=False)  # the samples of each class
    models: tuple[ModelEvaluation, ...]
    notes: tuple[str, ...] = field(repr=False)
    plots: InitVar[Sequence[Plot]]  # for `page`. It is no field, so `asdict` gives plain data.

    def __post_init__(self, plots: Sequence[Plot]) -> None:
        vars(self)["_plots"] = plots

    def page(self) -> str:
        """An HTML page with the tables, and pictures of the confusions, ROC curves or errors."""
        return evaluation_page(self, vars(self)["_plots"])

    def _blocks(self) -> Iterator[Block]:
        yield from map(one_line, self._opening())
        yield ""
        yield self._summary()
        if any(model.recall for model in self.models):
            yield from self._recall_blocks()
            for model in self.models:
                yield from self._confusion_blocks(model)
        if (columns := len(self.models[0].mae)) > 1:
            yield ""
            yield self._errors(_MOST_ROWS)
            if columns > _MOST_ROWS:
                yield f"... and {columns - _MOST_ROWS:,} more columns; --json and --html have all"
        if self.notes:
            yield ""
        yield from (f"note: {one_line(note)}" for note in self.notes)

    def _opening(self) -> Iterator[str]:
        of = f" of {len(self.classes):,} classes" * (self.task == "classes")
        if self.task == "anomaly":
            of = f", {self.support[1]:,} of them anomalous"
        yield f"task: {self.task}, on {self.samples:,} sample{'s' * (self.samples > 1)}{of}"
        if len({model.method for model in self.models}) == 1:
            yield f"answer: {self.models[0].method}"
        else:
            yield from (f"answer of {model.name}: {model.method}" for model in self.models)
        if places := {model.chip or model.target for model in self.models if model.cost}:
            yield f"costs: of one run on {' or '.join(sorted(places))}"

    def _summary(self) -> Table:
        """A column that means nothing for any of the models is left out."""
        models, mean = self.models, "mean " * (len(self.models[0].mae) > 1)
        columns: dict[str, tuple[Callable[[Any], str], list[Any]]] = {
            "accuracy": ("{:.2%}".format, [each.accuracy for each in models]),
            "AUC": ("{:.4f}".format, [each.auc for each in models]),
            f"{mean}MAE": (_error, [_mean(each.mae) for each in models]),
            f"{mean}RMSE": (_error, [_mean(each.rmse) for each in models]),
            **{
                unit: ("{:,}".format, [each.cost if each.unit == unit else None for each in models])
                for unit in (each.unit for each in models if each.unit)
            },
            "ms": ("{:.3f}".format, [each.milliseconds for each in models]),
            "RAM": ("{:,}".format, [each.ram for each in models]),
            "flash": ("{:,}".format, [each.flash for each in models]),
        }
        cells = {"model": [each.name for each in models]} | {
            f">{heading}": ["-" if value is None else show(value) for value in values]
            for heading, (show, values) in columns.items()
            if any(value is not None for value in values)
        }
        return Table(list(cells), list(zip(*cells.values(), strict=True)))

    def _title(self, number: int) -> str:
        name = self.classes[number]
        return name if name == str(number) else f"{number} {name[:40]}"

    def _recall_blocks(self) -> Iterator[Block]:
        shown = list(range(len(self.classes)))
        yield ""
        if len(shown) > _MOST_ROWS:
            shown = [number for number in shown if self.support[number]]
            shown.sort(key=lambda number: min(each.recall[number] or 0 for each in self.models))
            yield "recall, of the worst classes; --json and --html have all"
        else:
            yield "recall"
        rows = [
            (
                self._title(number),
                f"{self.support[number]:,}",
                *(f"{m.recall[number]:.1%}" if self.support[number] else "-" for m in self.models),
            )
            for number in shown[:_MOST_ROWS]
        ]
        yield Table(("class", ">samples", *(f">{each.name}" for each in self.models)), rows)

    def _confusion_blocks(self, model: ModelEvaluation) -> Iterator[Block]:
        numbers, name = range(len(self.classes)), one_line(model.name)
        if len(numbers) <= _MOST_ROWS:
            yield f"\nconfusion of {name}: a row for each label, a column for each answer"
            rows = [
                (self._title(n), *(count or "." for count in model.confusion[n])) for n in numbers
            ]
            yield Table(("class", *(f">{number}" for number in numbers)), rows)
        elif (mistakes := self._mistakes(model, _MOST_ROWS // 2)).rows:
            yield f"\nconfusion of {name}: the most frequent mistakes"
            yield mistakes

    def _mistakes(self, model: ModelEvaluation, most: int) -> Table:
        cells = (
            (-count, label, answer)
            for label, row in enumerate(model.confusion)
            for answer, count in enumerate(row)
            if count and label != answer
        )
        rows = [
            (self._title(label), self._title(answer), f"{-count:,}")
            for count, label, answer in heapq.nsmallest(most, cells)
        ]
        return Table(("label", "answer", ">samples"), rows)

    def _errors(self, most: int | None = None) -> Table:
        columns = [(">column", list(map(str, range(len(self.models[0].mae)))))] + [
            (f">{kind} of {model.name}", ["-" if each is None else _error(each) for each in values])
            for model in self.models
            for kind, values in (("MAE", model.mae), ("RMSE", model.rmse))
        ]
        headings, cells = zip(*columns, strict=True)
        return Table(headings, list(zip(*cells, strict=True))[:most])


def _mean(values: tuple[float | None, ...]) -> float | None:
    return sum(filter(None, values)) / len(values) if values and None not in values else None


def _error(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= value < 1e9 else f"{value:.4g}"
