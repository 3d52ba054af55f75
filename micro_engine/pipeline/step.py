"""The two kinds of step. Each step is a frozen dataclass, whose fields are its keys."""

from dataclasses import dataclass

from micro_engine.graph import Graph
from micro_engine.pipeline.splicing import Inlet, Outlet


@dataclass(frozen=True, kw_only=True)
class Before:
    input: str | int = 0

    def attach(self, inlet: Inlet) -> Graph:
        """The graph that `inlet.deliver` gives."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class After:
    keep: bool = True  # the outputs that it takes stay outputs

    def attach(self, outlet: Outlet) -> None:
        raise NotImplementedError
