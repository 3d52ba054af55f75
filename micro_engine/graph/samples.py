"""Reads the samples that a caller gives in Python."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from micro_engine.errors import require


def each_sample(samples: Iterable[Any], inputs: int, kind: str) -> Iterator[Sequence[Any]]:
    """For each sample, a value for each input. A refusal calls it `kind`, counted from 0."""
    require(
        isinstance(samples, Iterable)
        and not isinstance(samples, str | bytes | os.PathLike | Mapping)
        and getattr(samples, "ndim", 1),
        f"the {kind}s must be an array, a list or an iterator of samples",
    )
    number = -1
    for number, sample in enumerate(samples):
        is_several = isinstance(sample, tuple) or (isinstance(sample, list) and inputs > 1)
        given = sample if is_several else [sample]
        require(
            len(given) == inputs,
            f"{kind} {number} must hold an array for each of the model's inputs, "
            f"which is {inputs}, and holds {len(given)}",
        )
        yield given
    require(number >= 0, f"there are no {kind}s")
