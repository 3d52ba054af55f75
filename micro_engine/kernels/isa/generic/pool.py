"""Int8 and int16 max and average pooling in plain C, four channels at a time."""

from collections.abc import Iterator

from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.program import Code

# The template's reciprocal divides exactly while 129 * taps^2 < 2^24. The other bounds scratch.
_MOST_TAPS = {"avgpool": 256, "maxpool": 1024}


def microkernels(layer: Window) -> Iterator[Microkernel]:
    is_int16 = layer.has_dtype("int16")
    if (layer.has_dtype("int8") or is_int16) and layer.taps <= _MOST_TAPS.get(layer.function, 0):
        lanes = min(layer.channels, 4)
        block = layer.taps * (4 + 3 * lanes) + (16 if is_int16 else 8) * lanes
        cycles = layer.pixels * -(-layer.channels // lanes) * block
        value_dependent = is_int16 and layer.activation != "none"  # its bounds are in the code
        yield Microkernel(code(layer, "c"), cycles, value_dependent=value_dependent)


def code(layer: Window, suffix: str) -> Code:
    """No driver clamps int16, so for that type it applies the activation."""
    lanes, bits = min(layer.channels, 4), 8 * layer.input.element_bytes
    return c_function(
        "generic/pool",
        f"{layer.function}_s{bits}_{layer.taps}p{lanes}c_{suffix}",
        WINDOW,
        element=C_TYPES[layer.input.dtype],
        average=layer.function == "avgpool",
        rounds_up=layer.rounds_up,
        bounds=layer.bounds if bits == 16 and layer.activation != "none" else (),
        lanes=lanes,
        taps=layer.taps,
        channels=layer.channels,
        stride=layer.x.stride * layer.channels,
    )
