"""Strided access, in the form that the C helpers `me_walk` and `me_copy_strided` read."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Shape
from micro_engine.kernels.prototypes.movement import Copier

Axes = list[tuple[int, int]]  # a size and a stride for each axis, outermost first


def strides_of(shape: Shape, unit: int = 1) -> list[int]:
    """The strides of a contiguous array whose elements take `unit` each."""
    strides = []
    for size in reversed(shape):
        strides.append(unit)
        unit *= size
    return strides[::-1]


def broadcast_strides(shape: Shape, to: Shape, unit: int = 1) -> list[int]:
    """The strides of `shape` broadcast to `to`: 0 along each axis that is repeated."""
    shape = (1,) * (len(to) - len(shape)) + shape
    return [
        stride * (size > 1) for size, stride in zip(shape, strides_of(shape, unit), strict=True)
    ]


def merged(sizes: Iterable[int], strides: Iterable[int]) -> Axes:
    """The fewest axes that visit the same offsets in the same order."""
    axes: Axes = []
    for size, stride in zip(sizes, strides, strict=True):
        if axes and axes[-1][1] == size * stride:
            axes[-1] = axes[-1][0] * size, stride
        elif size != 1:
            axes.append((size, stride))
    return axes


def table(axes: Axes) -> Array:
    (_, outermost), *inner = axes or [(1, 0)]
    return np.array([*inner[::-1], (0, outermost)], np.int32)


def innermost(axes: Axes) -> tuple[Axes, int, int]:
    """The other axes, then the length and the step of the innermost one."""
    *outer, (length, step) = axes or [(1, 1)]
    return outer, length, step


class CopyPlan(NamedTuple):
    """A copy between two strided layouts, as the C helper `me_copy_strided` makes it."""

    run_bytes: int
    axes: list[tuple[int, int, int]]  # a size and the two strides in bytes; innermost first

    @classmethod
    def of(cls, shape: Shape, to: Sequence[int], source: Sequence[int], unit: int) -> "CopyPlan":
        """The strides are in elements, of `unit` bytes."""
        axes = [(unit, 1, 1)]
        for size, *strides in reversed(list(zip(shape, to, source, strict=True))):
            (length, *steps), (a, b) = axes[-1], (unit * each for each in strides)
            if [a, b] == [length * step for step in steps]:
                axes[-1] = (length * size, *axes[-1][1:])
            elif size != 1:
                axes.append((size, a, b))
        # Starting a block is slow, so the longest axis is the one within a block.
        return cls(axes[0][0], sorted(axes[1:], key=lambda axis: -axis[0]) or [(1, 0, 0)])

    @property
    def blocks(self) -> int:
        return math.prod(size for size, _, _ in self.axes[1:])

    @property
    def table(self) -> Array:
        return np.array([self.run_bytes, self.blocks, *np.ravel(self.axes)], np.int32)

    def cycles(self, copier: Copier) -> float:
        return self.blocks * (30 + copier.cycles_for(self.axes[0][0], self.run_bytes))


def count(axes: Axes) -> int:
    return int(np.prod([size for size, _ in axes]))
