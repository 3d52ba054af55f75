"""The two kinds of step. Each step is a frozen dataclass, whose fields are its keys."""

from dataclasses import dataclass
from typing import NamedTuple

from micro_engine.graph import Graph, Quantization, TensorType
from micro_engine.pipeline.splicing import Inlet, Outlet


class Timing(NamedTuple):
    """How a step moves along an input, as far as it says."""

    axis: int | None = None  # of time
    hop: int | None = None  # along that axis, in each run

    @classmethod
    def of(cls, wanted: TensorType, rows: int, new: int | None, is_last: bool) -> "Timing":
        """For an input of `rows` rows, with time as its first long axis or its last."""
        axes = [axis for axis, size in enumerate(wanted.shape) if size > 1]
        if not axes:
            return cls()
        axis = axes[-is_last]
        return cls(axis, new and new * wanted.shape[axis] // rows)


@dataclass(frozen=True, kw_only=True)
class Before:
    input: str | int = 0

    def attach(self, inlet: Inlet) -> Graph:
        """The graph that `inlet.deliver` gives."""
        raise NotImplementedError

    def timing(self, wanted: TensorType) -> Timing:
        return Timing()

    def int8_quantization(self) -> Quantization | None:
        """What an int8 input must have, if the step stores its values by a rule of its own."""
        return None


@dataclass(frozen=True, kw_only=True)
class After:
    keep: bool = True  # the outputs that it takes stay outputs

    def attach(self, outlet: Outlet) -> None:
        raise NotImplementedError
