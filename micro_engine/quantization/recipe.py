"""What is open to choice when a graph is quantised."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from micro_engine.graph import Node, Tensor
from micro_engine.graph.element_type import ElementType

PRECISIONS = ("int8", "int16", "float32")  # from the coarsest


@dataclass(frozen=True, eq=False)
class Recipe:
    dtype: str  # of the nodes that `dtypes` leaves out
    io: str  # of the model's float inputs and outputs
    edges: Mapping[Tensor, ElementType] = field(default_factory=dict)  # what some inputs must be
    dtypes: Mapping[Node, str] = field(default_factory=dict)
    reasons: Mapping[Node, str] = field(default_factory=dict)  # why some of those are float
    # Values that would share a scale with these are too different, so they move in float.
    apart: frozenset[Tensor] = frozenset()
    four_bits: frozenset[Tensor] = frozenset()  # filters
    fits_ranges: bool = False  # as `fitting` does, in place of the least and the greatest value
    compensates: bool = False  # as `rounding` does, in place of taking each weight's nearest step

    def dtype_of(self, node: Node) -> str:
        return self.dtypes.get(node, self.dtype)

    def with_dtype(self, nodes: Iterable[Node], dtype: str, reason: str = "") -> Self:
        nodes = list(nodes)
        return replace(
            self,
            dtypes={**self.dtypes, **dict.fromkeys(nodes, dtype)},
            reasons={**self.reasons, **dict.fromkeys(nodes, reason)},
        )

    def at_least(self, nodes: Iterable[Node], dtype: str, reason: str = "") -> Self:
        coarser = PRECISIONS[: PRECISIONS.index(dtype)]
        return self.with_dtype((n for n in nodes if self.dtype_of(n) in coarser), dtype, reason)


def finest(dtypes: Iterable[str]) -> str:
    return max(dtypes, key=PRECISIONS.index)


def coarsest(dtypes: Iterable[str]) -> str:
    return min(dtypes, key=PRECISIONS.index)
