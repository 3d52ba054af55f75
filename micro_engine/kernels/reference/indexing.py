"""Gather and slice update: kernels whose indices come from a tensor."""

import math
from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.prototypes.movement import PLAIN_COPIER, Copier
from micro_engine.kernels.reference import striding
from micro_engine.kernels.reference.movement import copying
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES


def gather(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Gather)
    source, indices = node.inputs
    batch, before, indexed, after, picks = node.op.split(node.inputs)
    blocks, run_bytes = math.prod(batch + before), math.prod(after) * source.type.element_bytes
    cycles = copier.cycles_for(1, run_bytes)
    if blocks == indices.type.size == len(indexed) == 1:
        one = {"runs": indexed[0], "least": -indexed[0] * node.op.from_end, "run_bytes": run_bytes}
        yield copying(copier, "gather_one", one, node.inputs, cycles=cycles, index=indices)
        return
    if source.type.size == indexed[0] and not (node.op.tuples or node.op.from_end):
        yield _gather_elements(node)
        return
    parameters = {
        "blocks": blocks,
        "batch_blocks": math.prod(before),
        "block_bytes": source.type.bytes // blocks,
        "picks": math.prod(picks),
        "depth": len(indexed),
        "run_bytes": run_bytes,
        "from_end": int(node.op.from_end),
    }
    inputs: list[Operand] = [source, indices, np.array(indexed, np.int32)]
    cycles = node.output.type.bytes // run_bytes * (50 + cycles)
    yield copying(copier, "gather", parameters, inputs, cycles=cycles, index=indices)


def _gather_elements(node: Node) -> Candidate:
    """From a table with one axis. A call of a copy for each element would take most of the time."""
    table, indices = node.inputs
    rows = last_axis_rows(indices)
    return Candidate.of(
        "reference/gather_elements",
        f"gather_elements_{table.dtype}_{indices.dtype}",
        {"length": indices.type.size // rows, "size": table.type.size},
        node.inputs,
        cycles=12 * indices.type.size,
        rows=matching_rows(rows, [None, indices], node.output),
        element=C_TYPES[table.dtype],
        index=C_TYPES[indices.dtype],
    )


def update_slice(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.UpdateSlice)
    whole, part, starts = node.inputs
    unit = whole.type.element_bytes
    strides, moved = striding.strides_of(whole.shape), node.op.axes(whole.type.rank)
    plan = striding.CopyPlan.of(part.shape, strides, striding.strides_of(part.shape), unit)
    limits = [(whole.shape[axis] - part.shape[axis], unit * strides[axis]) for axis in moved]
    kind, parameters = "update_slice", {"bytes": whole.type.bytes, "starts": len(limits)}
    inputs: list[Operand] = [*node.inputs, np.array(limits, np.int32), plan.table]
    if len(limits) == 1 and plan.run_bytes == part.type.bytes:
        ((most, stride),), kind, inputs = limits, "update_one", inputs[:3]
        parameters = {"bytes": whole.type.bytes, "most": most, "stride": stride}
        parameters["run_bytes"] = plan.run_bytes
    rows, cycles = matching_rows(1, [whole], node.output, reads_first=True), plan.cycles(copier)
    yield copying(copier, kind, parameters, inputs, cycles=cycles, rows=rows, index=starts)
