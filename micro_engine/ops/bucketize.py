"""Any rising step function with up to 256 levels, as the places at which it steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.operands import expect_constant, expect_dtype, expect_inputs
from micro_engine.ops.traits import Primitive, Traits

MAX_THRESHOLDS = 255


@dataclass(frozen=True)
class Bucketize(Primitive):
    """Inputs: int32 or float32 values, and a rising row of thresholds for all, or one for each
    channel. The output is int8: -128, plus 1 for each threshold that the stored value reaches."""

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        source, thresholds = inputs
        expect_dtype(source, "int32", "float32")
        expect_dtype(thresholds, source.dtype)
        expect_constant(thresholds)
        require(
            thresholds.type.rank == 2
            and thresholds.shape[0] in (1, *source.shape[-1:])
            and thresholds.type.size
            and thresholds.shape[1] <= MAX_THRESHOLDS,
            f"its thresholds are {thresholds.type}, and must be one row of 1 to {MAX_THRESHOLDS}, "
            f"or one for each channel of {source.type}",
        )
        rows = thresholds.value
        is_rising = (rows[:, 1:] >= rows[:, :-1]).all() and not np.isnan(rows).any()
        require(is_rising, "its thresholds must rise")
        return (TensorType("int8", source.shape, quantization),)

    def traits(self, node: Node) -> Traits:
        return Traits(data_count=1)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, thresholds = values
        columns = source.reshape(-1, len(thresholds)).T
        counts = [np.searchsorted(*pair, "right") for pair in zip(thresholds, columns, strict=True)]
        reached = np.where(np.isnan(source), 0, np.stack(counts, 1).reshape(source.shape))
        return (np.asarray(reached - 128).astype(np.int8),)
