"""TensorFlow's TensorLists and ONNX's sequences. No graph holds one: a list's length is known when
compiling, so an importer only keeps track of which tensors are in it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from micro_engine import ops
from micro_engine.errors import Error, require
from micro_engine.graph import Emitter, Shape, Tensor, TensorType
from micro_engine.ops import composite
from micro_engine.ops.operands import axis_of, expect_dtype

MAX_LENGTH = 1 << 16


class Row(NamedTuple):
    """An item that lies in a stack of them, along its first axis."""

    stack: Tensor
    position: int


Item = Tensor | Row | None  # None for one that has not been set, which reads as zeros


@dataclass(frozen=True, eq=False)
class TensorList(Tensor):
    """It is a `Tensor` only so that an importer can keep it among them. The converters give one to
    no rule but those for lists and for control flow."""

    items: tuple[Item, ...] = ()
    stated: Tensor | None = None  # the items' shape as TensorFlow states it, with -1 where open
    # Inside a loop that appends to it: the list that entered the loop. `items` are then only those
    # that this turn has appended.
    follows: "TensorList | None" = None

    @classmethod
    def of(cls, emit: Emitter, items: Iterable[Item]) -> "TensorList":
        items = tuple(items)
        expect_length(len(items))
        emit.reserve("int64", len(items))  # bounds the memory that all of a model's lists take
        return cls(emit.name, TensorType("int32", (len(items),)), items=items)

    @classmethod
    def unstack(cls, emit: Emitter, stack: Tensor) -> "TensorList":
        return cls.of(emit, rows(stack))

    def with_items(self, emit: Emitter, items: Iterable[Item]) -> "TensorList":
        return replace(self.of(emit, items), stated=self.stated, follows=self.follows)

    @property
    def element(self) -> TensorType | None:
        """The type of the first item that has been set."""
        return next((_type_of(item) for item in self.items if item is not None), None)

    def position(self, index: int, *, from_end: bool = False) -> int:
        length = len(self.items)
        require(-length * from_end <= index < length, f"a list of {length} has no item {index}")
        return index % length

    def item(self, emit: Emitter, position: int, blank: TensorType | None = None) -> Tensor:
        """`blank` is the type of an item that has not been set, if no other item tells it."""
        item = self.items[position]
        if item is None:
            return composite.zeros(emit, _known(self.element or blank))
        if isinstance(item, Tensor):
            return item
        row = composite.take(emit, item.stack, {0: range(item.position, item.position + 1)})
        return composite.reshape(emit, row, row.shape[1:])

    def stack(self, emit: Emitter, blank: TensorType | None = None) -> Tensor:
        """All items along a new first axis. Neighbouring rows of a stack stay in one piece."""
        element = _known(self.element or blank)
        require(self._is_uniform, "the items of a list differ in shape, and so cannot be stacked")

        def run(entry: tuple[int, Item]) -> object:
            place, item = entry
            if isinstance(item, Row):
                return item.stack, item.position - place
            return item and place

        parts = []
        for _, entries in groupby(enumerate(self.items), run):
            first, *others = (item for _, item in entries)
            count = 1 + len(others)
            if first is None:
                parts.append(composite.zeros(emit, replace(element, shape=(count, *element.shape))))
            elif isinstance(first, Row):
                taken = range(first.position, first.position + count)
                parts.append(composite.take(emit, first.stack, {0: taken}))
            else:
                parts.append(composite.expand(emit, first, 0))
        if not parts:
            return composite.zeros(emit, replace(element, shape=(0, *element.shape)))
        return composite.concatenate(emit, parts, 0) if parts[1:] else parts[0]

    def concatenate(self, emit: Emitter, axis: int, blank: TensorType | None = None) -> Tensor:
        """All items, joined along an axis that they have."""
        element = _known(self.element or blank)
        axis = axis_of(axis, element.rank)
        if not any(isinstance(item, Tensor) for item in self.items) and self._is_uniform:
            stack, shape = self.stack(emit, blank), list(element.shape)
            order = (*range(1, axis + 1), 0, *range(axis + 1, stack.type.rank))
            shape[axis] *= len(self.items)
            return composite.shuffle(emit, stack, stack.shape, order, shape)
        parts = [self.item(emit, position, blank) for position in range(len(self.items))]
        return composite.concatenate(
            emit, [part for part in parts if part.type.size] or parts, axis
        )

    def shapes(self, blank: TensorType | None = None) -> list[Shape]:
        unset = self.element or blank
        return [(_type_of(item) if item else _known(unset)).shape for item in self.items]

    @property
    def _is_uniform(self) -> bool:
        return len({_type_of(item).shape for item in self.items if item}) <= 1

    def pick(
        self, emit: Emitter, index: Tensor, blank: TensorType | None = None, from_end: bool = False
    ) -> Tensor:
        """The item at an index that may be known only at run time."""
        expect_dtype(index, "int32", "int64")
        require(index.type.size == 1, f"{index.name!r} must hold one integer")
        if index.data is not None:
            return self.item(emit, self.position(index.value.item(), from_end=from_end), blank)
        scalar = composite.reshape(emit, index, ())
        return emit(ops.Gather(from_end=from_end), self.stack(emit, blank), scalar)


def expect_length(length: int) -> None:
    require(0 <= length <= MAX_LENGTH, f"a list has up to {MAX_LENGTH} items, and not {length}")


def rows(stack: Tensor) -> list[Item]:
    require(stack.type.rank, f"{stack.type} has no rows")
    expect_length(stack.shape[0])
    return [Row(stack, position) for position in range(stack.shape[0])]


def as_list(value: Tensor, *, to_append: bool = False) -> TensorList:
    if not isinstance(value, TensorList):
        raise Error(f"{value.name!r} is {value.type}, and must be a list")
    require(to_append or not value.follows, "a loop does more to a list than append to it")
    return value


def _type_of(item: Tensor | Row) -> TensorType:
    if isinstance(item, Tensor):
        return item.type
    return replace(item.stack.type, shape=item.stack.shape[1:])


def _known(element: TensorType | None) -> TensorType:
    if element is None:
        raise Error("a list is read before any item has been set, so their shape is not known")
    return element
