"""Operators that pick the best of many scores: elements, boxes, or regions of a grid.

Each gives a fixed number of results, best first, and marks unused places with the index -1.
They compare stored values, so thresholds are stored values too. A score passes a threshold if it
is greater, which a NaN never is.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.operands import INTEGERS, expect_dtype, expect_inputs, moved
from micro_engine.ops.traits import Primitive

SCORE_TYPES = ("float32", "int8", "uint8", "int16")  # those that can have a threshold
UNUSED = -1


@dataclass(frozen=True)
class TopK(Primitive):
    """The `k` greatest elements along the last axis, and their int32 indices.

    Of equal elements, the one with the lower index comes first. A NaN comes after every number.
    """

    k: int
    smallest: bool = False  # the least elements instead, in rising order
    threshold: float | None = None  # only elements above it are taken; unused values are 0

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        (source,) = inputs
        expect_dtype(source, "float32", *INTEGERS)
        length = source.shape[-1] if source.shape else 0
        require(0 <= self.k <= length > 0, f"it cannot take {self.k} of {length} elements")
        if self.threshold is not None:
            require(not self.smallest, "the least elements take no threshold")
            _expect_scores(source, self.threshold)
        shape = (*source.shape[:-1], self.k)
        return moved(source, shape, quantization), TensorType("int32", shape)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        indices = _ranking(values[0], self.smallest)[..., : self.k]
        best = np.take_along_axis(values[0], indices, -1)
        if self.threshold is not None:
            passes = _passes(best, self.threshold)
            best, indices = np.where(passes, best, 0), np.where(passes, indices, UNUSED)
        return best, indices.astype(np.int32)


@dataclass(frozen=True)
class NonMaxSuppression(Primitive):
    """Goes through boxes by falling score, and keeps each that overlaps no kept one too much.

    Inputs: float32 [batch, boxes, 4], each two opposite corners; scores [batch, lists, boxes], of
    which each list is treated alone; and optionally int32 classes [batch, boxes], so that only
    boxes of one class suppress each other. The output is int32 [batch, lists, count]: the indices
    of the kept boxes. Of equal scores, the one with the lower index comes first.
    """

    count: int
    iou_threshold: float  # a greater intersection over union suppresses a box
    score_threshold: float | None = None  # None: every number passes

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2, 3)
        boxes, scores, *classes = inputs
        expect_dtype(boxes, "float32")
        _expect_scores(scores, self.score_threshold)
        require(
            scores.type.rank == 3 and boxes.shape == (*scores.shape[::2], 4) and boxes.type.size,
            f"the scores {scores.type} do not fit the boxes {boxes.type}",
        )
        for each in classes:
            expect_dtype(each, "int32")
            require(each.shape == boxes.shape[:2], f"{each.type} is not a class for each box")
        require(self.count > 0, f"it cannot keep {self.count} boxes")
        require(abs(self.iou_threshold) <= 1, f"its IoU threshold is {self.iou_threshold}")
        return (TensorType("int32", (*scores.shape[:2], self.count)),)

    def work(self, node: Node) -> float:
        return 100 * node.inputs[1].type.size * self.count

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        boxes, scores, *classes = values
        kept = np.full(node.output.shape, UNUSED, np.int32)
        for batch, row in np.ndindex(scores.shape[:2]):
            left = _ranking(scores[batch, row])
            left = left[_passes(scores[batch, row, left], self.score_threshold)]
            for place in range(self.count):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                kept[batch, row, place] = best
                overlaps = _intersection_over_union(boxes[batch, best], boxes[batch, left])
                is_suppressed = overlaps > np.float32(self.iou_threshold)
                for each in classes:
                    is_suppressed &= each[batch, left] == each[batch, best]
                left = left[~is_suppressed]
        return (kept,)


@dataclass(frozen=True)
class ConnectedRegions(Primitive):
    """The `count` best regions of a grid [height, width, channels], by their greatest scores.

    A region is the cells of one channel that pass the threshold and touch by a side or a corner.
    Outputs: those scores [count], 0 where unused; and int32 [count, 5], each a bounding box's first
    column and line, the column and line after its last, and the channel. Ties go to the
    region whose first cell comes first in the grid.
    """

    count: int
    threshold: float | None = None  # None: every number passes

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        (grid,) = inputs
        _expect_scores(grid, self.threshold)
        require(grid.type.rank == 3 and grid.type.size, f"{grid.type} is not a grid of scores")
        require(self.count > 0, f"it cannot keep {self.count} regions")
        return moved(grid, (self.count,), quantization), TensorType("int32", (self.count, 5))

    def work(self, node: Node) -> float:
        return 1000 * node.inputs[0].type.size

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        found = []
        for channel, plane in enumerate(np.moveaxis(values[0], -1, 0)):
            for lines, columns in _regions(_passes(plane, self.threshold)):
                box = columns.min(), lines.min(), columns.max() + 1, lines.max() + 1, channel
                peak = plane[lines, columns].max()
                found.append((-float(peak), lines[0], columns[0], channel, peak, box))
        scores = np.zeros(self.count, values[0].dtype)
        boxes = np.full((self.count, 5), UNUSED, np.int32)
        for place, region in enumerate(sorted(found)[: self.count]):
            scores[place], boxes[place] = region[-2:]
        return scores, boxes


def _expect_scores(scores: Tensor, threshold: float | None) -> None:
    expect_dtype(scores, *SCORE_TYPES)
    if threshold is None:
        return
    require(not math.isnan(threshold), "its threshold is not a number")
    if scores.dtype != "float32":
        low, high = scores.type.limits
        fits = low <= threshold <= high and threshold == int(threshold)
        require(fits, f"its threshold {threshold} is not a value of {scores.dtype}")


def _passes(scores: Array, threshold: float | None) -> Array:
    return np.asarray(~np.isnan(scores) if threshold is None else scores > np.float32(threshold))


def _ranking(values: Array, rising: bool = False) -> Array:
    """The indices that sort the last axis. `~` reverses the order of integers without overflow."""
    keys = values if rising else -values if values.dtype.kind == "f" else ~values
    return np.argsort(keys, axis=-1, kind="stable")


def _intersection_over_union(box: Array, others: Array) -> Array:
    """In float32. It is 0 for boxes that only touch, and for those with a NaN."""
    (low, high), (lows, highs) = (
        (np.minimum(each[..., :2], each[..., 2:]), np.maximum(each[..., :2], each[..., 2:]))
        for each in (box, others)
    )
    sides = np.minimum(high, highs) - np.maximum(low, lows)
    shared, areas = sides.prod(-1), (high - low).prod() + (highs - lows).prod(-1)
    return np.where((sides > 0).all(-1), shared / (areas - shared), np.float32(0))


def _regions(marked: Array) -> Iterator[Array]:
    """The lines and the columns of each region's cells, with its first cell first."""
    cells = [(line, column) for line, column in np.argwhere(marked).tolist()]
    left = set(cells)
    for first in (cell for cell in cells if cell in left):
        region = [first]
        left.remove(first)
        for line, column in region:  # it grows as it is read
            near = left.intersection(
                product(range(line - 1, line + 2), range(column - 1, column + 2))
            )
            left -= near
            region += near
        yield np.transpose(region)
