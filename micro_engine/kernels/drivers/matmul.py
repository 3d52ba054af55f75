"""The driver of products of two activations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from micro_engine.graph import Array, Tensor
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import Drivers, Functions, bind
from micro_engine.kernels.layers.matmul import MatMul
from micro_engine.kernels.prototypes.matmul import MATMUL, PACK, MatMulMicrokernel
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows

_PACKED_BYTES = 512  # about how much of the left matrix is packed at a time
_ROWS_FOR_A_PANEL = 16  # that share the cost of packing it, where there are several


def matmul(layer: MatMul, microkernel: MatMulMicrokernel) -> Iterator[Candidate]:
    (left, right), tile, packer = layer.node.inputs, microkernel.tile, microkernel.left
    chunk = layer.rows
    if layer.panels > 1:
        chunk = min(chunk, -(-_ROWS_FOR_A_PANEL // tile) * tile)
    elif packer:
        chunk = min(chunk, max(_PACKED_BYTES // packer.bytes // tile, 1) * tile)
    functions: Functions = {
        "pack_left": (PACK, packer.code if packer else None),
        "pack_right": (PACK, microkernel.right.code),
        "multiply": (MATMUL, microkernel.code),
        "multiply_row": (MATMUL, microkernel.remainder),
    }
    constants = microkernel.pack() if microkernel.pack else np.zeros(1, np.int32)
    assert constants is not None
    operands: dict[str, Operand] = {"left": left, "right": right, "constants": constants}
    operands |= {"left_axes": _strides(layer, left), "right_axes": _strides(layer, right)}
    parameters = {
        "rows": layer.rows,
        "columns": layer.columns,
        "last_panel": layer.all_columns - layer.columns,
        "right_column_bytes": layer.right.step * right.type.element_bytes,
        "output_bytes": layer.output.element_bytes,
        "left_row_bytes": layer.depth * left.type.element_bytes,
        "left_zero_point": left.type.zero_point,
        "right_zero_point": right.type.zero_point,
        "tile": tile,
        "chunk": chunk,
        "left_at": microkernel.right.bytes,
        "packed_row_bytes": packer.bytes if packer else layer.depth * left.type.element_bytes,
    }
    streamed = [left] if left.type.size == layer.left_elements else []
    rows = matching_rows(
        layer.all_rows, streamed, layer.node.output, block=chunk if layer.panels > 1 else tile
    )
    packings = -(-layer.rows // chunk) if layer.panels > 1 else 1
    cycles = packings * layer.right_elements * microkernel.right.cycles + 200
    cycles += 150 * layer.panels * layer.all_rows / chunk
    cycles += layer.left_elements * packer.cycles if packer else 0
    scratch = microkernel.right.bytes + (chunk * packer.bytes if packer else 0)
    found = bind(
        "matmul", layer, microkernel, functions, operands, parameters, rows, cycles, scratch
    )
    yield replace(found, rows=replace(rows, keeps_scratch=layer.panels == 1))


def _strides(layer: MatMul, operand: Tensor) -> Array:
    """The table from which `me_walk` finds the operand's matrix for each matrix of the output."""
    matrix_bytes = operand.shape[-2] * operand.shape[-1] * operand.type.element_bytes
    stack = operand.shape[:-2] if layer.stack else ()
    strides = striding.broadcast_strides(stack, layer.stack, matrix_bytes)
    return striding.table(striding.merged(layer.stack, strides))


DRIVERS: Drivers = {(MatMul, MatMulMicrokernel): matmul}
