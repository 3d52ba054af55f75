"""Operators on typed tensors. Nothing here knows a file format or a processor."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from micro_engine.graph.roles import Answer, Sensor
from micro_engine.graph.types import Array, Quantization, Shape, TensorType


class Origin(NamedTuple):
    """A node of the source model. Errors and profiles name layers by these."""

    node: int
    name: str

    def __str__(self) -> str:
        return f"node {self.node} {self.name!r}"


class SourceOutput(NamedTuple):
    """Output `port` of node `node` of the source model."""

    node: int
    port: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """An edge of the graph. Two tensors are the same only if they are one object."""

    name: str
    type: TensorType
    data: Array | None = None  # the value of a constant
    source: SourceOutput | None = None  # the source model's output whose very bytes it holds

    @classmethod
    def constant(cls, name: str, data: Array, quantization: Quantization | None = None) -> "Tensor":
        data = np.asarray(data, order="C")
        return cls(name, TensorType(data.dtype.name, data.shape, quantization), data)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def value(self) -> Array:
        """The data of a tensor that is known to be constant."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data


class Operator(Protocol):
    """A frozen dataclass whose fields are its attributes."""

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        """The types of the outputs. Raises `Error` for operands that it cannot take.

        `quantization` is what the model asks of the first output, if anything.
        """

    def evaluate(self, node: "Node", *values: Array) -> tuple[Array, ...]:
        """The NumPy reference. Integer results equal TFLite Micro's bit for bit."""


class BuiltIn:
    """What the compiler may ask of its own operators beyond `Operator`. It asks no plug-in."""

    def work(self, node: "Node") -> float:
        """Roughly how many operations `evaluate` takes, if more than one for each element.

        Constant folding skips a node that would take too long.
        """
        return 0

    def trimmed(self, node: "Node", needed: Container[Tensor]) -> "Node":
        """`node` without the outputs that are not `needed`, as far as it can do without them."""
        return node


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origins: tuple[Origin, ...] = ()  # every source node that was fused into it

    @property
    def output(self) -> Tensor:
        (output,) = self.outputs
        return output

    def __str__(self) -> str:
        return f"{self.origins[0] if self.origins else repr(self.name)} ({type(self.op).__name__})"


class Port(NamedTuple):
    """An input or an output of a graph, under the name that its users know."""

    name: str
    tensor: Tensor


class PortKey(NamedTuple):
    """Tells ports apart even where they share a name, as all do in a file without strings."""

    is_input: bool
    name: str
    repeat: int  # how many earlier ports on that side have the name


def port_keys(inputs: Iterable[str], outputs: Iterable[str]) -> Iterator[PortKey]:
    """For the ports of these names, in their order."""
    for is_input, names in ((True, inputs), (False, outputs)):
        seen = Counter[str]()
        for name in names:
            yield PortKey(is_input, name, seen[name])
            seen[name] += 1


class State(NamedTuple):
    """A value that lasts from run to run."""

    current: Tensor  # what a run reads
    next: Tensor  # what the following run will read
    initial: Array


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]  # each after those that feed it
    states: tuple[State, ...] = ()
    source_outputs: tuple[int, ...] = ()  # how many outputs each node of the source model has
    sensors: tuple[Sensor, ...] = ()
    answers: tuple[Answer, ...] = ()
    period: int = 1  # the outputs are new in every `period`th run, and repeat in between

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        """The tensors that are known when a run begins: the inputs, then the states."""
        return *(port.tensor for port in self.inputs), *(state.current for state in self.states)

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The tensors that a run must deliver: the outputs, then the states' next values."""
        return *(port.tensor for port in self.outputs), *(state.next for state in self.states)
