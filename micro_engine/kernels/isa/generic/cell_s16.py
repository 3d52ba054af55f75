"""An LSTM's cell in plain C, with the five interpolations of a unit in line."""

from collections.abc import Iterator

from micro_engine.kernels.layers.recurrent import Cell, CellConstants
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.parameters import declare
from micro_engine.kernels.prototypes.recurrent import CELL
from micro_engine.kernels.source import c_function

CONSTANTS = declare("me_cell_constants", dict.fromkeys(CellConstants._fields, 0))


def microkernels(layer: Cell) -> Iterator[Microkernel]:
    title = f"cell_s{8 * layer.output.element_bytes}_c"
    code = c_function("generic/cell_s16", title, CELL, CONSTANTS, kind=layer.output.dtype)
    yield Microkernel(code, 200 * layer.output.size, layer.constants.pack)
