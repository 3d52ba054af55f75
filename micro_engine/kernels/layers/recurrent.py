"""The cell of an LSTM."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.transcendental import logistic_table, table_steps

INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE = range(4)  # their order in the inputs


class CellConstants(NamedTuple):
    """The members of `me_cell_constants` in C."""

    low: int  # the bounds of the cell
    high: int
    factor: int  # with `shift`, takes the cell to the steps of the table
    shift: int
    gained_multiplier: int  # for the input gate times the cell gate
    gained_shift: int
    hidden_multiplier: int  # for the output gate times the tanh of the cell
    hidden_shift: int
    zero_point: int  # of the hidden state

    def pack(self) -> Array:
        return np.array(self, np.int32)

    @property
    def shifts_right(self) -> bool:
        """Whether both multipliers are below a half and not 0, as with any scales of use."""
        return max(self.gained_shift, self.hidden_shift) < 0


class Cell(Layer):
    """An `LstmCell` with int16 gates. Its `output` is the hidden state."""

    def __init__(self, node: Node, op: ops.LstmCell) -> None:
        super().__init__(node)
        cell = node.outputs[1].type
        self.batches, self.units = cell.shape
        limit, scales = int(op.limit(cell)), op.rescalings(cell, self.output)
        gained, hidden = scales["gained"], scales["hidden"]
        self.constants = CellConstants(
            -limit,
            min(limit, 32767),
            *table_steps(cell.scale),
            *(gained.mantissa, gained.shift, hidden.mantissa, hidden.shift, hidden.zero_point),
        )


@cache
def gate_table() -> Array:
    """[256, 2]: for each step of TFLite Micro's table, its rise and its start above a half.

    Both functions are odd about their middle, so kernels interpolate at a magnitude and restore the
    sign. The last step is flat, so a magnitude that saturates to 16 bits needs no test.
    """
    starts = logistic_table() - 32768
    return np.stack([np.diff(starts, append=starts[-1]), starts], 1).astype(np.int16)


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.LstmCell) and node.outputs[1].type.quantization:
        yield Cell(node, node.op)
