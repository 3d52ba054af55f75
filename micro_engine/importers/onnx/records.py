"""An .onnx file as plain records, whose users need not import `onnx`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from micro_engine.graph import Array, Origin, Shape


@dataclass(frozen=True)
class Stored:
    """A constant. Its data is read only if it is used."""

    dtype: str
    shape: Shape
    read: Callable[[], Array]
    names: tuple[str, ...] = ()  # the strings of a tensor of them, for which `read` gives indices


class Declared(NamedTuple):
    """An input or an output. A size that is left open is a name, which may be empty."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None


class Reference(NamedTuple):
    """In a function, an attribute that takes the value of the caller's."""

    name: str


@dataclass(frozen=True)
class FileNode:
    kind: str  # "Conv", or with its domain "com.microsoft.QGemm"
    name: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]
    module: str = ""  # the PyTorch module that it came from, if the file's metadata says

    @property
    def branches(self) -> list["FileGraph"]:
        return [value for value in self.attributes.values() if isinstance(value, FileGraph)]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The names of its inputs, and of the outer tensors that its subgraphs read."""
        captured = (name for branch in self.branches for name in branch.captured())
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))

    def origin(self, number: int) -> Origin:
        return Origin(number, self.name or next(filter(None, self.outputs), self.kind))


@dataclass(frozen=True)
class FileGraph:
    """The main graph, a branch or a function."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    nodes: tuple[FileNode, ...]
    opset: int
    constants: Mapping[str, Stored] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)  # of a function's attributes

    def names(self) -> Iterator[str]:
        """The names of the tensors that this graph defines."""
        yield from (declared.name for declared in self.inputs)
        yield from self.constants
        yield from (name for node in self.nodes for name in node.outputs if name)

    def captured(self) -> list[str]:
        own, read = set(self.names()), [name for node in self.nodes for name in node.reads]
        return [name for name in (*read, *(out.name for out in self.outputs)) if name not in own]

    @cached_property
    def read_names(self) -> set[str]:
        """The names of its outputs, and of all that they depend on."""
        read = (name for _, node in self.needed() for name in node.reads)
        return {*read, *(declared.name for declared in self.outputs)}

    def needed(self) -> Sequence[tuple[int, FileNode]]:
        """The nodes on which its outputs depend, with their indices."""
        names, kept = {declared.name for declared in self.outputs}, []
        for number, node in reversed(list(enumerate(self.nodes))):
            if names.intersection(node.outputs):
                kept.append((number, node))
                names.update(node.reads)
        return kept[::-1]


@dataclass(frozen=True)
class File:
    main: FileGraph
    functions: Mapping[str, FileGraph]  # by the kind of the nodes that call them
