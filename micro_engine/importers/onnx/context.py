"""What a rule is given. A rule is a function that translates one kind of node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.graph.element_type import ElementType
from micro_engine.graph.roles import AnswerKind
from micro_engine.importers.node_inputs import NodeInputs
from micro_engine.importers.onnx.records import FileGraph, FileNode, Stored
from micro_engine.ops.operands import axis_of

Outputs = Sequence[Tensor]
_Value = TypeVar("_Value")

MAX_LIST = 1 << 16  # of the elements in an input that gives a shape, axes or the like


class Padded(NamedTuple):
    """A tensor has a row for each box that a NonMaxSuppression could keep."""

    axis: int
    used: Tensor  # a bool for each such box; the tensor may have only the first few


class Named(NamedTuple):
    """A tensor stands for text, or for a ZipMap. These become its `Answer` if it is an output."""

    kind: AnswerKind
    names: tuple[str, ...]


@dataclass(frozen=True)
class Notes:
    """What rules record about tensors, for later rules and for passes."""

    # For each float constant that was dequantised, the type of its integers.
    dequantized: dict[Tensor, ElementType] = field(default_factory=dict)
    # Each constant's type in the file, which may be one that we widen, such as int4.
    stored_types: dict[Tensor, str] = field(default_factory=dict)
    # Dequantised tensors whose readers must give what float gives, and may not round as int8 does.
    exact: set[Tensor] = field(default_factory=set)
    padded: dict[Tensor, Padded] = field(default_factory=dict)
    constants: dict[Stored, Tensor] = field(default_factory=dict)  # those that have been read
    named: dict[Tensor, Named] = field(default_factory=dict)
    blocked: set[str] = field(default_factory=set)  # the names of tensors in NCHWc layout


class Scope(Protocol):
    """The graph that is being converted."""

    @property
    def notes(self) -> Notes: ...

    @property
    def is_updatable(self) -> bool:
        """Whether the type of weights must also hold any that retraining could give."""

    def find(self, name: str) -> Tensor: ...

    def constant(self, name: str, stored: Stored) -> Tensor: ...

    def call(self, graph: FileGraph, emit: Emitter, arguments: Outputs) -> Outputs:
        """Convert a subgraph on these arguments. Its nodes read this graph's tensors directly."""

    def is_read(self, name: str) -> bool:
        """Whether the graph's outputs depend on that tensor."""


@dataclass(frozen=True)
class NodeContext(NodeInputs):
    """One node of the file: its translated inputs, its attributes, and ways to add operators."""

    emit: Emitter
    node: FileNode
    inputs: tuple[Tensor | None, ...]
    opset: int
    scope: Scope
    attributes_read: set[str] = field(default_factory=set)  # any other attribute is refused

    def on(self, *inputs: Tensor | None) -> "NodeContext":
        """The same node with other inputs, for another rule to convert."""
        return replace(self, inputs=inputs)

    def all_inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(len(self.inputs), 1))]

    def value(self, index: int) -> Array:
        tensor = self.input(index)
        require(tensor.data is not None, f"{tensor.name!r} must be a constant")
        return tensor.value

    def scalar(self, index: int) -> Any:
        value = self.value(index)
        require(value.size == 1, f"{self.input(index).name!r} must hold one number")
        return value.item()

    def integers(self, index: int, attribute: str = "") -> tuple[int, ...]:
        """A shape, axes or the like: that input, or else `attribute` (early opsets), or else ()."""
        tensor = self.optional(index)
        if tensor is None:
            return self.listed(attribute, int, ())
        self.expect_known(tensor)
        require(
            tensor.value.dtype.kind == "i" and tensor.type.size <= MAX_LIST,
            f"{tensor.name!r} must hold at most {MAX_LIST} integers",
        )
        return tuple(tensor.value.ravel().tolist())

    def attribute(self, name: str, default: _Value) -> _Value:
        """An optional attribute, which must have the type of `default`."""
        found = self.given(name, type(default))
        return default if found is None else found

    def required(self, name: str, type_: type[_Value]) -> _Value:
        found = self.given(name, type_)
        if found is None:
            raise Error(f"it lacks the attribute {name!r}")
        return found

    def given(self, name: str, type_: type[_Value]) -> _Value | None:
        self.attributes_read.add(name)
        value = self.node.attributes.get(name)
        require(value is None or isinstance(value, type_), f"attribute {name!r} has the wrong type")
        return cast(_Value | None, value)

    def listed(
        self, name: str, type_: type[_Value], default: Sequence[_Value]
    ) -> tuple[_Value, ...]:
        """A list attribute. It must have the length of `default`, unless that is empty."""
        values = self.given(name, tuple) or tuple(default)
        require(all(isinstance(v, type_) for v in values), f"attribute {name!r} has the wrong type")
        require(
            len(default) in (0, len(values)), f"attribute {name!r} must have {len(default)} values"
        )
        return values

    def ignore(self, *names: str) -> None:
        """Accepts attributes that have no bearing on the result."""
        self.attributes_read.update(names)

    def axis(self, default: int) -> int:
        """The attribute `axis`, as a non-negative axis of the first input."""
        return axis_of(self.attribute("axis", default), self.input(0).type.rank)

    def binary(self, function: str, x: Tensor, y: Tensor | Array | float) -> Tensor:
        """Adds an elementwise operator. A number or an array as `y` takes the type of `x`."""
        y = y if isinstance(y, Tensor) else self.emit.constant(y, x.dtype)
        return self.emit(ops.Add() if function == "add" else ops.Binary(function), x, y)

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        """The stored values, as plain numbers of that type."""
        is_same = tensor.dtype == dtype and not tensor.type.quantization
        return tensor if is_same else self.emit(ops.Cast(dtype), tensor)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if list(order) == list(range(tensor.type.rank)):
            return tensor
        moved = self.emit(ops.Transpose(tuple(order)), tensor)
        if stored := self.scope.notes.dequantized.get(tensor):
            self.scope.notes.dequantized[moved] = stored
        return moved

    def along(self, axis: int, tensor: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
        """Applies along `axis` a function that works along the last axis, by transposing."""
        order = [*(other for other in range(tensor.type.rank) if other != axis), axis]
        return self.transpose(apply(self.transpose(tensor, order)), np.argsort(order).tolist())


Rule = Callable[[NodeContext], Tensor | Outputs]


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"its axes {list(axes)} name one twice")
    return found
