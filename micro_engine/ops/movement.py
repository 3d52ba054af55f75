"""Operators that move elements and compute nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Shape, Tensor, TensorType
from micro_engine.ops.operands import axis_of, broadcast, expect_alike, expect_inputs, moved
from micro_engine.ops.traits import DATA_MOVEMENT, Places, Primitive, Traits


@dataclass(frozen=True)
class Reshape(Primitive):
    """The same bytes under another shape. One size may be -1, for whatever is left."""

    shape: Shape

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        source = inputs[0].type
        known = math.prod(size for size in self.shape if size != -1)
        shape = tuple(source.size // max(known, 1) if size == -1 else size for size in self.shape)
        require(
            self.shape.count(-1) <= 1 and math.prod(shape) == source.size,
            f"{source} cannot take the shape {list(self.shape)}",
        )
        own = source.quantization
        require(
            not own or own.axis is None or shape == source.shape,
            f"{inputs[0].name!r} must be quantised as a whole",
        )
        return (TensorType(source.dtype, shape, quantization or source.quantization),)

    def traits(self, node: Node) -> Traits:
        channels = node.output.shape[-1:]
        keeps_channels = bool(channels) and channels == node.inputs[0].shape[-1:]
        return replace(
            DATA_MOVEMENT, channelwise=keeps_channels, copies_once=True, keeps_order=True
        )

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        return (values[0].reshape(node.output.shape),)


class Strided(Primitive):
    """An operator whose output is its input, read from an offset with a stride for each axis."""

    def view(self, source: Array) -> Array:
        """The result as a NumPy view, from which kernels learn the offset and the strides."""
        raise NotImplementedError

    def check(self, source: TensorType) -> None:
        raise NotImplementedError

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        self.check(inputs[0].type)
        shape = self.view(np.broadcast_to(np.int8(0), inputs[0].shape)).shape
        return (moved(inputs[0], shape, quantization),)

    def traits(self, node: Node) -> Traits:
        return DATA_MOVEMENT

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        return (self.view(values[0]),)


@dataclass(frozen=True)
class Transpose(Strided):
    """Axis i of the output is axis `order[i]` of the input."""

    order: tuple[int, ...]

    def check(self, source: TensorType) -> None:
        require(
            sorted(self.order) == list(range(source.rank)),
            f"{list(self.order)} is not an order of the axes of {source}",
        )

    def view(self, source: Array) -> Array:
        return source.transpose(self.order)

    def traits(self, node: Node) -> Traits:
        return replace(DATA_MOVEMENT, copies_once=True, permutation=self.order)


@dataclass(frozen=True)
class Slice(Strided):
    """For each axis, the arguments of the `range` of indices to take. A step may be negative."""

    ranges: tuple[tuple[int, int, int], ...]

    def check(self, source: TensorType) -> None:
        require(len(self.ranges) == source.rank, f"{len(self.ranges)} ranges do not fit {source}")
        for (start, stop, step), size in zip(self.ranges, source.shape, strict=True):
            require(step, "a step is 0")
            taken = range(start, stop, step)
            require(
                not taken or (0 <= taken[0] < size and 0 <= taken[-1] < size),
                f"the indices from {start} to {stop} are outside {source}",
            )

    def view(self, source: Array) -> Array:
        slices = [
            slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0)
            for r in (range(*arguments) for arguments in self.ranges)
        ]
        return source[(*slices, ...)]

    def traits(self, node: Node) -> Traits:
        sizes = enumerate(node.inputs[0].shape)
        cut = tuple(axis for axis, size in sizes if self.ranges[axis] != (0, size, 1))
        return replace(DATA_MOVEMENT, copies_once=True, axes=cut)

    def with_layout(self, node: Node, places: Places, shape: Shape) -> "Slice":
        cuts = {places[axis][0]: self.ranges[axis] for axis in self.traits(node).axes or ()}
        return Slice(tuple(cuts.get(axis, (0, size, 1)) for axis, size in enumerate(shape)))


@dataclass(frozen=True)
class BroadcastTo(Strided):
    shape: Shape

    def check(self, source: TensorType) -> None:
        TensorType(source.dtype, self.shape)  # refuses a shape that no tensor can have
        require(
            broadcast(source.shape, self.shape) == tuple(self.shape),
            f"{source} cannot be broadcast to {list(self.shape)}",
        )

    def view(self, source: Array) -> Array:
        return np.broadcast_to(source, self.shape)


@dataclass(frozen=True)
class Pad(Primitive):
    amounts: tuple[tuple[int, int], ...]  # before and after, for each axis
    value: float | None = None  # as it is stored; None: real zero

    def __post_init__(self) -> None:
        if isinstance(self.value, bool):  # JSON and the builder read back only a number
            object.__setattr__(self, "value", int(self.value))

    def stored_value(self, source: TensorType) -> Array:
        return np.array(source.zero_point if self.value is None else self.value, source.dtype)

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        source = inputs[0].type
        require(len(self.amounts) == source.rank, f"{len(self.amounts)} pairs do not fit {source}")
        require(all(min(pair) >= 0 for pair in self.amounts), "padding cannot be negative")
        if self.value is not None and np.dtype(source.dtype).kind in "iu":
            low, high = source.limits
            fits = low <= self.value <= high and self.value == int(self.value)
            require(fits, f"{self.value} is not a value of {source.dtype}")
        shape = tuple(
            size + sum(pair) for size, pair in zip(source.shape, self.amounts, strict=True)
        )
        return (moved(inputs[0], shape, quantization),)

    def traits(self, node: Node) -> Traits:
        padded = tuple(axis for axis, pair in enumerate(self.amounts) if any(pair))
        return replace(DATA_MOVEMENT, fill_value=self.value, axes=padded)

    def with_layout(self, node: Node, places: Places, shape: Shape) -> "Pad":
        pairs = {places[axis][0]: pair for axis, pair in enumerate(self.amounts) if any(pair)}
        return replace(self, amounts=tuple(pairs.get(axis, (0, 0)) for axis in range(len(shape))))

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        padded = np.full(node.output.shape, self.stored_value(node.inputs[0].type))
        inside = zip(self.amounts, values[0].shape, strict=True)
        padded[tuple(slice(before, before + size) for (before, _), size in inside)] = values[0]
        return (padded,)


@dataclass(frozen=True)
class Concatenate(Primitive):
    """Its inputs share one quantisation; `composite.concatenate` sees to that."""

    axis: int = -1

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        require(inputs, "it has no inputs")
        expect_alike(*inputs)
        first = inputs[0].shape
        axis = axis_of(self.axis, len(first))
        for tensor in inputs:
            require(
                tensor.type.rank == len(first)
                and all(size == first[i] for i, size in enumerate(tensor.shape) if i != axis),
                f"{inputs[0].type} and {tensor.type} cannot be joined along axis {axis}",
            )
        shape = (*first[:axis], sum(tensor.shape[axis] for tensor in inputs), *first[axis + 1 :])
        return (moved(inputs[0], shape, quantization),)

    def traits(self, node: Node) -> Traits:
        return replace(DATA_MOVEMENT, axes=(axis_of(self.axis, node.output.type.rank),))

    def with_layout(self, node: Node, places: Places, shape: Shape) -> "Concatenate":
        return Concatenate(*places[self.axis])

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        return (np.concatenate(values, self.axis),)
