"""Int8 max and average pooling in plain C, four channels at a time."""

from collections.abc import Iterator

from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import c_function
from micro_engine.program import Code

# The template's reciprocal divides exactly while 129 * taps^2 < 2^24. The other bounds scratch.
_MOST_TAPS = {"avgpool": 256, "maxpool": 1024}


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.has_dtype("int8") and layer.taps <= _MOST_TAPS.get(layer.function, 0):
        lanes = min(layer.channels, 4)
        block = layer.taps * (4 + 3 * lanes) + 8 * lanes
        yield Microkernel(code(layer, "c"), layer.pixels * -(-layer.channels // lanes) * block)


def code(layer: Window, suffix: str) -> Code:
    lanes, average = min(layer.channels, 4), layer.function == "avgpool"
    title = f"{layer.function}_s8_{layer.taps}p{lanes}c_{suffix}"
    sizes = {"taps": layer.taps, "channels": layer.channels, "stride": layer.stride_bytes}
    return c_function("generic/pool_s8", title, WINDOW, average=average, lanes=lanes, **sizes)
