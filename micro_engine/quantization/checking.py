"""Checks calibration data and its labels. A refusal names the sample, counted from 0."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from micro_engine.errors import Error, about, require
from micro_engine.graph import Array, Graph, TensorType
from micro_engine.graph.samples import each_sample


def checked(samples: Iterable[Any], graph: Graph) -> Iterator[list[Array]]:
    """For each sample, a value of the right type and shape for each input."""
    for number, given in enumerate(each_sample(samples, len(graph.inputs), "calibration sample")):
        values = []
        for index, (name, tensor) in enumerate(graph.inputs):
            with about(f"calibration sample {number}, input {index} {name!r}"):
                values.append(_value(given[index], tensor.type))
        yield values


def check_classifier(graph: Graph) -> None:
    scores = graph.outputs[0].tensor.type
    require(
        1 < scores.size == max(scores.shape),
        f"--max-accuracy-drop needs a first output with one score for each class, and that is "
        f"{scores}; use --min-snr",
    )


def checked_labels(labels: Iterable[Any], graph: Graph, count: int) -> Array:
    """Each sample's class: the index of a score in the first output."""
    classes = range(graph.outputs[0].tensor.type.size)
    require(len(classes) > 1, "accuracy needs a first output with a score for each class")
    is_list = isinstance(labels, Iterable) and not isinstance(labels, str | bytes | Mapping)
    require(is_list and getattr(labels, "ndim", 1), "the labels must be a list or an array")
    found = [np.asarray(label) for label in labels]
    require(len(found) == count, f"there are {len(found)} labels for {count} samples")
    for number, label in enumerate(found):
        require(
            label.size == 1 and label.dtype.kind in "fiub" and label.item() in classes,
            f"sample {number} has the label {label!s:.40}, and the classes are 0 to {classes[-1]}",
        )
    return np.array([label.item() for label in found], np.int64)


def _value(data: Any, type_: TensorType) -> Array:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise Error("its rows differ in length") from error
    require(
        type_.shape in (array.shape, (1, *array.shape)),
        f"its shape is {list(array.shape)}, and must be {list(type_.shape)}",
    )
    require(array.dtype.kind in "fiub", f"it holds {array.dtype}, and must hold numbers")
    with np.errstate(all="ignore"):
        stored = array.astype(type_.dtype)
    fits = np.isfinite(stored) if type_.dtype == "float32" else stored == array
    if not fits.all():
        place = np.argwhere(~fits)[0].tolist()
        raise Error(f"it holds {array[tuple(place)]} at {place}, which is no finite {type_.dtype}")
    return stored.reshape(type_.shape)
