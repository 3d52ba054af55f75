"""Float GEMM in plain C, for a processor whose floating-point unit has no microkernel.

A block's small weights for one input lie side by side. A vectorising compiler can then convert
them a vector at a time, with a lane for each filter, and changes the order of no sum.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic.gemm import of_any_type
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.microkernel import Im2colGemm, Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.ops.product import biases

_BLOCK, _WIDE_BLOCKS = 4, (16, 8)  # filters; 16 weights of int8 fill a vector
_NARROW_BLOCKS = 4, 5, 3


def microkernels(layer: Gemm) -> Iterator[Microkernel | Im2colGemm]:
    if storage := Storage.of(layer):
        filters, widths = layer.group_filters, _WIDE_BLOCKS * (storage is not Storage.FLOAT32)
        # The last block repeats filters, which takes flash: at most an eighth more.
        fitting = (each for each in widths if each <= filters and -filters % each <= filters // 8)
        narrow = min(_NARROW_BLOCKS, key=lambda each: -filters % each) if widths else _BLOCK
        block = next(fitting, min(filters, narrow))
        yield from of_any_type(layer, block, partial(_pack, layer, block))


def _pack(layer: Gemm, block: int) -> Array | None:
    """For each group: its size, the activation's bounds, the biases and the scales of int8 weights.
    Then the weights: small ones by block, by input and by filter. Float16 has to be finite."""
    filters = layer.node.inputs[1]
    if filters.dtype == "float16" and not np.isfinite(filters.value).all():
        return None
    floats = [np.tile(layer.real_bounds, layer.groups), biases(layer.node)]
    if quantization := filters.type.quantization:
        floats.append(np.broadcast_to(quantization.scales, layer.filters))
    columns = (as_bytes(each.reshape(layer.groups, -1), "<f4") for each in floats)
    weights = filters.value.reshape(layer.filters, -1)
    if filters.dtype != "float32":
        weights = weights[block_filters(layer.filters, block, layer.groups)].swapaxes(1, 2)
    rows = as_bytes(weights.reshape(layer.groups, -1), filters.dtype)
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))
    return pack_blocks([], *columns, padded, groups=layer.groups)
