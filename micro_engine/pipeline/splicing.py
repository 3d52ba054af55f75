"""What a step is given to add its nodes to a graph, before an input or after the outputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import (
    Answer,
    Array,
    Draft,
    Emitter,
    Graph,
    Port,
    Quantization,
    Sensor,
    State,
    Tensor,
    TensorType,
)
from micro_engine.graph.rewiring import substitute
from micro_engine.graph.roles import AnswerKind, SensorKind
from micro_engine.ops.composite import reshape
from micro_engine.pipeline.hoisting import Hoisted, hoist
from micro_engine.spelling import nearest


def find_port(kind: str, ports: Sequence[Port], wanted: str | int) -> int:
    """The index of the input or output that a step names."""
    names = [port.name for port in ports]
    if isinstance(wanted, str):
        require(wanted in names, f"the model has no {kind} {wanted!r}{nearest(wanted, names)}")
        return names.index(wanted)
    require(0 <= wanted < len(ports), f"there is no {kind} {wanted}: the model has {len(ports)}")
    return wanted


def _unused(name: str, ports: Sequence[Port]) -> str:
    taken = {port.name for port in ports}
    choices = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in choices if each not in taken)


class Splice:
    """The nodes and the states of one step."""

    def __init__(self, graph: Graph, step: str) -> None:
        self.graph, self.emit = graph, Emitter(Draft(), step)
        self.has_memory = True  # without it, every run starts from the states' first values
        self._initial: dict[Tensor, Array] = {}
        self._states: list[State] = []

    def state(self, name: str, initial: Array, quantization: Quantization | None = None) -> Tensor:
        """A value that lasts from run to run. `keep` gives it its next one."""
        first = Tensor.constant(f"{self.emit.name}/{name}", initial, quantization)
        if not self.has_memory:
            return first
        current = replace(first, data=None)
        self._initial[current] = first.value
        return current

    def keep(self, current: Tensor, following: Tensor) -> None:
        if current in self._initial:
            self._states.append(State(current, following, self._initial[current]))


class Inlet(Splice):
    """A step before the model `open`s a new input, and `deliver`s what the old one held."""

    def __init__(self, graph: Graph, step: str, input_: str | int, has_state: bool) -> None:
        super().__init__(graph, step)
        self._index = find_port("input", graph.inputs, input_)
        self._port = graph.inputs[self._index]
        self._sensors, self._hoisted = graph.sensors, Hoisted.nothing(self._port.tensor)
        self.type = self._port.tensor.type  # of what the model, or the step after this, takes
        self.has_state = has_state  # whether the model itself has any
        self.sensor = next((each for each in graph.sensors if each.port == self._port.name), None)
        self.hops = self.sensor if self.sensor and self.sensor.kind == "hops" else None

    @property
    def whole(self) -> TensorType:
        """`type`, with all the rows that the model took before --streaming."""
        shape = list(self.type.shape)
        if self.hops:
            shape[self.hops.time_axis] = self.hops.window
        return replace(self.type, shape=tuple(shape))

    def open(self, type_: TensorType, kind: SensorKind | None = None, **details: Any) -> Tensor:
        """The new input, which keeps the old one's name. `details` are fields of `Sensor`."""
        name = self._port.name
        self._port = Port(name, Tensor(f"{self.emit.name}/input", type_))
        if kind:
            require(self.sensor is self.hops, "the step after it takes a sensor's data by itself")
            others = (each for each in self._sensors if each is not self.sensor)
            self._sensors = (*others, Sensor(name, kind, **details))
        return self._port.tensor

    def stored(self, real: Tensor) -> Tensor:
        """Float values in the element type of the old input."""
        if self.type.dtype == "float32":
            return real
        require(
            self.type.quantization,
            f"it gives real values, and the model's input is {self.type} without a scale",
        )
        return self.emit(ops.Quantize(self.type.dtype), real, quantization=self.type.quantization)

    def hoist(self, shape: Sequence[int], order: Sequence[int] = ()) -> Hoisted:
        """Takes the model's first elementwise nodes out of it. The step has to apply them.

        It delivers `shape`, with channels last. The old input holds that transposed to `order`.
        """
        self._hoisted = hoist(self.graph, self._hoisted.end, tuple(shape), tuple(order))
        return self._hoisted

    def deliver(self, tensor: Tensor) -> Graph:
        end = self._hoisted.end
        if self._hoisted.order:
            order = self._hoisted.order
            tensor = reshape(self.emit, tensor, tensor.shape[-len(order) :])
            tensor = self.emit(ops.Transpose(order), tensor)
        tensor = reshape(self.emit, tensor, end.shape)
        assert tensor.type == end.type, f"{tensor.type} stands for {end.type}"

        kept = tuple(node for node in self.graph.nodes if node not in self._hoisted.nodes)
        graph, index = substitute(replace(self.graph, nodes=kept), {end: tensor}), self._index
        return replace(
            graph,
            inputs=(*graph.inputs[:index], self._port, *graph.inputs[index + 1 :]),
            nodes=(*self.emit.draft.nodes, *graph.nodes),
            states=(*self._states, *graph.states),
            sensors=self._sensors,
        )


class Outlet(Splice):
    """A step after the model `take`s some outputs, and `add`s its own."""

    def __init__(self, graph: Graph, step: str, model: Graph, folder: Path) -> None:
        super().__init__(graph, step)
        self.model = model  # without any step
        self.folder = folder  # from which the paths in a step count
        self.taken: set[int] = set()

    def take(self, output: str | int) -> Tensor:
        index = find_port("output", self.graph.outputs, output)
        self.taken.add(index)
        return self.graph.outputs[index].tensor

    def add(self, tensor: Tensor, kind: AnswerKind, **details: Any) -> None:
        """A new output, named after its kind. `details` are fields of `Answer`."""
        graph = self.graph
        name = _unused(kind, graph.outputs)
        answers = (*graph.answers, Answer(name, kind, **details))
        self.graph = replace(graph, outputs=(*graph.outputs, Port(name, tensor)), answers=answers)

    def finish(self) -> Graph:
        graph = self.graph
        nodes, states = (*graph.nodes, *self.emit.draft.nodes), (*graph.states, *self._states)
        return replace(graph, nodes=nodes, states=states)
