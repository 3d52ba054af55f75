"""The inputs on which a model is profiled or verified: the caller's, or seeded noise."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from micro_engine.compiler import Model
from micro_engine.errors import about, require
from micro_engine.graph import Array
from micro_engine.graph.samples import each_sample
from micro_engine.image import TensorInfo
from micro_engine.runners.values import conform

MAX_SEEDED = 100_000

# A count of seeded samples, the samples themselves, or a function that reads them for the model.
Samples = int | Iterable[Any] | Callable[[Model], Iterable[Any]]


def samples_for(model: Model, given: Samples) -> list[tuple[Array, ...]]:
    if isinstance(given, int):
        require(1 <= given <= MAX_SEEDED, f"samples is {given}, and must be 1 to {MAX_SEEDED:,}")
        return seeded_samples(model, given)
    infos, samples = model.inputs, []
    for number, values in enumerate(
        each_sample(given(model) if callable(given) else given, len(infos), "sample")
    ):
        with about(f"sample {number}"):
            samples.append(tuple(map(_conformed, range(len(infos)), values, infos)))
    return samples


def _conformed(index: int, value: Any, info: TensorInfo) -> Array:
    """A sample may leave out a batch axis of size 1, as the rows of a data set do."""
    with about(f"input {index} {info.name!r}"):
        lacks_batch = (1, *getattr(value, "shape", ())) == info.shape
        given = replace(info, shape=info.shape[1:]) if lacks_batch else info
        return conform(value, given).reshape(info.shape)


def seeded_samples(model: Model, count: int) -> list[tuple[Array, ...]]:
    """Seeded samples. Unquantised int32 and int64, which may be indices or counts, are zeros."""
    rng, infos = np.random.default_rng(0), model.inputs
    return [tuple(_values(info, rng) for info in infos) for _ in range(count)]


def _values(info: TensorInfo, rng: np.random.Generator) -> Array:
    values: Array
    if info.dtype == "bool":
        values = rng.integers(0, 2, info.shape)
    elif info.scale or info.dtype in ("int8", "uint8", "int16"):
        limits = np.iinfo(info.dtype)
        values = rng.integers(limits.min, limits.max, info.shape, endpoint=True)
    else:
        values = rng.normal(size=info.shape) * info.dtype.startswith("float")
    return np.asarray(values).astype(info.dtype)
