"""The LSTM's cells."""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.lstm_variants import hidden_multiplier, integer_bits
from micro_engine.ops.transcendental import logistic_table, table_steps


def lstm_cell(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.LstmCell)
    hidden, cell = (tensor.type for tensor in node.outputs)
    (batches, units), limit = cell.shape, node.op.limit(cell)
    parameters: dict[str, object] = {
        "batches": batches,
        "units": units,
        "low": -limit,
        "high": limit,
    }
    inputs: list[Operand] = list(node.inputs)
    if cell.quantization:
        factor, shift = table_steps(cell.scale)
        parameters |= {"high": min(limit, 32767), "factor": factor, "shift": shift}
        parameters |= node.op.rescalings(cell, hidden)
        inputs.append(logistic_table().astype(np.int16))
    yield Candidate.of(
        "reference/lstm_cell",
        f"lstm_cell_{hidden.dtype}",
        parameters,
        inputs,
        cycles=300 * cell.size,
        element=C_TYPES[cell.dtype],
        result=C_TYPES[hidden.dtype],
    )


def variant_lstm_cell(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.VariantLstmCell)
    hidden, cell = (tensor.type for tensor in node.outputs)
    (batches, units), table, clip = cell.shape, node.op.gate_table(), node.op.clip
    normalizes = bool(node.op.norm_factors)
    parameters = {
        "batches": batches,
        "units": units,
        "gates": len(table),
        "bits": integer_bits(cell),
        "low": -clip or -32768,
        "high": clip or 32767,
        "zero_point": hidden.zero_point,
        **hidden_multiplier(hidden)._asdict(),
    }
    yield Candidate.of(
        "reference/variant_lstm_cell",
        "normalized_lstm_cell" if normalizes else "variant_lstm_cell",
        parameters,
        [*node.inputs, table],
        cycles=(1000 + 300 * normalizes) * cell.size,
        scratch_bytes=2 * len(table) * units,
        normalizes=normalizes,
    )
