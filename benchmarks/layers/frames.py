"""From a camera's frame of 160 by 120 to an int8 picture of 96 by 96."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, variable
from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.ops.pixels import PIXEL_BYTES


def cases() -> Iterator[Case]:
    table = Tensor.constant("table", np.arange(-128, 128, dtype=np.int8)[:, None])
    for format_, resize in (("rgb565", "nearest"), ("rgb565", "bilinear"), ("yuyv", "area")):
        frame = variable("uint8", 1, 120, 160, PIXEL_BYTES[format_])
        read = ops.ReadFrame(format_, (20, 0, 120, 120), (96, 96), resize)
        (net := Net())(read, frame, table)
        yield Case(f"frame of {format_}, {resize}", net.graph(), 96 * 96, "pixel")
