"""Orders a normalisation's values into sweeps over a row, with the row's scalars between them.

A sweep ends where a sum is needed. What a later sweep needs of its elements goes through scratch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.normalization import Value
from micro_engine.ops.normalization import Extent

Buffer = Literal["input", "channels", "scratch", "output"]


class Access(NamedTuple):
    """A load or a store of the vector `index`, of those that `buffer` interleaves."""

    value: Value
    buffer: Buffer
    index_: int = 0


@dataclass
class Sweep:
    scalars: list[Value] = field(default_factory=list)  # computed before it
    loads: list[Access] = field(default_factory=list)
    steps: list[Value] = field(default_factory=list)  # for each element; a sum adds its operand
    stores: list[Access] = field(default_factory=list)
    channels_at: int = 0  # the word of the constants where its "channels" begin

    @property
    def sums(self) -> list[Value]:
        return [step for step in self.steps if step.kind == "sum"]

    @property
    def channels(self) -> list[Value]:
        return [each.value for each in self.loads if each.buffer == "channels"]


class Sweeps:
    """Vectors that share a buffer are interleaved, `lanes` elements of each at a time."""

    def __init__(self, result: Value, depth: int, lanes: int) -> None:
        self.depth, self.lanes, self.padded = depth, lanes, -(-depth // lanes) * lanes
        self._level = cache(self._find_level)
        values = list(_ancestors(result, set()))
        self.sweeps = [Sweep() for _ in range(self._level(result) + 1)]
        self._homes: dict[Value, Sweep] = {}
        self._saved: list[Value] = []
        for number, sweep in enumerate(self.sweeps):
            for value in values:
                if value.kind == "sum" and self._level(value) == number + 1:
                    self._place(value, sweep)
        self._place(result, self.sweeps[-1])
        self.sweeps[-1].stores.append(Access(result, "output"))

        lookups = [value for value in values if value.kind == "lookup"]
        # The byte of the constants where each table has its entry for 0.
        self.tables = {value: 256 * number + 128 for number, value in enumerate(lookups)}
        words = 64 * len(lookups)
        for sweep in self.sweeps:
            sweep.channels_at, words = words, words + self.padded * len(sweep.channels)

    @property
    def scratch_elements(self) -> int:
        return self.padded * len(self._saved)

    def vectors(self, sweep: Sweep, buffer: Buffer) -> int:
        return {"channels": len(sweep.channels), "scratch": len(self._saved)}.get(buffer, 1)

    def constants(self) -> Array:
        """Words: the tables, then each sweep's channels, as int32 or floats."""
        parts = [value.detail.view(np.int32) for value in self.tables]
        for sweep in (each for each in self.sweeps if each.channels):
            vectors = np.array([value.detail for value in sweep.channels])
            vectors = vectors.view(np.int32) if vectors.dtype == np.float32 else vectors
            vectors = np.pad(vectors, ((0, 0), (0, self.padded - self.depth)))
            parts.append(vectors.reshape(len(vectors), -1, self.lanes).swapaxes(0, 1).ravel())
        return np.concatenate([*parts, [0]]).astype(np.int32)

    def _find_level(self, value: Value) -> int:
        """How many sweeps have to come before it."""
        return max(map(self._level, operands_of(value)), default=0) + (value.kind == "sum")

    def _place(self, value: Value, sweep: Sweep) -> None:
        """Makes the value available to `sweep`, and computes it there unless an earlier one has."""
        home = self._homes.get(value)
        if home is sweep or any(each.value is value for each in sweep.loads):
            return
        if value.kind == "input":
            sweep.loads.append(Access(value, "input"))
        elif value.kind == "channel":
            sweep.loads.append(Access(value, "channels", len(sweep.channels)))
        elif not home:
            for operand in operands_of(value):
                self._place(operand, sweep)
            is_scalar = value.extent is Extent.ROW and value.kind != "sum"
            (sweep.scalars if is_scalar else sweep.steps).append(value)
            self._homes[value] = sweep
        elif value.extent is Extent.ELEMENT:
            if value not in self._saved:
                home.stores.append(Access(value, "scratch", len(self._saved)))
                self._saved.append(value)
            sweep.loads.append(Access(value, "scratch", self._saved.index(value)))


def operands_of(value: Value) -> list[Value]:
    return [each for each in value.operands if isinstance(each, Value)]


def _ancestors(value: Value, seen: set[Value]) -> Iterator[Value]:
    """Each after its operands, and `value` last."""
    if value not in seen:
        seen.add(value)
        for operand in operands_of(value):
            yield from _ancestors(operand, seen)
        yield value
