"""Operators whose indices may come from input data. None ever reaches out of bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Shape, Tensor, TensorType
from micro_engine.ops.operands import axis_of, expect_alike, expect_dtype, expect_inputs, moved
from micro_engine.ops.traits import DATA_MOVEMENT, Places, Primitive, Traits

INDEX_TYPES = ("int16", "int32", "int64")


@dataclass(frozen=True)
class Gather(Primitive):
    """Inputs: values and indices. An index that is out of range ends the run with a status.

    Each index picks along `axis`. With `tuples`, the indices' last axis holds one index for each
    of several axes from `axis` on. The first `batch_dims` axes of both inputs go together.
    """

    axis: int = 0
    batch_dims: int = 0
    tuples: bool = False
    from_end: bool = False  # whether a negative index counts from the end, as in Python

    def split(self, inputs: Sequence[Tensor]) -> tuple[Shape, Shape, Shape, Shape, Shape]:
        """The values' shape split into batch, before, indexed and after; then the indices'."""
        shape, picks = inputs[0].shape, inputs[1].shape
        axis, batch = axis_of(self.axis, len(shape)), self.batch_dims
        depth = 1
        if self.tuples:
            require(picks, "its indices are a scalar")
            picks, depth = picks[:-1], picks[-1]
        require(
            0 <= batch <= min(axis, len(picks))
            and shape[:batch] == picks[:batch]
            and 0 < depth <= len(shape) - axis,
            f"the indices {inputs[1].type} do not fit {inputs[0].type}",
        )
        end = axis + depth
        return shape[:batch], shape[batch:axis], shape[axis:end], shape[end:], picks[batch:]

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        expect_dtype(inputs[1], *INDEX_TYPES)
        batch, before, indexed, after, picks = self.split(inputs)
        if inputs[1].data is not None:
            self._check(inputs[1].value, indexed)
        return (moved(inputs[0], (*batch, *before, *picks, *after), quantization),)

    def traits(self, node: Node) -> Traits:
        keeps_axes = node.inputs[1].type.rank == 1 and not (self.tuples or self.batch_dims)
        axes = (axis_of(self.axis, node.inputs[0].type.rank),) if keeps_axes else None
        return replace(DATA_MOVEMENT, data_count=1, axes=axes)

    def with_layout(self, node: Node, places: Places, shape: Shape) -> "Gather":
        return replace(self, axis=places[self.axis][0])

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        batch, before, indexed, after, _ = self.split(node.inputs)
        self._check(values[1], indexed)
        indices = values[1].reshape(math.prod(batch), 1, -1, 1, len(indexed))
        flat = np.ravel_multi_index(tuple(np.moveaxis(indices, -1, 0)), indexed, mode="wrap")
        source = values[0].reshape([math.prod(part) for part in (batch, before, indexed, after)])
        return (np.take_along_axis(source, np.asarray(flat), 2).reshape(node.output.shape),)

    def _check(self, indices: Array, sizes: Shape) -> None:
        indices, limits = indices.reshape(-1, len(sizes)), np.array(sizes)
        inside = (indices >= -limits * self.from_end) & (indices < limits)
        require(inside.all(), f"an index is out of range for {list(sizes)}")


@dataclass(frozen=True)
class UpdateSlice(Primitive):
    """Inputs: a tensor, a part of the same rank to write over it, and that part's first indices.

    The indices are clamped so that the part fits. With `axis`, there is one index, for that axis.
    """

    axis: int | None = None

    def axes(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axis is None else (axis_of(self.axis, rank),)

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 3)
        whole, part, starts = (tensor.type for tensor in inputs)
        expect_alike(*inputs[:2])
        expect_dtype(inputs[2], *INDEX_TYPES)
        require(
            part.rank == whole.rank > 0
            and part.size
            and np.less_equal(part.shape, whole.shape).all(),
            f"{part} is not a part of {whole}",
        )
        require(starts.size == len(self.axes(whole.rank)), f"{starts} cannot index {whole}")
        return (moved(inputs[0], whole.shape, quantization),)

    def traits(self, node: Node) -> Traits:
        return replace(DATA_MOVEMENT, data_count=2, updates_in_place=True)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        whole, part, starts = values[0].copy(), values[1], np.zeros(values[0].ndim, np.int64)
        starts[list(self.axes(whole.ndim))] = values[2].ravel()
        starts = np.clip(starts, 0, np.subtract(whole.shape, part.shape))
        whole[tuple(map(slice, starts, starts + part.shape))] = part
        return (whole,)
