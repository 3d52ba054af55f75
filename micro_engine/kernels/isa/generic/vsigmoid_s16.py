"""The int16 logistic function and tanh, interpolated in the table that LSTM cells use.

The input's scale is part of the code, so that all layers share one copy of the table.
"""

from collections.abc import Iterator
from typing import NamedTuple

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.layers.recurrent import gate_table
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.ops.transcendental import table_steps


class Sigmoid(NamedTuple):
    """The output is `middle` plus or minus an interpolation at the magnitude of the steps."""

    factor: int  # with `shift`, takes the input to steps
    shift: int
    fraction_bits: int  # of the steps, below the table's index
    final_shift: int
    result_bits: int  # to which the interpolation saturates
    middle: int

    @classmethod
    def of(cls, layer: Unary) -> "Sigmoid | None":
        if not layer.is_quantized("int16", "logistic", "tanh"):
            return None
        rest = (8, 8, 15, 0) if layer.function == "tanh" else (9, 10, 14, 1 << 14)
        return cls(*table_steps(layer.input.scale), *rest)

    def formula(self, layer: Unary) -> Formula:
        bits, down = self.fraction_bits, self.final_shift
        steps = (
            f"const int32_t steps = (x * {self.factor} + {1 << self.shift >> 1}) >> {self.shift}",
            f"const int32_t size = me_min(steps < 0 ? -steps : steps, {(256 << bits) - 1})",
            f"const int16_t *entry = table + 2 * (size >> {bits})",
            f"const int32_t above = entry[1] * {1 << bits} + entry[0] * (size & {(1 << bits) - 1})",
            f"const int32_t rise = me_min((above + {1 << down - 1}) >> {down}, "
            f"{(1 << self.result_bits) - 1})",
        )
        comment = f"The {layer.function} of each element, interpolated in a table."
        result = f"{self.middle} + (steps < 0 ? -rise : rise)"
        return Formula(layer, layer.function, comment, {}, result, steps, gate_table())


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    if sigmoid := Sigmoid.of(layer):
        yield sigmoid.formula(layer).microkernel(27, value_dependent=True)
