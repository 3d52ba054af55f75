"""Views and copies."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node, Shape, Tensor
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.movement import Strided
from micro_engine.ops.operands import axis_of
from micro_engine.ops.window import Axis
from micro_engine.program import ReceptiveField, Rows

_SHORT_RUN = 16
_CYCLES_PER_RUN = 30
_CONCATENATED_ROWS = 8  # in a block


def copy(source: Tensor) -> Candidate:
    """All of `source`'s bytes, to an output of the same size."""
    return Candidate.of(
        "reference/copy",
        "copy",
        {"bytes": source.type.bytes},
        [source],
        cycles=50 + source.type.bytes,
        rows=matching_rows(1, [source], source, reads_first=True),
    )


def copies(source: Tensor) -> Iterator[Candidate]:
    """The candidates for a copy. A constant of one repeated value can be a fill, to save flash."""
    yield copy(source)
    data = source.data
    if data is not None and data.size > 1 and data.tobytes() == data.flat[0].tobytes() * data.size:
        parameters = {"bytes": data.nbytes, "pattern": _pattern(data.flat[0])}
        yield Candidate.of(
            "reference/fill", "fill", parameters, [], cycles=40 + data.nbytes, value_dependent=True
        )


def turn_rings(rings: Sequence[tuple[int, int]]) -> Candidate:
    """Moves each ring's head on. `rings` has the bytes by which each turns, and its size."""
    table, parameters = np.array(rings, np.int32), {"rings": len(rings)}
    cycles = 40 * len(rings)
    return Candidate.of("reference/turn_rings", "turn_rings", parameters, [table], cycles=cycles)


def reshape(node: Node) -> Iterator[Candidate]:
    yield Candidate(None, node.inputs[:1])
    yield copy(node.inputs[0])


def strided(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, Strided)
    source, output = node.inputs[0], node.output
    whole = np.empty(source.shape, np.int8)
    view = node.op.view(whole)
    offset, shape, strides = view.ctypes.data - whole.ctypes.data, view.shape, view.strides
    if striding.merged(shape, strides) in ([], [(view.size, 1)]):
        if view.size == whole.size:
            yield from reshape(node)
            return
        if (offset_bytes := offset * source.type.element_bytes) % 4 == 0:
            yield Candidate(None, (source,), view_offset=offset_bytes)
    leading = _leading_axes(shape, strides, offset, whole.size)
    count = math.prod(shape[:leading])
    axes = striding.merged(shape[leading:], strides[leading:]) or [(1, 1)]
    sizes = tuple(size for size, _ in axes)
    output_axes = list(zip(sizes, striding.strides_of(sizes), strict=True))
    # Starting a contiguous run is slow, so if the last axis is short (RGB), loop over the longest.
    inner = -1 if sizes[-1] >= _SHORT_RUN else sizes.index(max(sizes))
    (length, step), (_, output_step) = axes.pop(inner), output_axes.pop(inner)
    runs = striding.count(axes)
    yield Candidate.of(
        "reference/strided_copy",
        f"strided_copy_{source.dtype}",
        {
            "input_row": whole.size // count,
            "offset": offset,
            "runs": runs,
            "length": length,
            "step": step,
            "output_step": output_step,
        },
        [source, striding.table(axes), striding.table(output_axes)],
        cycles=count * runs * _CYCLES_PER_RUN + view.size * (1 if step == output_step == 1 else 7),
        rows=matching_rows(count, [source], output),
        element=C_TYPES[source.dtype],
    )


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


def pad(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Pad)
    source, output, unit = node.inputs[0], node.output, node.output.type.element_bytes
    if source.shape == output.shape:
        yield from reshape(node)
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
    strides = striding.strides_of(tuple(padded), unit)
    runs, axes = striding.scattering(tuple(inner), strides, unit)
    line_bytes = output.type.bytes // count
    parameters = {
        "lines": lines,
        "before": before,
        "line_bytes": line_bytes,
        "offset": int(np.dot(starts, strides)),
        "pattern": _pattern(node.op.stored_value(source.type)),
    }
    field = ReceptiveField(source.type.bytes // lines, Axis(lines, count, before=before))
    yield Candidate.of(
        "reference/pad",
        "pad",
        {**parameters, **runs},
        [source, axes],
        cycles=2 * output.type.bytes + (count + lines * runs["runs"]) * _CYCLES_PER_RUN,
        rows=Rows(count, line_bytes, (field,)),
    )


def concatenate(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Concatenate)
    output, parts = node.output, [tensor for tensor in node.inputs if tensor.type.size]
    if len(parts) == 1:
        yield Candidate(None, (parts[0],))
        yield copy(parts[0])
        return
    count = math.prod(output.shape[: axis_of(node.op.axis, output.type.rank)])
    yield Candidate.of(
        "reference/concatenate",
        "concatenate",
        {"parts": len(parts), "row_bytes": output.type.bytes // count, "block": _CONCATENATED_ROWS},
        [*parts, np.array([part.type.bytes // count for part in parts], np.int32)],
        cycles=output.type.bytes + count * len(parts) * _CYCLES_PER_RUN,
        rows=matching_rows(count, parts, output, block=_CONCATENATED_ROWS),
    )


def _pattern(value: Array) -> tuple[int, ...]:
    """8 bytes of one element repeated."""
    return tuple(np.resize(value, 8 // value.itemsize).view(np.int32).tolist())
