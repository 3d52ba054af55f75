"""Float GEMM in plain C, for a processor whose floating-point unit has no microkernel."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic.gemm import of_any_type
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.layers.storage import Storage
from micro_engine.kernels.microkernel import Im2colGemm, Microkernel
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.ops.activation import real_bounds
from micro_engine.ops.product import biases


def microkernels(layer: Gemm) -> Iterator[Microkernel | Im2colGemm]:
    if Storage.of(layer):
        yield from of_any_type(layer, partial(_pack, layer))


def _pack(layer: Gemm) -> Array:
    """For each group: its size, the activation's bounds, the biases, the scales of int8 weights,
    and the weights as they are stored."""
    filters = layer.node.inputs[1]
    floats = [np.tile(real_bounds(layer.activation), layer.groups), biases(layer.node)]
    if quantization := filters.type.quantization:
        floats.append(np.broadcast_to(quantization.scales, layer.filters))
    columns = (as_bytes(each.reshape(layer.groups, -1), "<f4") for each in floats)
    rows = as_bytes(filters.value.reshape(layer.groups, -1), filters.dtype)
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))
    return pack_blocks([], *columns, padded, groups=layer.groups)
