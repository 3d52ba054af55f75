"""Views and copies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node, Shape, Tensor
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.prototypes.movement import PLAIN_COPIER, Copier
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.movement import Strided
from micro_engine.ops.operands import axis_of
from micro_engine.ops.window import Axis
from micro_engine.program import WHOLE, ReceptiveField, Rows

_LEAST_ROW = 256  # elements in a row of a strided copy, if it has so many: starting a row is slow
_BLOCK_BYTES, _LEAST_BLOCK = 512, 8  # a concatenation's block of rows


def copying(
    copier: Copier,
    kind: str,
    parameters: Record,
    inputs: Sequence[Operand],
    *,
    cycles: float,
    rows: Rows = WHOLE,
    index: Tensor | None = None,
) -> Candidate:
    """The kernel `reference/KIND`, which calls the copier as `copy`."""
    return Candidate.of(
        f"reference/{kind}",
        copier.name(f"{kind}_by_{index.dtype}" if index else kind),
        parameters,
        inputs,
        cycles=cycles,
        rows=rows,
        needs=(copier.code,),
        copy=copier.code.name,
        index=index and C_TYPES[index.dtype],
    )


def copy(source: Tensor, copier: Copier) -> Candidate:
    """All of `source`'s bytes, to an output of the same size."""
    return copying(
        copier,
        "copy",
        {"bytes": source.type.bytes},
        [source],
        cycles=copier.cycles_for(1, source.type.bytes),
        rows=matching_rows(1, [source], source, reads_first=True),
    )


def copies(source: Tensor, copier: Copier) -> Iterator[Candidate]:
    """The candidates for a copy. A constant of one repeated value can be a fill, to save flash."""
    yield copy(source, copier)
    data = source.data
    if data is not None and data.size > 1 and data.tobytes() == data.flat[0].tobytes() * data.size:
        parameters = {"bytes": data.nbytes, "pattern": fill_pattern(data.flat[0])}
        yield Candidate.of(
            "reference/fill",
            "fill",
            parameters,
            [],
            cycles=20 + data.nbytes / 8,
            value_dependent=True,
        )


def turn_rings(rings: Sequence[tuple[int, int]]) -> Candidate:
    """Moves each ring's head on. `rings` has the bytes by which each turns, and its size."""
    table, parameters = np.array(rings, np.int32), {"rings": len(rings)}
    cycles = 40 * len(rings)
    return Candidate.of("reference/turn_rings", "turn_rings", parameters, [table], cycles=cycles)


