"""The driver of resizing."""

from collections.abc import Iterator

import numpy as np

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, Functions, bind
from micro_engine.kernels.layers.resize import Resize
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.resize import RESIZE
from micro_engine.kernels.rows import window_rows


def resize(layer: Resize, microkernel: Microkernel) -> Iterator[Candidate]:
    """The microkernel packs its own table of the columns."""
    image, y = layer.node.inputs[0], layer.y
    columns = microkernel.pack() if microkernel.pack else None
    assert columns is not None
    lines = np.stack([y.indices, y.weights.view(np.int32)], 1)
    operands: dict[str, Operand] = {"image": image, "lines": lines, "columns": columns}
    sizes = {"input_height": y.inputs, "height": y.outputs}
    sizes["line_bytes"] = layer.x.inputs * layer.pixel_bytes
    functions: Functions = {"line": (RESIZE, microkernel.code)}
    rows = window_rows(image, layer.node.output, y.axis)
    yield bind("resize", layer, microkernel, functions, operands, sizes, rows, 70 * layer.lines)


DRIVERS: Drivers = {(Resize, Microkernel): resize}
