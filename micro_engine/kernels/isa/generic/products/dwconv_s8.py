"""Int8 depthwise convolution in plain C, with any window, 8 or 16 channels at a time."""

from collections.abc import Iterator
from functools import partial

from micro_engine.graph import Array
from micro_engine.kernels.isa.generic import LANES
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes, pack_blocks
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import c_function


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function != "dwconv" or not layer.has_dtype("int8"):
        return
    taps, channels = layer.taps, layer.channels
    lanes = min(channels, LANES // 2 if 0 < channels % LANES <= LANES // 2 else LANES)
    sizes = {"taps": taps, "channels": channels, "lanes": lanes, "stride": layer.stride_bytes}
    code = c_function("generic/dwconv_s8", f"dwconv_s8_{taps}p{lanes}c_c", WINDOW, **sizes)
    cycles = layer.output.size * (6 * taps + 35)
    yield Microkernel(code, cycles, partial(_pack, layer.requantization))


def _pack(requant: Requantization) -> Array:
    """Its size, the zero point, each channel's `me_channel`, and the weights tap by tap."""
    columns = as_bytes(requant.channels[None]), as_bytes(requant.filters.T[None], "i1")
    return pack_blocks([requant.zero_point], *columns)
