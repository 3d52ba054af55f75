"""The differences between two graphs. Names and the order of nodes are ignored."""

from collections import deque
from typing import Any

import numpy as np

from micro_engine.errors import require
from micro_engine.graph.attributes import attributes
from micro_engine.graph.graph import Graph, Node, Tensor
from micro_engine.graph.types import Array, TensorType


def compare(first: Graph, second: Graph) -> list[str]:
    """A sentence for each difference in edges, operators, attributes, types or constants."""
    require(
        isinstance(first, Graph) and isinstance(second, Graph),
        "compare takes two graphs; micro_engine.load gives that of a file",
    )
    return _Comparison(first, second).run()


class _Side:
    """One of the two graphs, and which of its nodes have a partner in the other."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.roles = {port.tensor: f"input {index}" for index, port in enumerate(graph.inputs)}
        self.roles |= {state.current: f"state {index}" for index, state in enumerate(graph.states)}
        self.producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        self.partners: dict[Node, Node] = {}

    def describe(self, tensor: Tensor) -> str:
        if node := self.producers.get(tensor):
            port = node.outputs.index(tensor)
            return f"output {port} of {_title(node)}" if node.outputs[1:] else _title(node)
        return self.roles.get(tensor, "a constant")

    def kind(self, tensor: Tensor) -> str:
        node = self.producers.get(tensor)
        return type(node.op).__name__ if node else self.describe(tensor)

    def unpaired(self) -> list[Node]:
        return [node for node in self.graph.nodes if node not in self.partners]

    def fingerprints(self) -> dict[Tensor, int]:
        """A hash for each tensor, equal for tensors that are computed in the same way."""
        prints = {tensor: hash(role) for tensor, role in self.roles.items()}
        for node in self.graph.nodes:
            sources = [prints[t] if t.data is None else t.data.tobytes() for t in node.inputs]
            plain = [each for each in attributes(node.op).values() if not isinstance(each, Graph)]
            for port, tensor in enumerate(node.outputs):
                prints[tensor] = hash((self.kind(tensor), repr(plain), port, tensor.type, *sources))
        return prints


class _Comparison:
    """Pairs nodes by walking both graphs back from their results."""

    def __init__(self, first: Graph, second: Graph) -> None:
        self.first, self.second = _Side(first), _Side(second)
        self.differences: list[str] = []
        self.edges: deque[tuple[str, Tensor, Tensor]] = deque()

    def run(self) -> list[str]:
        self.interfaces(self.first.graph, self.second.graph)
        self.walk()
        if self.first.unpaired() and self.second.unpaired():
            self.pair_unused()
        for side, ordinal in ((self.first, "first"), (self.second, "second")):
            self.differences += [f"{_title(n)} is only in the {ordinal}" for n in side.unpaired()]
        return self.differences

    def differ(self, subject: str, first: object, second: object) -> None:
        self.differences.append(f"{subject}: {first} in the first, {second} in the second")

    def counts(self, subject: str, first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
        if len(first) != len(second):
            self.differ(subject, len(first), len(second))

    def interfaces(self, first: Graph, second: Graph) -> None:
        for part in ("inputs", "outputs", "states"):
            self.counts(f"number of {part}", getattr(first, part), getattr(second, part))
        for index, (a, b) in enumerate(zip(first.inputs, second.inputs, strict=False)):
            self.types(f"input {index}", a.tensor.type, b.tensor.type)
        for index, (a, b) in enumerate(zip(first.outputs, second.outputs, strict=False)):
            self.edges.append((f"output {index}", a.tensor, b.tensor))
        for index, (one, other) in enumerate(zip(first.states, second.states, strict=False)):
            self.types(f"state {index}", one.current.type, other.current.type)
            self.values(f"state {index}", one.initial, other.initial)
            self.edges.append((f"next value of state {index}", one.next, other.next))

    def walk(self) -> None:
        while self.edges:
            self.edge(*self.edges.popleft())

    def pair_unused(self) -> None:
        """Pair the nodes that no result needs, which the walk from the results never reaches."""
        ours, theirs = self.first.fingerprints(), self.second.fingerprints()
        for node in reversed(self.first.unpaired()):
            for other in reversed(self.second.unpaired()):
                alike = ours[node.outputs[0]] == theirs[other.outputs[0]]
                if alike and node not in self.first.partners:
                    self.nodes(node, other)
                    self.walk()

    def edge(self, subject: str, first: Tensor, second: Tensor) -> None:
        if first.data is not None and second.data is not None:
            self.types(subject, first.type, second.type)
            self.values(subject, first.data, second.data)
            return
        one, other = self.first.producers.get(first), self.second.producers.get(second)
        ours, theirs = self.first.kind(first), self.second.kind(second)
        is_free = one and one not in self.first.partners
        other_is_free = other and other not in self.second.partners
        if ours != theirs:
            # Skip a node that only one graph has, so that the nodes before it still pair up.
            if one and is_free and self.first.kind(one.inputs[0]) == theirs:
                return self.edge(subject, one.inputs[0], second)
            if other and other_is_free and self.second.kind(other.inputs[0]) == ours:
                return self.edge(subject, first, other.inputs[0])
        if one and other:
            if is_free and other_is_free:
                self.nodes(one, other)
            same_port = one.outputs.index(first) == other.outputs.index(second)
            same = self.first.partners.get(one) is other and same_port
        else:
            same = not one and not other and ours == theirs
        if not same:
            self.differ(
                f"{subject}, source", self.first.describe(first), self.second.describe(second)
            )

    def nodes(self, first: Node, second: Node) -> None:
        self.first.partners[first], self.second.partners[second] = second, first
        title, kinds = _title(first), (type(first.op).__name__, type(second.op).__name__)
        if kinds[0] != kinds[1]:
            self.differ(f"{title}, operator", *kinds)
        else:
            theirs = attributes(second.op)
            for name, value in attributes(first.op).items():
                self.attribute(f"{title}, {name}", value, theirs.get(name))
        self.counts(f"{title}, number of inputs", first.inputs, second.inputs)
        self.counts(f"{title}, number of outputs", first.outputs, second.outputs)
        for index, (a, b) in enumerate(zip(first.outputs, second.outputs, strict=False)):
            self.types(f"{title}, output {index}", a.type, b.type)
        for index, (a, b) in enumerate(zip(first.inputs, second.inputs, strict=False)):
            self.edges.append((f"{title}, input {index}", a, b))

    def attribute(self, subject: str, first: object, second: object) -> None:
        if isinstance(first, Graph) and isinstance(second, Graph):
            self.differences += [f"{subject}: {each}" for each in compare(first, second)]
        elif first != second and repr(first) != repr(second):  # a NaN is unequal to itself
            self.differ(subject, repr(first), repr(second))

    def types(self, subject: str, first: TensorType, second: TensorType) -> None:
        ours, theirs = first.quantization, second.quantization
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            self.differ(f"{subject}, type", first, second)
        elif ours and theirs and ours.axis == theirs.axis:
            for part in ("scales", "zero_points"):
                arrays = np.array(getattr(ours, part)), np.array(getattr(theirs, part))
                self.values(f"{subject}, {part.replace('_', ' ')}", *arrays)
        elif ours != theirs:
            self.differ(f"{subject}, quantisation", ours or "none", theirs or "none")

    def values(self, subject: str, first: Array, second: Array) -> None:
        """Compare two arrays bit for bit. `types` reports those of different type or shape."""
        if (first.dtype, first.shape) != (second.dtype, second.shape):
            return
        bits = f"u{first.itemsize}"
        unequal = np.argwhere(first.view(bits) != second.view(bits))
        if len(unequal):
            at = unequal[0].tolist()
            counted = f"{subject}: {len(unequal)} of {first.size} values differ, such as at {at}"
            self.differ(counted, first[tuple(at)], second[tuple(at)])


def _title(node: Node) -> str:
    return f"{node.name!r} ({type(node.op).__name__})"
