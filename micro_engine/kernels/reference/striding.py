"""Strided access, in the form that the C helper `me_walk` reads."""

from collections.abc import Iterable, Sequence

import numpy as np

from micro_engine.graph import Array, Shape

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


def scattering(part: Shape, strides: Sequence[int], unit: int) -> tuple[dict[str, int], Array]:
    """The arguments for `me_scatter` to copy a contiguous `part` to these byte `strides`."""
    outer, run_bytes, step = innermost(merged((*part, unit), (*strides, 1)))
    if step != 1:
        outer, run_bytes = [*outer, (run_bytes, step)], 1
    return {"runs": count(outer), "run_bytes": run_bytes}, table(outer)


def count(axes: Axes) -> int:
    return int(np.prod([size for size, _ in axes]))
