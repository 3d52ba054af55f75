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
from micro_engine.kernels.source import C_TYPES, c_function


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function != "dwconv" or not layer.takes_int8_to("int8"):
        return
    taps, channels = layer.taps, layer.channels
    lanes = min(channels, LANES // 2 if 0 < channels % LANES <= LANES // 2 else LANES)
    sizes = {"taps": taps, "channels": channels, "lanes": lanes, "stride": layer.stride_bytes}
    title, weight = f"dwconv_s8_{taps}p{lanes}c_c", C_TYPES[layer.dtypes[1]]
    code = c_function("generic/dwconv_s8", title, WINDOW, weight=weight, **sizes)
    cycles = layer.output.size * (6 * taps + 35)
    yield Microkernel(code, cycles, partial(_pack, layer.requantization))


def _pack(requant: Requantization) -> Array:
    """Its size, the zero point, each channel's `me_channel`, and the weights tap by tap."""
    weights = as_bytes(requant.filters.T[None], requant.filters.dtype.name)
    return pack_blocks([requant.zero_point], as_bytes(requant.channels[None]), weights)
