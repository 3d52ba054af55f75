"""The driver of products of two activations."""

from collections.abc import Iterator

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers.driver import (
    Drivers,
    bind,
)
from micro_engine.kernels.layers.matmul import MatMul
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.matmul import DOT
from micro_engine.ops.scaling import Rescaling
from micro_engine.program import WHOLE


def matmul(layer: MatMul, microkernel: Microkernel) -> Iterator[Candidate]:
    """For int8 stacks of equal height. It widens both to int16, with an even depth."""
    (left, right), depth, (rows, columns) = layer.node.inputs, layer.depth, layer.output.shape[-2:]
    matrices = layer.output.size // (rows * columns)
    if (left.type.size, right.type.size) != (matrices * rows * depth, matrices * depth * columns):
        return
    yield bind(
        "matmul",
        layer,
        microkernel,
        {"dot": (DOT, microkernel.code)},
        {"left": left, "right": right},
        {
            "matrices": matrices,
            "rows": rows,
            "columns": columns,
            "depth": depth,
            "depth_step": 1 if layer.op.transposed else columns,
            "column_step": depth if layer.op.transposed else 1,
            "left_zero_point": left.type.zero_point,
            "right_zero_point": right.type.zero_point,
            "result": Rescaling.of(layer.op.multiplier((left, right), layer.output), layer.output),
        },
        rows=WHOLE,
        cycles=45 * layer.output.size + 8 * (left.type.size + right.type.size),
        scratch_bytes=2 * (depth + depth % 2) * (2 + columns + columns % 2),
    )


DRIVERS: Drivers = {(MatMul, Microkernel): matmul}
