"""Packs a layer's weights and constants into one array, in the order that a microkernel reads.

Filters go in blocks of a tile's width. Where their number is no multiple of that, the last block
steps back and repeats some filters, so that no microkernel needs code for a remainder.
"""

from collections.abc import Sequence

import numpy as np

from micro_engine.graph import Array


def block_filters(filters: int, block: int, groups: int = 1) -> Array:
    """[blocks, block]: the filter in each place. A group smaller than a block repeats its last."""
    size = filters // groups
    firsts = np.minimum(np.arange(0, size, block), max(size - block, 0))
    one_group = np.minimum(firsts[:, None] + np.arange(block), size - 1)
    return np.concatenate([one_group + first for first in range(0, filters, size)])


def panel_blocks(filters: int, block: int, panel: int) -> list[Array]:
    """`block_filters` for each panel. All have `panel` filters, but the last may have fewer."""
    firsts = range(0, filters, panel)
    return [first + block_filters(min(panel, filters - first), block) for first in firsts]


def block_steps(blocks: Array, groups: int = 1) -> Array:
    """How far each block's first filter is from the next block's.

    A group's last block steps back to its first, so a step that is not positive ends the loop.
    """
    firsts = blocks[:, 0].reshape(groups, -1)
    return np.asarray(np.roll(firsts, -1, axis=1) - firsts).ravel()


def as_bytes(values: Array | Sequence[object], dtype: str = "<i4") -> Array:
    """Each row's values in `dtype`, wrapped if need be, as a row of bytes."""
    array = np.ascontiguousarray(np.asarray(values).astype(dtype))
    return array.reshape(len(array), -1).view(np.uint8)


def pack_blocks(header: Sequence[int], *columns: Array, groups: int = 1) -> Array:
    """For each group: its size in bytes and `header` as int32, then its blocks' rows of bytes."""
    body = np.hstack(columns).reshape(groups, -1)
    opening = as_bytes([[4 + 4 * len(header) + body.shape[1], *header]] * groups)
    return np.hstack([opening, body]).ravel()


def two_to_a_byte(weights: Array) -> Array:
    """Weights in [-8, 7], each plus 8. Along the last axis, the earlier is in the low nibble."""
    padding = [(0, 0)] * (weights.ndim - 1) + [(0, weights.shape[-1] % 2)]
    nibbles = (np.pad(weights, padding) + 8).astype(np.uint8)
    return np.asarray(nibbles[..., 0::2] | nibbles[..., 1::2] << 4)
