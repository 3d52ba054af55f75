"""Int8 max and average pooling in plain C, four channels at a time."""

from collections.abc import Iterator

from micro_engine.kernels.layers import Window
from micro_engine.kernels.microkernel import WINDOW, Microkernel
from micro_engine.kernels.source import c_function

# The template's reciprocal divides exactly while 129 * taps^2 < 2^22. The other limit bounds the
# indirection buffer.
_MOST_TAPS = {"avgpool": 180, "maxpool": 1024}


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if not layer.has_dtype("int8") or layer.taps > _MOST_TAPS.get(layer.function, 0):
        return
    taps, channels, lanes = layer.taps, layer.channels, min(layer.channels, 4)
    code = c_function(
        "generic/pool_s8",
        f"{layer.function}_s8_{taps}p{lanes}c_c",
        WINDOW,
        average=layer.function == "avgpool",
        taps=taps,
        channels=channels,
        lanes=lanes,
        stride=layer.stride_bytes,
    )
    block = taps * (4 + 3 * lanes) + 8 * lanes
    yield Microkernel(code, layer.pixels * -(-channels // lanes) * block)
