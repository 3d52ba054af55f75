"""Gather and slice update: kernels whose indices come from a tensor."""

import math
from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES


def gather(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Gather)
    source, indices = node.inputs
    batch, before, indexed, after, picks = node.op.split(node.inputs)
    blocks, run_bytes = math.prod(batch + before), math.prod(after) * source.type.element_bytes
    parameters = {
        "blocks": blocks,
        "batch_blocks": math.prod(before),
        "block_bytes": source.type.bytes // blocks,
        "picks": math.prod(picks),
        "depth": len(indexed),
        "run_bytes": run_bytes,
        "from_end": int(node.op.from_end),
    }
    yield Candidate.of(
        "reference/gather",
        f"gather_by_{indices.dtype}",
        parameters,
        [source, indices, np.array(indexed, np.int32)],
        cycles=node.output.type.bytes // run_bytes * (50 + run_bytes),
        index=C_TYPES[indices.dtype],
    )


def update_slice(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.UpdateSlice)
    whole, part, starts = node.inputs
    unit = whole.type.element_bytes
    strides, moved = striding.strides_of(whole.shape), node.op.axes(whole.type.rank)
    plan = striding.CopyPlan.of(part.shape, strides, striding.strides_of(part.shape), unit)
    limits = [(whole.shape[axis] - part.shape[axis], unit * strides[axis]) for axis in moved]
    yield Candidate.of(
        "reference/update_slice",
        f"update_slice_by_{starts.dtype}",
        {"bytes": whole.type.bytes, "starts": len(limits)},
        [*node.inputs, np.array(limits, np.int32), plan.table],
        cycles=100 + plan.cycles,
        rows=matching_rows(1, [whole], node.output, reads_first=True),
        index=C_TYPES[starts.dtype],
    )
