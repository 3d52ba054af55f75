"""Checks an outline, infers its types and makes it a graph."""

import graphlib
import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from micro_engine.errors import Error, about, require
from micro_engine.graph import (
    Array,
    Draft,
    Graph,
    Node,
    Operator,
    Origin,
    Port,
    Quantization,
    Shape,
    SourceOutput,
    State,
    Tensor,
    TensorType,
    verify,
)
from micro_engine.graph.attributes import all_tensors, attributes
from micro_engine.importers.builder.outline import Entry, Outline, Wire
from micro_engine.importers.catalog import construct, operator_types
from micro_engine.importers.plugins import custom_operators
from micro_engine.ops.custom import CustomOperator
from micro_engine.ops.operands import agree
from micro_engine.spelling import nearest


@dataclass(frozen=True)
class _Input:
    shape: Shape
    dtype: str = "float32"
    layout: Literal["NHWC", "NCHW"] = "NHWC"


@dataclass(frozen=True)
class _Stored:
    """A constant, or a state with its first value."""

    value: Any


_LEAVES: dict[str, type] = {"Input": _Input, "Constant": _Stored, "State": _Stored}


def assemble(outline: Outline) -> Graph:
    return _Assembly(outline).graph()


def constant_value(data: Any) -> Array:
    """A copy of `data` as an array. Floats become float32, and Python's integers int32."""
    try:
        array = np.array(data, order="C")
        if array.dtype.kind == "i" and not isinstance(data, np.ndarray | np.generic):
            array = np.array(data, np.int32)
    except (ValueError, OverflowError) as error:
        raise Error(f"it cannot be a constant: {error}") from error
    require(array.dtype.kind in "biuf", "a constant must be an array of numbers")
    return array.astype(np.float32 if array.dtype.name == "float64" else array.dtype.name)


class _Assembly:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.draft = outline, Draft()
        # A loaded graph keeps its own custom operators, whose plug-ins served only that load.
        nodes = (e.loaded for e in outline.entries.values() if isinstance(e.loaded, Node))
        kinds = (type(node.op) for node in nodes if isinstance(node.op, CustomOperator))
        custom = {**custom_operators(), **{kind.__name__: kind for kind in kinds}}
        self.types: dict[str, type[Any]] = _LEAVES | operator_types(custom)
        self.source_outputs = list(outline.source_outputs)
        self.results: dict[Entry, tuple[Tensor, ...]] = {}
        self.ports: dict[Entry, Port] = {}
        self.initials: dict[Entry, Array] = {}

    def graph(self) -> Graph:
        outline = self.outline
        kinds = {entry: self.kind(entry) for entry in outline.entries.values()}
        require(outline.outputs, "it has no outputs; call set_output")
        for position in range(len(outline.inputs)):
            require(position in outline.inputs, f"it has later inputs, but no Input_{position}")
        for entry in _in_order(outline):
            with about(f"node {entry.name!r} ({kinds[entry]})"):
                self.results[entry] = self.add(entry, kinds[entry])
        graph = Graph(
            outline.name,
            tuple(self.ports[entry] for _, entry in sorted(outline.inputs.items())),
            tuple(Port(name, self.tensor(wire)) for name, wire in outline.outputs),
            tuple(self.draft.nodes),
            tuple(map(self.state, self.initials)),
            tuple(self.source_outputs),
        )
        verify(graph)
        return graph

    def kind(self, entry: Entry) -> str:
        for kind in sorted(self.types, key=lambda kind: kind != entry.kind):
            if entry.is_a(kind):
                return kind
        named = (each.name for each in self.outline.entries.values() if each.type)
        hint = nearest(entry.kind, self.types if entry.type else (*named, *self.types))
        raise Error(f"node {entry.name!r}: there is no type {entry.kind!r}{hint}")

    def tensor(self, wire: Wire) -> Tensor:
        results = self.results[wire.entry]
        require(wire.port < len(results), f"node {wire.entry.name!r} has no output {wire.port}")
        return results[wire.port]

    def add(self, entry: Entry, kind: str) -> tuple[Tensor, ...]:
        values = (self.outline.input_defaults if kind == "Input" else {}) | entry.attributes
        quantization = values.pop("quantization", None)
        require(
            isinstance(quantization, Quantization | None),
            "its quantization must be a micro_engine.Quantization",
        )
        op: Any = construct(self.types[kind], values, also_known=["quantization"])
        if kind not in _LEAVES:
            require(entry.inputs, "input 0 is open")
            for port in range(len(entry.inputs)):
                require(port in entry.inputs, f"input {port} is open")
            inputs = [self.tensor(wire) for _, wire in sorted(entry.inputs.items())]
            return self.operator(entry, op, inputs, quantization)
        if kind == "State":
            require(list(entry.inputs) == [0], "it takes one input, its next value")
        else:
            require(not entry.inputs, "it takes no inputs")
        if isinstance(op, _Input):
            return self.input(entry, op, quantization)
        stored = Tensor.constant(entry.name, constant_value(op.value), quantization)
        if kind == "Constant":
            return (stored,)
        self.initials[entry] = stored.value
        return (Tensor(entry.name, stored.type),)

    def input(self, entry: Entry, op: _Input, found: Quantization | None) -> tuple[Tensor, ...]:
        if op.dtype == "float32" and "quantization" not in entry.attributes:
            found = None  # the builder's default is for its integer inputs
        name = entry.loaded.name if entry.loaded else entry.name
        tensor = Tensor(name, TensorType(op.dtype, op.shape, found))
        self.ports[entry] = Port(self.outline.given_names.get(entry, entry.name), tensor)
        if op.layout == "NHWC":
            return (tensor,)
        require(tensor.type.rank == 4, f"the layout NCHW needs rank 4, and it is {tensor.type}")
        transpose = self.types["Transpose"]((0, 2, 3, 1))
        return self.draft.add(transpose, [tensor], name=f"{entry.name}/nhwc")

    def operator(
        self, entry: Entry, op: Operator, inputs: list[Tensor], quantization: Quantization | None
    ) -> tuple[Tensor, ...]:
        """A loaded node keeps its number in the source model, and a new one gets the next."""
        count = len(op.infer(inputs, quantization))
        if isinstance(entry.loaded, Node) and len(entry.loaded.outputs) == count:
            name, origins = entry.loaded.name, entry.loaded.origins
            labels = [(tensor.name, tensor.source) for tensor in entry.loaded.outputs]
        else:
            number = len(self.source_outputs)
            name, origins = entry.name, (Origin(number, entry.name),)
            labels = [(str(Wire(entry, port)), SourceOutput(number, port)) for port in range(count)]
            self.source_outputs.append(count)
        if not isinstance(entry.loaded, Node) or op != entry.loaded.op:
            op = _adopt(op, origins)
        return self.draft.add(
            op, inputs, name=name, origins=origins, quantization=quantization, labels=labels
        )

    def state(self, entry: Entry) -> State:
        current, following = self.results[entry][0], self.tensor(entry.inputs[0])
        mine, theirs = current.type.quantization, following.type.quantization
        require(  # a model file may mean the stored values to be kept as they are
            entry.loaded or not (mine and theirs) or agree(mine, theirs),
            f"state {entry.name!r} has {mine}, but its next value has {theirs}; add a Quantize",
        )
        return State(current, following, self.initials[entry])


