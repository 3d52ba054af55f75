"""Tells the task from the labels and a model's output, and what each sample's answer should be."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from micro_engine.analysis.evaluation.labels import (
    ALPHABETICAL,
    Classes,
    Labels,
    find_classes,
    listing,
    plain,
)
from micro_engine.analysis.evaluation.outputs import Output
from micro_engine.errors import require
from micro_engine.graph import Array

Task = Literal["classes", "regression", "anomaly"]

MAX_CLASSES = 4096  # the confusion matrix has the square of this

_NORMAL = re.compile(r"normal|good|ok|healthy|nominal")
_NO_DETECTION = "no detection"


def infer_task(
    labels: Labels,
    names: Sequence[str],
    output: Output,
    values: Array,
    is_autoencoder: Callable[[], bool],
) -> Task:
    """docs/evaluation.md has these rules as a table."""
    if not labels.are_classes:
        require(
            not np.isin(labels.values, (0, 1)).all(),
            "the labels are 0 and 1 but not one-hot, and a sample can have only one class; "
            "--task regression gives each column's error",
        )
        return "regression"
    if output.kind in ("index", "triggers") or labels.width > 1:
        return "classes"
    distinct = labels.distinct
    has_normal = any(_NORMAL.fullmatch(plain(each)) for each in (*distinct, *names))
    if output.size > 1:
        count = len(distinct if tuple(names) in ((), ALPHABETICAL) else names)
        may_be = output.size not in (2, count) and (has_normal or count == 2)
        return "anomaly" if may_be and is_autoencoder() else "classes"
    if not (labels.are_names or names or len(distinct) == 2 or {*distinct} <= {"0", "1"}):
        return "regression"
    is_distance = not (values < 0).any() and (values > 1).any()
    return "anomaly" if output.kind == "values" and (has_normal or is_distance) else "classes"


def true_classes(
    labels: Labels, names: Sequence[str], outputs: Sequence[Output], values: Sequence[Array]
) -> Classes:
    """The classes that all the models choose among. `values` has the outputs of each."""
    counts = sorted({count for output in outputs if (count := _class_count(output))})
    require(len(counts) < 2, f"the models differ in their number of classes: {counts}")
    if not names:
        if triggers := next((each for each in outputs if each.kind == "triggers"), None):
            return _detections(labels, triggers.names)
        given = {output.names for output in outputs if output.names}
        require(len(given) < 2, "the models have different labels; give --classes")
        names = given.pop() if given else ()
    notes: tuple[str, ...] = ()
    if counts:
        count = counts[0]
    elif names and tuple(names) != ALPHABETICAL:
        count = len(names)
    elif labels.are_names or names:
        count = len(labels.distinct)
        notes = ("the model does not show how many classes it has, so none may be missing here",)
    elif labels.width > 1:
        count = labels.width
    else:
        count = int(max(labels.values.max(), *(each.max() for each in values), 1)) + 1
    require(count <= MAX_CLASSES, f"there are {count:,} classes, and the limit is {MAX_CLASSES:,}")
    classes = find_classes(labels, count, names)
    return replace(classes, notes=classes.notes + notes)


def true_anomalies(labels: Labels, names: Sequence[str]) -> Classes:
    """Class 0 is normal, and class 1 is all the others."""
    notes: tuple[str, ...] = ()
    if tuple(names) == ALPHABETICAL:
        names = labels.distinct
    elif not names and not {*labels.distinct} <= {"0", "1"}:
        found = labels.distinct
        normal = [name for name in found if _NORMAL.fullmatch(plain(name))]
        require(
            len(normal) == 1,
            f"it is not clear which of the labels ({listing(found)}) is the normal one; "
            "give --classes with that first",
        )
        names = normal + [name for name in found if name not in normal]
        notes = (f"{normal[0]!r} is taken as normal, and as anomalies: {listing(names[1:])}",)
    numbers = find_classes(labels, len(names) or 2, names or ("0", "1")).numbers
    return Classes(np.minimum(numbers, 1), ("normal", "anomaly"), notes)


def _class_count(output: Output) -> int:
    if output.kind in ("index", "triggers"):
        return output.count if output.kind == "index" else output.size + 1
    require(
        output.size in (1, *output.shape),
        f"the output's shape is {list(output.shape)}, and classes need one list of scores",
    )
    return max(output.size, 2)


def _detections(labels: Labels, triggers: tuple[str, ...]) -> Classes:
    """Class 0 is no detection, which is right for every name that no trigger has."""
    names, found = (_NO_DETECTION, *triggers), labels.distinct
    if not labels.are_names or all(map(str.isdecimal, found)):
        return find_classes(labels, len(names), names)
    numbers = {plain(name): number for number, name in enumerate(triggers, 1)}
    others = [name for name in found if plain(name) not in numbers]
    require(
        others != found,
        f"none of the labels ({listing(found)}) is that of a trigger ({listing(triggers)}); set "
        "its key label, or give --classes with the class of no detection first",
    )
    notes = (f"no detection is taken as right for {listing(others)}",) if others else ()
    return Classes(np.array([numbers.get(plain(word), 0) for word in labels.words()]), names, notes)
