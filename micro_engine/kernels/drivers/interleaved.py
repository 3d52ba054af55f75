"""The one driver of all GEMMs that read interleaved windows: dense, pointwise, 1-D and 2-D.

It is slower than the drivers of a partial im2col, and a fraction of their size.
"""

from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.code_size import refetched_bytes
from micro_engine.kernels.drivers.driver import Drivers, bind, packed_weights
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.prototypes.interleaved import GEMM_TILE, INTERLEAVE, InterleavedGemm
from micro_engine.kernels.reference.movement import fill_pattern
from micro_engine.kernels.rows import matching_rows, window_rows
from micro_engine.ops.window import Axis

_ROW_CYCLES, _PIXEL_CYCLES, _LINE_CYCLES, _RUN_CYCLES = 25, 35, 25, 35
_LOOP_BYTES = 330  # that each tile runs


def interleaved(layer: Gemm, microkernel: InterleavedGemm) -> Iterator[Candidate]:
    """For one group of int8. Where a row is a pixel, the image is seen as one pixel wide."""
    source, output, y, x = layer.node.inputs[0], layer.node.output, layer.y, layer.x
    if layer.is_pointwise:
        y, x = Axis(layer.pixels, layer.pixels), Axis(1, 1)
        rows = matching_rows(layer.pixels, [source], output, reads_first=True)
    else:
        y, x = layer.lengthwise[::-1] if layer.is_one_line else (y, x)
        rows = window_rows(source, output, y)
    runs = 1 if x.dilation == 1 else x.taps
    pixel_cycles = _PIXEL_CYCLES + y.taps * (_LINE_CYCLES + runs * _RUN_CYCLES)
    pixel_cycles += round(layer.taps * layer.depth * microkernel.interleave_cycles)
    called = microkernel.interleave, microkernel.code
    yield bind(
        "interleaved",
        layer,
        microkernel,
        {"interleave": (INTERLEAVE, called[0]), "gemm": (GEMM_TILE, called[1])},
        {"input": source, "weights": packed_weights(layer, microkernel, layer.pixels)},
        {
            "y": y,
            "x": x,
            "pixel_bytes": layer.pixel_bytes,
            "output_pixel_bytes": layer.output_pixel_bytes,
            "tile": microkernel.tile,
            "padding": fill_pattern(np.array(layer.input.zero_point, np.int8))[0],
        },
        rows,
        rows.count * _ROW_CYCLES + layer.pixels * pixel_cycles,
        microkernel.buffer_bytes,
        "conv",
        refetched_bytes(layer.pixels / microkernel.tile, _LOOP_BYTES, *called),
    )


DRIVERS: Drivers = {(Gemm, InterleavedGemm): interleaved}
