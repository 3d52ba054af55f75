"""Builds a `TreeEnsemble`, whose one kind of split is `feature <= threshold`, from other tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Tensor
from micro_engine.ops.trees import MAX_NODES, Trees


@dataclass
class TreeBuilder:
    """Trees grow from the leaves up. The methods take and give references, as in `Trees`."""

    _splits: list[tuple[int, float, bool, tuple[int, int]]] = field(default_factory=list)
    _leaves: dict[tuple[float, ...], int] = field(default_factory=dict)

    def leaf(self, *values: float) -> int:
        return ~self._leaves.setdefault(values, len(self._leaves))

    def at_most(self, feature: int, bound: float, if_so: int, if_not: int, if_nan: int) -> int:
        """`if_nan` is one of the other two, here and in `below`."""
        if math.isnan(bound):
            return self.at_most(feature, math.inf, if_not, if_nan, if_nan)
        if if_so == if_not:
            return if_so
        require(len(self._splits) < MAX_NODES, f"it has over {MAX_NODES:,} splits")
        self._splits.append((feature, bound, if_nan == if_not, (if_so, if_not)))
        return len(self._splits) - 1

    def below(self, feature: int, bound: float, if_so: int, if_not: int, if_nan: int) -> int:
        return self.at_most(feature, _float_below(bound), if_so, if_not, if_nan)

    def lookup(self, feature: int, table: Mapping[float, int], default: int, if_nan: int) -> int:
        """A binary search for the key that equals the feature."""
        bounds, outcomes = [], []
        for key in sorted(key for key in table if not math.isnan(key)):
            if key > -math.inf:
                bounds.append(_float_below(key))
                outcomes.append(default)
            bounds.append(key)
            outcomes.append(table[key])
        outcomes.append(default)

        def search(first: int, last: int) -> int:
            if first == last:
                return outcomes[first]
            middle = (first + last) // 2
            low, high = search(first, middle), search(middle + 1, last)
            return self.at_most(feature, bounds[middle], low, high, high)

        found = search(0, len(bounds))  # which sends a NaN to `default`
        return (
            found if if_nan == default else self.at_most(feature, math.inf, found, if_nan, if_nan)
        )

    def add_to(
        self,
        emit: Emitter,
        rows: Tensor,
        roots: Sequence[int],
        columns: Sequence[int],
        outputs: int,
    ) -> Tensor:
        splits = self._splits or [(0, 0.0, True, (~0, ~0))]  # no table may be empty
        parts = (*zip(*splits, strict=True), list(self._leaves), roots, columns)
        trees = Trees(*map(np.array, parts))
        require(abs(trees.features).max() < 1 << 31, "the index of a feature is out of range")
        return emit(ops.TreeEnsemble(outputs), rows, *trees.tensors(emit.name))


def _float_below(value: float) -> float:
    """The greatest float32 that is less. If there is none it is NaN, which no test passes."""
    lower = float(np.nextafter(np.float32(value), np.float32(-np.inf)))
    return lower if lower < value else math.nan
