"""Int8 PReLU with a slope for each channel, on the lines that `linear_fits` proved exact."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.elementwise import ChannelPrelu
from micro_engine.kernels.layers.linear_fits import PRELU_SHIFT, fit_prelu
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.elementwise import ELEMENTWISE
from micro_engine.kernels.source import c_function
from micro_engine.program import Code

NOTE = """
A PReLU's output is (input * slope + intercept) >> 20, saturated. Inputs below the zero point take
their channel's slope and intercept, and the others one pair for all channels. The compiler proved
that these give TFLite Micro's output for every input of every channel.
"""


def microkernels(layer: ChannelPrelu) -> Iterator[Microkernel]:
    yield Microkernel(code(), 15 * layer.output.size, partial(pack, layer), value_dependent=True)


def code(suffix: str = "c", half: int = 0) -> Code:
    title = f"vprelu_s8_{suffix}"
    return c_function("generic/vprelu_s8", title, ELEMENTWISE, shift=PRELU_SHIFT, half=half)


def pack(layer: ChannelPrelu, half: int = 0) -> Array | None:
    """The number of channels, then the fields of `PreluLines`. The intercepts lack `half`."""
    if not (lines := fit_prelu(layer)):
        return None
    zero_point, slope, intercept, slopes, intercepts = lines
    words = [layer.channels, zero_point, slope, intercept - half], slopes, intercepts - half
    return np.hstack(words).astype(np.int32)
