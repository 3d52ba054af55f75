"""Any function of one int8 element, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.operands import expect_constant, expect_dtype, expect_inputs
from micro_engine.ops.traits import POINTWISE, Primitive, Traits

EVERY_INT8 = np.arange(-128, 128).astype(np.int8)  # in the order of a table


@dataclass(frozen=True)
class Lookup(Primitive):
    """Inputs: an int8 tensor, and the 256 results for its values from -128 to 127."""

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        source, table = inputs
        expect_dtype(source, "int8")
        expect_dtype(table, "int8")
        expect_constant(table)
        require(table.shape == (256,), f"its table is {table.type}, and must have 256 elements")
        return (TensorType("int8", source.shape, quantization),)

    def traits(self, node: Node) -> Traits:
        return POINTWISE

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        return (values[1][values[0].astype(int) + 128],)
