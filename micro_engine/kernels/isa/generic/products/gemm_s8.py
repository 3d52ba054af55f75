"""Int8 GEMM in plain C: one pixel by four filters, on an im2col buffer of int16."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic import LANES, UNPACKER
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import BufferedMicrokernel, Im2colGemm
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.gemm import COPY, FILL, GEMM
from micro_engine.kernels.source import c_function

_FILTERS = 4
_MOST_GATHERED = 96  # int16 on the stack
_LEAST_OUTPUTS = 16  # fewer do not repay the RAM of a widened input
_MOST_SCRATCH = 8192
_MOST_SCRATCH_FOR_ONE = 2048  # a layer with a single pixel is rarely much of a model's work


def microkernels(layer: Gemm) -> Iterator[Im2colGemm]:
    is_channelwise = layer.depth == 1 < layer.groups
    is_worthwhile = not is_channelwise and layer.output.size >= _LEAST_OUTPUTS
    if layer.takes_int8_to("int8", "int32") and is_worthwhile:
        widen = c_function("generic/widen_s8", "widen_s8_c", COPY, lanes=LANES)
        fill = c_function("generic/fill_s16", "fill_s16_c", FILL)
        yield Im2colGemm(_on_buffer, 1, widen, fill, copy_cycles=4, widening=2, has_pitch=True)


def _on_buffer(buffer: Im2col) -> Iterator[BufferedMicrokernel]:
    layer, shape = buffer.layer, buffer.shape
    if buffer.bytes > (_MOST_SCRATCH if layer.pixels > 1 else _MOST_SCRATCH_FOR_ONE):
        return  # which also keeps the summed inputs, times a zero point, far from overflow
    # Segments too short to vectorise are first gathered into one run, if that needs little padding.
    k, length, block = (
        layer.taps * layer.depth,
        shape.length // 2,
        min(layer.group_filters, _FILTERS),
    )
    padded = k + -k % LANES
    gathered = padded if length % LANES and padded <= min(_MOST_GATHERED, 1.25 * k) else 0
    code = c_function(
        "generic/gemm_s8",
        f"gemm_s{8 * layer.output.element_bytes}_1x{block}_k{k}_c",
        GEMM,
        shape=shape._replace(length=length, pitch=shape.pitch // 2, step=shape.step // 2),
        gathered=gathered,
        block=block,
        lanes=LANES,
        filters=layer.group_filters,
        dtype=layer.output.dtype,
        has_nine_bits=layer.has_nine_bits,
    )
    yield BufferedMicrokernel(
        code,
        layer.pixels * layer.filters * (4 * k + 35),
        partial(_pack, layer, padding=max(gathered - k, 0)),
        unpacker=UNPACKER,
        panel_bytes=8 + -(-layer.group_filters * (12 + max(gathered, k)) // 4) * 4,
    )


def _pack(layer: Gemm, padding: int) -> Array:
    """For each group: its size, the zero point, each filter's `me_channel`, and the weights.

    Nine-bit weights are followed by each filter's zero point.
    """
    requant, groups = layer.requantization, layer.panels
    weights = np.pad(requant.stored(requant.filters), ((0, 0), (0, padding))).reshape(groups, -1)
    if layer.has_nine_bits:
        weights = np.hstack([weights, requant.weight_zero_points.reshape(groups, -1)])
    weights = as_bytes(np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4))), "i1")
    channels = as_bytes(requant.channels.reshape(groups, -1))
    return pack_blocks([requant.zero_point], channels, weights, groups=groups)
