"""The driver of an LSTM's cell."""

from collections.abc import Iterator

from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, bind
from micro_engine.kernels.layers.recurrent import Cell, gate_table
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.recurrent import CELL
from micro_engine.program import WHOLE


def lstm_cell(layer: Cell, microkernel: Microkernel) -> Iterator[Candidate]:
    constants = microkernel.constants()
    assert constants is not None
    operands: dict[str, Operand] = {
        **dict(zip(("from_input", "from_hidden", "cell"), layer.node.inputs, strict=True)),
        "constants": constants,
        "table": gate_table(),
    }
    parameters = {
        "batches": layer.batches,
        "units": layer.units,
        "hidden_bytes": layer.units * layer.output.element_bytes,
    }
    functions = {"step": (CELL, microkernel.code)}
    yield bind("lstm", layer, microkernel, functions, operands, parameters, WHOLE)


DRIVERS: Drivers = {(Cell, Microkernel): lstm_cell}
