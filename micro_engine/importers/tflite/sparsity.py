"""Expands the sparse constants that Optimize.EXPERIMENTAL_SPARSITY writes."""

import math

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Shape
from micro_engine.importers.tflite.file import Sparsity

_DAMAGED = "its sparse indices are damaged; export or copy the file again"


def places(sparsity: Sparsity, shape: Shape, count: int) -> Array:
    """For each of the `count` stored values, its index in the flat dense tensor.

    The values are the leaves of a tree. Each level goes along an axis, in whole blocks, or along
    an axis within a block. A dense level has every index, and a sparse one lists some, as CSR does.
    """
    order, blocked, levels = sparsity.traversal_order, sparsity.block_map, sparsity.levels
    rank = len(shape)
    require(
        len(levels) == len(order) == rank + len(blocked)
        and sorted(order) == list(range(len(order)))
        and len(set(blocked)) == len(blocked)
        and all(0 <= axis < rank for axis in blocked),
        _DAMAGED,
    )
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].dense_size
        require(block > 0 and shape[axis] % block == 0, _DAMAGED)
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = shape[axis] // block, steps[axis] * block
    found = np.zeros(1, np.int64)
    most = max([count, *(len(each.segments) for each in levels if each.segments is not None)])
    for axis, (dense_size, segments, indices) in zip(order, levels, strict=True):
        if segments is None or indices is None:
            require(dense_size == sizes[axis] and len(found) * dense_size <= most, _DAMAGED)
            found = np.add.outer(found, steps[axis] * np.arange(dense_size)).ravel()
            continue
        counts: Array = np.diff(segments.astype(np.int64))
        require(len(counts) == len(found) and segments[:1].tolist() == [0], _DAMAGED)
        indices = indices[: segments[-1]].astype(np.int64)
        require(
            ((counts >= 0) & (counts <= sizes[axis])).all()
            and len(indices) == segments[-1]
            and ((indices >= 0) & (indices < sizes[axis])).all(),
            _DAMAGED,
        )
        found = np.repeat(found, counts) + steps[axis] * indices
    return found
