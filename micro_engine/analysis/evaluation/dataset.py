"""Labelled samples, and their values as each of the compared models stores them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from micro_engine.analysis.evaluation.labels import Labels
from micro_engine.compiler import Model
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array
from micro_engine.image import TensorInfo
from micro_engine.runners.values import dequantize, store

Note = Callable[[str], None]


@dataclass(frozen=True)
class Dataset:
    inputs: Sequence[Sequence[Any]]  # for each run, the user's array for each input
    labels: Labels  # one for each run
    streams: Sequence[range]  # the runs from one fresh state to the next
    are_recordings: bool = False  # a stream has one label, and gets one answer
    is_real: bool = False  # whole numbers too are real values

    @property
    def samples(self) -> Sequence[range]:
        """The runs that give each answer."""
        if self.are_recordings:
            return self.streams
        return [range(run, run + 1) for run in range(len(self.inputs))]

    @property
    def sample_labels(self) -> Labels:
        firsts, labels = [runs.start for runs in self.samples], self.labels
        return replace(
            labels, values=labels.values[firsts], place=lambda n: labels.place(firsts[n])
        )


def model_inputs(
    data: Dataset, model: Model, compared: Sequence[Model], note: Note
) -> tuple[list[Array], list[Array]]:
    """For each input, all runs along a first axis: as `model` stores them, and as real values."""
    stored, real = [], []
    for index, info in enumerate(model.inputs):
        with about(f"input {index} {info.name!r}"):
            values = np.stack([_shaped(run[index], info, n) for n, run in enumerate(data.inputs)])
            if odd := int((~np.isfinite(values.reshape(len(values), -1)).all(1)).sum()):
                note(f"input {index} holds NaN or an infinity in {odd:,} of {len(values):,} runs")
            peers = [each.inputs[index] for each in compared]
            owner = None if data.is_real else _stored_by(values, info, peers)
            real.append(dequantize(values, owner) if owner else values)
            if owner and _meaning(owner) != _meaning(info):
                note(
                    f"the {owner.dtype} data is dequantised for it, with the scale "
                    f"{owner.scale:.6g} and the zero point {owner.zero_point} of another model"
                )
                values = real[-1]
            elif values.dtype == np.uint8 and "float" in info.dtype and not data.is_real:
                note("the uint8 data is taken as real values; if training scaled them, do so too")
            stored.append(store(values, info, data.is_real, note))
    return stored, real


def _shaped(value: Any, info: TensorInfo, run: int) -> Array:
    """A sample may leave out a batch axis of size 1."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"sample {run} is not an array: its rows differ in length") from error
    require(array.dtype.kind in "biuf", f"sample {run} does not hold numbers")
    if info.shape not in (array.shape, (1, *array.shape)):
        raise Error(f"its shape is {list(info.shape)}, and sample {run}'s is {list(array.shape)}")
    return array.reshape(info.shape)


def _stored_by(values: Array, info: TensorInfo, peers: Sequence[TensorInfo]) -> TensorInfo | None:
    """The input whose stored values these are, or None if they are real ones."""
    if values.dtype.kind not in "iu":
        return None
    if len(set(map(_meaning, peers))) == 1:
        return info if info.scale else None
    owners = {_meaning(each): each for each in peers if each.scale and each.dtype == values.dtype}
    require(
        len(owners) == 1,
        "the models would take the data's whole numbers for different real values; give floats, "
        "or --real if they are real values, or for pictures the --pixel-range of training",
    )
    return owners.popitem()[1]


def _meaning(info: TensorInfo) -> tuple[float, int]:
    return info.scale, info.zero_point
