"""A graph as it is being described: named nodes and their wires, with nothing yet checked."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from micro_engine.errors import Error, require
from micro_engine.graph import Graph, Node, Tensor
from micro_engine.graph.attributes import attributes
from micro_engine.spelling import nearest


@dataclass(eq=False)
class Entry:
    name: str
    type: str | None = None  # None: the start of the name says it
    attributes: dict[str, Any] = field(default_factory=dict)
    inputs: dict[int, "Wire"] = field(default_factory=dict)  # by port
    loaded: Node | Tensor | None = None  # what it was in the graph that is being edited

    @property
    def kind(self) -> str:
        return self.type or _split(self.name)[0]

    def is_a(self, kind: str) -> bool:
        return self.kind.casefold() == kind.casefold()


class Wire(NamedTuple):
    entry: Entry
    port: int = 0

    def __str__(self) -> str:
        return f"{self.entry.name}:{self.port}" if self.port else self.entry.name


@dataclass
class Outline:
    name: str
    input_defaults: dict[str, Any] = field(default_factory=dict)
    entries: dict[tuple[str, int], Entry] = field(default_factory=dict)  # as first mentioned
    inputs: dict[int, Entry] = field(default_factory=dict)  # by position
    outputs: list[tuple[str, Wire]] = field(default_factory=list)
    source_outputs: tuple[int, ...] = ()
    given_names: dict[Entry, str] = field(default_factory=dict)  # before a clash numbered them

    def find(self, name: str) -> Entry | None:
        """`Input_N` is also the input at that position, whatever its own name."""
        require(isinstance(name, str) and name, f"{name!r} is not the name of a node")
        stem, number = key = _key(name)
        return self.entries.get(key) or (self.inputs.get(number) if stem == "input" else None)

    def get(self, name: str) -> Entry:
        if entry := self.find(name):
            return entry
        known = (each.name for each in self.entries.values())
        raise Error(f"there is no node {name!r}{nearest(name, known)}")

    def mention(self, name: str) -> Entry:
        if entry := self.find(name):
            return entry
        stem, number = key = _key(name)
        entry = self.entries[key] = Entry(name)
        if stem == "input":
            self.inputs[number] = entry
        return entry

    def wire(self, text: str) -> Wire:
        """Parses `name` or `name:port`. A loaded node's name may itself end in `:0`, and wins."""
        match = None if self.find(text) else re.fullmatch(r"(.+):([0-9]{1,9})", text, re.DOTALL)
        return Wire(self.mention(match[1]), int(match[2])) if match else Wire(self.mention(text))

    def set_type(self, entry: Entry, type_: str) -> None:
        entry.type = type_
        others = {position: each for position, each in self.inputs.items() if each is not entry}
        if not entry.is_a("Input"):
            self.inputs = others
        elif len(others) == len(self.inputs):
            self.inputs[min(set(range(len(others) + 1)) - set(others))] = entry

    def add_unique(self, entry: Entry) -> Entry:
        """Adds `entry`, with a number after its name if that is taken."""
        name, number = entry.name or "unnamed", 0
        entry.name = name
        while _key(entry.name) in self.entries:
            number += 1
            entry.name = f"{name}_{number}"
        if number:
            self.given_names[entry] = name
        self.entries[_key(entry.name)] = entry
        return entry


def outline_of(graph: Graph) -> Outline:
    outline = Outline(graph.name, source_outputs=graph.source_outputs)
    wires: dict[Tensor, Wire] = {}

    def leaf(name: str, kind: str, tensor: Tensor, **values: Any) -> Entry:
        values["quantization"] = tensor.type.quantization
        wires[tensor] = Wire(outline.add_unique(Entry(name, kind, values, loaded=tensor)))
        return wires[tensor].entry

    def wire(tensor: Tensor) -> Wire:
        if tensor not in wires:
            leaf(tensor.name, "Constant", tensor, value=tensor.value)
        return wires[tensor]

    for position, (name, tensor) in enumerate(graph.inputs):
        outline.inputs[position] = leaf(
            name, "Input", tensor, shape=tensor.shape, dtype=tensor.dtype
        )
    states = [leaf(s.current.name, "State", s.current, value=s.initial) for s in graph.states]
    for node in graph.nodes:
        values = attributes(node.op) | {"quantization": node.outputs[0].type.quantization}
        entry = outline.add_unique(Entry(node.name, type(node.op).__name__, values, loaded=node))
        entry.inputs = dict(enumerate(map(wire, node.inputs)))
        wires |= {tensor: Wire(entry, port) for port, tensor in enumerate(node.outputs)}
    for entry, state in zip(states, graph.states, strict=True):
        entry.inputs[0] = wire(state.next)
    outline.outputs = [(name, wire(tensor)) for name, tensor in graph.outputs]
    return outline


def _split(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.+)_([0-9]{1,9})", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, 0)


def _key(name: str) -> tuple[str, int]:
    return _split(name.casefold())
