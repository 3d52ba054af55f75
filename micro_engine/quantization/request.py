"""What a user asks of `quantize`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Node
from micro_engine.spelling import nearest
from micro_engine.targets import find_target

Mode = Literal["int8", "int16x8"]
Edges = Literal["float32", "int8", "int16"]

_KEPT = {"int8": "int8", "int16": "int16", "float": "float32", "float32": "float32"}


@dataclass(frozen=True, kw_only=True)
class Request:
    mode: str = "int8"
    io: str = "float32"
    min_snr: float | None = None  # in dB
    max_accuracy_drop: float | None = None  # in percentage points
    keep: Mapping[str | int, str] = field(default_factory=dict)  # by a layer's name or number
    weight_bits: int = 8
    target: str = "cortex-m4"  # whose costs decide among the mixes that meet the bounds
    hold_out: float = 25  # percent of the samples

    def __post_init__(self) -> None:
        for option, choices in (
            ("mode", get_args(Mode)),
            ("io", get_args(Edges)),
            ("weight_bits", (4, 8)),
        ):
            value, listed = getattr(self, option), " or ".join(map(str, choices))
            require(value in choices, f"{option} is {value!r}, and must be {listed}")
        for option, most in (("min_snr", 150), ("max_accuracy_drop", 100), ("hold_out", 90)):
            value = getattr(self, option)
            is_unset = value is None and option != "hold_out"
            require(
                is_unset or (isinstance(value, int | float | np.number) and 0 <= value <= most),
                f"{option} is {value!r}, and must be a number from 0 to {most}",
            )
        require(
            isinstance(self.keep, Mapping) and all(isinstance(v, str) for v in self.keep.values()),
            f"keep is {self.keep!r}, and must map layers to int8, int16 or float",
        )
        for layer, dtype in self.keep.items():
            require(dtype in _KEPT, f"{layer!r} can be kept in int8, int16 or float, not {dtype!r}")
        require(isinstance(self.target, str), f"target is {self.target!r}, and must be a name")
        find_target(self.target)

    @property
    def dtype(self) -> str:
        return self.mode.removesuffix("x8")

    @property
    def has_bounds(self) -> bool:
        return self.min_snr is not None or self.max_accuracy_drop is not None

    def kept(self, nodes: Iterable[Node]) -> list[tuple[list[Node], str]]:
        """For each layer of `keep`, the nodes that came from it, and their type."""
        numbered: dict[str, list[Node]] = {}
        named: dict[str, list[Node]] = {}
        for node in nodes:
            for number, name in node.origins or [(None, node.name)]:
                numbered.setdefault(str(number), []).append(node)
                named.setdefault(name, []).append(node)
        found = []
        for layer, dtype in self.keep.items():
            key = str(layer)
            by_number, by_name = numbered.get(key), named.get(key) if key == layer else None
            require(
                by_number or by_name,
                f"it has no layer {layer!r} to keep{nearest(key, named)}; "
                "the report gives each layer's number and name",
            )
            require(
                not (by_number and by_name) or by_number == by_name,
                f"{layer!r} is the number of one layer and the name of another; "
                "give the first one's name, or the second one's number",
            )
            found.append((by_name or by_number or [], _KEPT[dtype]))
        return found