def _adopt(op: Any, origins: tuple[Origin, ...]) -> Any:
    """Gives the nodes of `op`'s subgraphs its `origins`: their own numbers are another model's."""
    graphs = {key: value for key, value in attributes(op).items() if isinstance(value, Graph)}
    return replace(op, **{key: _within(graph, origins) for key, graph in graphs.items()})


def _within(graph: Graph, origins: tuple[Origin, ...]) -> Graph:
    fresh = {tensor: replace(tensor, source=None) for tensor in all_tensors(graph)}
    nodes = (
        Node(
            node.name,
            _adopt(node.op, origins),
            tuple(fresh[tensor] for tensor in node.inputs),
            tuple(fresh[tensor] for tensor in node.outputs),
            origins,
        )
        for node in graph.nodes
    )
    return Graph(
        graph.name,
        tuple(Port(name, fresh[tensor]) for name, tensor in graph.inputs),
        tuple(Port(name, fresh[tensor]) for name, tensor in graph.outputs),
        tuple(nodes),
        tuple(State(fresh[each.current], fresh[each.next], each.initial) for each in graph.states),
    )


def _in_order(outline: Outline) -> Iterator[Entry]:
    """Each node after its sources and otherwise as mentioned. A state breaks a cycle."""
    entries = _wanted(outline)
    ranks = {entry: rank for rank, entry in enumerate(entries)}
    sorter = graphlib.TopologicalSorter(
        {
            rank: [] if entry.is_a("State") else [ranks[w.entry] for w in entry.inputs.values()]
            for entry, rank in ranks.items()
        }
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(entries[rank].name) for rank in error.args[1])
        raise Error(f"these nodes form a cycle: {cycle}") from None
    ready: list[int] = []
    while sorter:
        for rank in sorter.get_ready():
            heapq.heappush(ready, rank)
        rank = heapq.heappop(ready)
        yield entries[rank]
        sorter.done(rank)


def _wanted(outline: Outline) -> list[Entry]:
    """The entries to build: all but unused loaded nodes. Inputs, constants and states first."""
    entries = outline.entries.values()
    pending = [entry for entry in entries if not isinstance(entry.loaded, Node)]
    pending += [wire.entry for _, wire in outline.outputs]
    wanted: set[Entry] = set()
    while pending:
        if (entry := pending.pop()) not in wanted:
            wanted.add(entry)
            pending += [wire.entry for wire in entry.inputs.values()]
    return sorted(
        (entry for entry in entries if entry in wanted),
        key=lambda entry: not any(map(entry.is_a, _LEAVES)),
    )
