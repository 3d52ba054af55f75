"""Views: tensors with a transpose and a reshape pending, which later ones may cancel."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from micro_engine import ops
from micro_engine.graph import Emitter, Shape, Tensor
from micro_engine.graph.types import MAX_RANK
from micro_engine.ops.traits import Places


@dataclass(frozen=True)
class View:
    """Axis i of the view is made of the axes `places[i]` of `tensor`, the slowest first.

    An axis of size 1 may have no counterpart, on either side.
    """

    tensor: Tensor
    places: Places

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        return cls(tensor, tuple((axis,) for axis in range(tensor.type.rank)))

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(self.tensor.shape[axis] for axis in group) for group in self.places)

    @property
    def order(self) -> list[int]:
        """The tensor's axes in the order of the view's."""
        return [axis for group in self.places for axis in group]

    @property
    def is_plain(self) -> bool:
        """Whether the tensor's bytes are already in the view's order."""
        order = [axis for axis in self.order if self.tensor.shape[axis] > 1]
        return order == sorted(order)

    def transposed(self, order: Sequence[int]) -> "View":
        return replace(self, places=tuple(self.places[axis] for axis in order))


@dataclass
class Mover:
    """Emits the transposes and reshapes that materialise views, each only once."""

    emit: Emitter
    _moved: dict[tuple[ops.Reshape | ops.Transpose, Tensor], Tensor] = field(default_factory=dict)
    _reshaped_from: dict[Tensor, Tensor] = field(default_factory=dict)

    def materialize(self, view: View) -> Tensor:
        """A tensor with the view's shape and order of elements."""
        tensor, order = view.tensor, view.order
        if not view.is_plain:
            unused = [axis for axis in range(tensor.type.rank) if axis not in order]
            tensor = self._move(ops.Transpose((*unused, *order)), tensor)
        return self._reshape(tensor, view.shape)

    def reshaped(self, view: View, shape: Shape) -> View:
        """Stays pending if the tensor's axes can be split into factors of the new ones."""
        if shape == view.shape:
            return view
        parts: list[list[int]] = [[] for _ in view.tensor.shape]
        waiting = deque((axis, view.tensor.shape[axis]) for axis in view.order)
        groups = []
        for size in shape:
            group: list[tuple[int, int]] = []
            is_unit = size == 1
            while size > 1 or (is_unit and not group and waiting and waiting[0][1] == 1):
                axis, left = waiting.popleft()
                taken = min(size, left)
                if max(size, left) % taken:
                    return View.of(self._reshape(self.materialize(view), shape))
                if left > taken:
                    waiting.appendleft((axis, left // taken))
                if taken > 1 or is_unit:
                    group.append((axis, len(parts[axis])))
                    parts[axis].append(taken)
                size //= taken
            groups.append(group)
        split = [(axis, i) for axis, sizes in enumerate(parts) for i in range(len(sizes) or 1)]
        if len(split) > MAX_RANK:
            return View.of(self._reshape(self.materialize(view), shape))
        tensor = self._reshape(view.tensor, tuple(s for sizes in parts for s in sizes or [1]))
        return View(tensor, tuple(tuple(map(split.index, group)) for group in groups))

    def simplified(self, view: View) -> View:
        """An equal view whose tensor has one axis for each of its own, in about the old order."""
        keys: list[int] = []
        for group in view.places:
            keys.append(min(group, default=keys[-1] if keys else 0))
        order = sorted(range(len(keys)), key=keys.__getitem__)
        tensor = self.materialize(view.transposed(order))
        return View(tensor, tuple((order.index(axis),) for axis in range(len(order))))

    def like(self, view: View, leader: View) -> Tensor:
        """`view` materialised in the layout of the leader's tensor.

        On an axis where their sizes differ, the view's must be 1 or the leader's must not be split.
        """
        shape = (1,) * (len(leader.places) - len(view.places)) + view.shape
        sizes: list[int] = []
        for size, full, group in zip(shape, leader.shape, leader.places, strict=True):
            sizes += [leader.tensor.shape[axis] if size == full else size for axis in group]
        split = self.reshaped(view, tuple(sizes))
        groups = dict(zip(leader.order, split.places, strict=True))
        places = tuple(groups.get(axis, ()) for axis in range(leader.tensor.type.rank))
        return self.materialize(View(split.tensor, places))

    def _reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        first = self._reshaped_from.get(tensor, tensor)
        if first.shape == shape:
            return first
        result = self._move(ops.Reshape(shape), first)
        self._reshaped_from[result] = first
        return result

    def _move(self, op: ops.Reshape | ops.Transpose, tensor: Tensor) -> Tensor:
        if (op, tensor) not in self._moved:
            self._moved[op, tensor] = self.emit(op, tensor)
        return self._moved[op, tensor]
