"""The weights of a float layer, in each of the types that flash may hold them in.

A microkernel converts small weights as it loads them. A tile of pixels shares each conversion, and
no scratch is needed. Int8 weights are multiplied as whole numbers, and each sum is then scaled.
"""

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.ops.product import biases


def pack(layer: Layer, block: int, groups: int = 1, multiplier: int = 1) -> Array:
    """For each group, its size. Then for each block, the biases and the weights of each step; or
    for int8 the weights, the scales and the biases.

    With a `multiplier`, a block has each channel's first filter, then each one's second, and so on.
    """
    storage, filters = Storage(layer.dtypes[1]), layer.node.inputs[1]
    blocks = block_filters(filters.shape[0], block, groups)
    blocks = blocks.reshape(len(blocks), -1, multiplier).swapaxes(1, 2).reshape(blocks.shape)
    steps = filters.value.reshape(filters.shape[0], -1)[blocks].swapaxes(1, 2)
    padding = storage.step_bytes(block) // storage.bytes - block
    weights = as_bytes(np.pad(steps, ((0, 0), (0, 0), (0, padding))), storage.value)
    bias = as_bytes(biases(layer.node)[blocks], "<f4")
    if not (quantization := filters.type.quantization):
        return pack_blocks([], bias, weights, groups=groups)
    scales = np.broadcast_to(quantization.scales, filters.shape[:1])[blocks]
    return pack_blocks([], weights, as_bytes(scales, "<f4"), bias, groups=groups)


def packed_bytes(layer: Layer, filters: int, block: int) -> int:
    """Of a group of `filters`."""
    storage, weights = Storage(layer.dtypes[1]), layer.node.inputs[1].type
    steps = weights.size // weights.shape[0] * storage.step_bytes(block)
    return 4 + -(-filters // block) * (steps + block * (8 if storage is Storage.INT8 else 4))
