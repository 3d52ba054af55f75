"""The weights of a float layer, in each of the types that flash may hold them in.

A microkernel converts small weights as it loads them. A tile of pixels shares each conversion, and
no scratch is needed. Int8 weights are multiplied as whole numbers, and each sum is then scaled.
"""

from enum import Enum

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.ops.product import biases


class Storage(Enum):
    """Each value is the tensor's type. bfloat16 is held as bits in an int16."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "int16"
    INT8 = "int8"

    @classmethod
    def of(cls, layer: Layer) -> "Storage | None":
        """None unless the layer is float and has one of these. It may have quantised int16."""
        dtype, is_quantized = layer.dtypes[1], bool(layer.node.inputs[1].type.quantization)
        is_known = layer.input.dtype == "float32" and is_quantized == (dtype == "int8")
        return cls(dtype) if is_known else None

    @property
    def bytes(self) -> int:
        return np.dtype(self.value).itemsize

    @property
    def kind(self) -> str:
        """For the names of functions. It is empty for float32."""
        return self.name.lower() * (self is not Storage.FLOAT32)

    def step_bytes(self, filters: int) -> int:
        """Of one weight for each of `filters`, in whole words."""
        return -(-filters * self.bytes // 4) * 4


def pack(layer: Layer, block: int, groups: int = 1) -> Array:
    """For each group, its size. Then for each block, the biases and the weights of each step; or
    for int8 the weights, the scales and the biases."""
    storage, filters = Storage(layer.dtypes[1]), layer.node.inputs[1]
    blocks = block_filters(filters.shape[0], block, groups)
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
