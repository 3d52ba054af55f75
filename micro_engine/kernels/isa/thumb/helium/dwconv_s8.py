"""Int8 depthwise convolution with any window, 8 or 16 channels at a time."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb import window_loop
from micro_engine.kernels.isa.thumb.fallback import fallback, with_fallback
from micro_engine.kernels.isa.thumb.helium import dwconv_loop, requantize
from micro_engine.kernels.isa.thumb.helium.dwconv_block import Block
from micro_engine.kernels.isa.thumb.helium.dwconv_line_s8 import by_lines
from micro_engine.kernels.isa.thumb.helium.moves import VECTOR
from micro_engine.kernels.isa.thumb.helium.requantize import LANES, Epilogue
from micro_engine.kernels.isa.thumb.window_loop import FREE, WindowShape
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, pack_blocks
from micro_engine.program import Code

_UNROLLED_PAIRS = 6


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function != "dwconv" or not layer.has_dtype("int8"):
        return
    requant, shape = layer.requantization, WindowShape.of(layer)
    is_flat = dwconv_loop.accepts(shape, VECTOR) and dwconv_loop.is_flat(shape)
    widths = (8, VECTOR) if layer.channels > 8 or is_flat else (8,)
    for epilogue in requantize.epilogues(requant):
        paired = epilogue.value_dependent and _can_pair(requant)
        cycles, block = min((_cycles(shape, block, epilogue, paired), block) for block in widths)
        window = Microkernel(
            _code(shape, block, epilogue, paired),
            layer.pixels * cycles,
            partial(_pack, requant, block, epilogue, is_flat and block == VECTOR),
            value_dependent=epilogue.value_dependent,
        )
        yield window
        yield from by_lines(layer, window)


def _can_pair(requant: Requantization) -> bool:
    """Whether taps can be summed in pairs in 16 bits, which only -128 * -128 twice overflows.
    VQDMLAH saturates, so the accumulators must not wrap either."""
    lowest = requant.filters == -128
    overflows = (lowest[:, :-1:2] & lowest[:, 1::2]).any()
    return not overflows and bool(requant.stays_within(requant.bias, 31).all())


def _cycles(shape: WindowShape, block: int, epilogue: Epilogue, paired: bool) -> float:
    """For a pixel."""
    tap = (5 if block == 8 else 9) * (1 if paired else 1.5)
    each = shape.taps * tap + block / LANES * epilogue.value
    if dwconv_loop.accepts(shape, block):
        return shape.pixel_bytes / block * (each + 2)
    return -(-shape.pixel_bytes // block) * (each + 6 + 1.5 * shape.taps)


@cache
def _code(shape: WindowShape, lanes: int, epilogue: Epilogue, paired: bool) -> Code:
    title = f"dwconv_s8_{shape.taps}p{lanes}c_helium"
    if dwconv_loop.accepts(shape, lanes):
        code = dwconv_loop.function(title, shape, epilogue, paired)
    else:
        block = Block(lanes, min(shape.pixel_bytes, lanes), epilogue, paired, *FREE[:2])
        code = window_loop.window_function(
            title,
            shape,
            lanes,
            block.registers(),
            unrolled=_UNROLLED_PAIRS,
            prepare=block.prepare(),
            start=(),
            accumulate=block.accumulate,
            epilogue=block.finish(),
        )
    plain = fallback("helium", "fallback/dwconv_s8", requantize.FALLBACK)
    sizes = {"taps": shape.taps, "channels": shape.pixel_bytes, "stride": shape.stride_bytes}
    return with_fallback(code, "helium", plain, **sizes, block=lanes, left=epilogue.shifts_left)


def _pack(requant: Requantization, block: int, epilogue: Epilogue, is_flat: bool) -> Array:
    """For each block: the biases, a weight of each channel for each tap, and `rescale`'s data.
    Then the first biases again, for the next pixel."""
    channels = len(requant.filters)
    blocks = np.arange(block)[None] % channels if is_flat else block_filters(channels, block)
    biases = as_bytes(requant.bias[requantize.by_vector(blocks)])
    weights = as_bytes(requant.filters[blocks].swapaxes(1, 2), "i1")
    rows = np.hstack([biases, weights, requantize.constants(epilogue, requant, blocks)])
    return pack_blocks([requant.zero_point], rows.reshape(1, -1), biases[:1])