def reshape(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    yield Candidate(None, node.inputs[:1])
    yield copy(node.inputs[0], copier)


def strided(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    assert isinstance(node.op, Strided)
    source, output = node.inputs[0], node.output
    whole = np.empty(source.shape, np.int8)
    view = node.op.view(whole)
    offset, shape, strides = view.ctypes.data - whole.ctypes.data, view.shape, view.strides
    if striding.merged(shape, strides) in ([], [(view.size, 1)]):
        if view.size == whole.size:
            yield from reshape(node, copier)
            return
        if (offset_bytes := offset * source.type.element_bytes) % 4 == 0:
            yield Candidate(None, (source,), view_offset=offset_bytes)
    leading = _leading_axes(shape, strides, offset, whole.size)
    slices, unit = math.prod(shape[:leading]), source.type.element_bytes
    together = _together(shape[:leading], _LEAST_ROW * slices / view.size)
    count, inner = slices // together, (together, *shape[leading:])
    inner_strides = whole.size // slices, *strides[leading:]
    plan = striding.CopyPlan.of(inner, striding.strides_of(inner), inner_strides, unit)
    parameters = {
        "input_row_bytes": source.type.bytes // count,
        "row_bytes": output.type.bytes // count,
        "offset": offset * unit,
    }
    yield copying(
        copier,
        "strided_copy",
        parameters,
        [source, plan.table],
        cycles=count * plan.cycles(copier),
        rows=matching_rows(count, [source], output),
    )


def _together(shape: Shape, least: float) -> int:
    """The fewest items of `shape`, but at least `least`, that are a whole part of one axis."""
    inner = 1
    for size in reversed(shape):
        if inner * size >= least:
            return inner * next(
                n for n in range(math.ceil(least / inner), size + 1) if size % n == 0
            )
        inner *= size
    return inner


def _leading_axes(shape: Shape, strides: Shape, offset: int, size: int) -> int:
    """How many leading axes can index rows, such that each row reads only its own input slice."""
    for leading in range(len(shape) - 1, 0, -1):
        count = math.prod(shape[:leading])
        extents = np.subtract(shape[leading:], 1) * strides[leading:]
        if (
            size % count == 0
            and striding.merged(shape[:leading], strides[:leading])
            in ([], [(count, size // count)])
            and offset + extents[extents > 0].sum() < size // count
        ):
            return leading
    return 0


def pad(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Pad)
    source, output, unit = node.inputs[0], node.output, node.output.type.element_bytes
    if source.shape == output.shape:
        yield from reshape(node, copier)
        return
    # Split into lines at the first axis longer than 1, unless that is the last axis.
    skipped = min(
        next(i for i, size in enumerate(output.shape) if size > 1) + 1, source.type.rank - 1
    )
    (lines, *inner), (count, *padded), (before, *starts) = (
        (first, *sizes)[skipped:]
        for first, sizes in (
            (1, source.shape),
            (1, output.shape),
            (0, [a for a, _ in node.op.amounts]),
        )
    )
    strides, line_bytes = striding.strides_of(tuple(padded)), output.type.bytes // count
    plan = striding.CopyPlan.of(tuple(inner), strides, striding.strides_of(tuple(inner)), unit)
    offset, input_line_bytes = unit * int(np.dot(starts, strides)), source.type.bytes // lines
    is_one_run = plan.run_bytes == input_line_bytes
    head, tail = (offset, line_bytes - offset - plan.run_bytes) if is_one_run else (line_bytes, 0)
    parameters = {
        "lines": lines,
        "before": before,
        "line_bytes": line_bytes,
        "input_line_bytes": input_line_bytes,
        "offset": offset,
        "head": head,
        "tail": tail,
        "pattern": fill_pattern(node.op.stored_value(source.type)),
    }
    filled = lines * (head + tail) + (count - lines) * line_bytes
    yield copying(
        copier,
        "pad",
        parameters,
        [source, plan.table],
        cycles=filled // 2 + 60 * count + lines * plan.cycles(copier),
        rows=Rows(
            count,
            line_bytes,
            (ReceptiveField(input_line_bytes, Axis(lines, count, before=before)),),
        ),
    )


def concatenate(node: Node, copier: Copier = PLAIN_COPIER) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Concatenate)
    output, parts = node.output, [tensor for tensor in node.inputs if tensor.type.size]
    if len(parts) == 1:
        yield Candidate(None, (parts[0],))
        yield copy(parts[0], copier)
        return
    count = math.prod(output.shape[: axis_of(node.op.axis, output.type.rank)])
    ends = accumulate(part.type.bytes // count for part in parts)
    yield join_parts(list(zip(parts, [0, *ends], strict=False)), output, count, copier)


def join_parts(
    parts: Sequence[tuple[Tensor, int]], output: Tensor, count: int, copier: Copier
) -> Candidate:
    """Copies each part to its offset in each of the output's `count` rows."""
    tensors, row_bytes = [part for part, _ in parts], output.type.bytes // count
    table = np.array([(part.type.bytes // count, offset) for part, offset in parts], np.int32)
    block = max(_BLOCK_BYTES // row_bytes, _LEAST_BLOCK)
    rows = matching_rows(count, tensors, output, block=block)
    return copying(
        copier,
        "concatenate",
        {"parts": len(parts), "row_bytes": row_bytes, "block": block},
        [*tensors, table],
        cycles=sum(
            -(-count // block) * (30 + copier.cycles) + count * copier.run_cycles(size)
            for size in table[:, 0].tolist()
        ),
        rows=replace(rows, has_gaps=int(table[:, 0].sum()) < row_bytes),
    )


def fill_pattern(value: Array) -> tuple[int, ...]:
    """8 bytes of one element repeated."""
    return tuple(np.resize(value, 8 // value.itemsize).view(np.int32).tolist())
