"""Top-k, non-maximum suppression and connected regions.

Each compares integer keys that order as its scores do, so a scan needs no float arithmetic.
"""

import math
from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node, TensorType
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.rows import last_axis_rows
from micro_engine.kernels.source import C_TYPES, c_code
from micro_engine.ops.fixed_point import single
from micro_engine.program import Code

_LEAST_KEY = -(1 << 31)  # that of a NaN, and below that of every score that can have a threshold
_SCAN_CYCLES = 5  # for a score that does not pass


def _key_of(threshold: float | None, scores: TensorType) -> int:
    if threshold is None:
        return _LEAST_KEY
    if scores.dtype != "float32":
        return int(threshold)
    magnitude = int(np.float32(single(abs(threshold))).view(np.int32))
    return magnitude if threshold > 0 else -magnitude


def _scan(scores: TensorType, rising: bool = False) -> Code:
    """`NAME_key`, which is greater for a better score, and `NAME`, which finds one that passes."""
    return c_code(
        "reference/scan",
        f"scan_{'least' if rising else 'greatest'}_{scores.dtype}",
        element=C_TYPES[scores.dtype],
        key=_key_type(scores),
        rising=rising,
    )


def _heap(scores: TensorType) -> Code:
    """`NAME_entry`, `NAME_sift` and `NAME`, which makes a heap of entries."""
    key = _key_type(scores)
    return c_code("reference/heap", f"heap_{key.removesuffix('_t')}", key=key)


def _key_type(scores: TensorType) -> str:
    return "int64_t" if scores.dtype == "int64" else "int32_t"


def top_k(node: Node) -> Iterator[Candidate]:
    op, source = node.op, node.inputs[0].type
    assert isinstance(op, ops.TopK)
    rows, scan, heap = last_axis_rows(node.inputs[0]), _scan(source, op.smallest), _heap(source)
    parameters = {"rows": rows, "length": source.shape[-1], "k": op.k}
    parameters["has_threshold"] = int(op.threshold is not None)
    yield Candidate.of(
        "reference/top_k",
        f"{'bottom' if op.smallest else 'top'}_k_{source.dtype}",
        parameters | {"threshold": _key_of(op.threshold, source)},
        node.inputs,
        cycles=_SCAN_CYCLES * source.size + rows * op.k * 60 * math.log2(op.k + 1),
        scratch_bytes=op.k * (16 if source.dtype == "int64" else 8),
        needs=(scan, heap),
        element=C_TYPES[source.dtype],
        scan=scan.name,
        heap=heap.name,
    )


def non_max_suppression(node: Node) -> Iterator[Candidate]:
    op, scores = node.op, node.inputs[1].type
    assert isinstance(op, ops.NonMaxSuppression)
    (batches, lists, boxes), scan, heap = scores.shape, _scan(scores), _heap(scores)
    has_classes, most = len(node.inputs) == 3, min(op.count, boxes)
    parameters = {
        "batches": batches,
        "lists": lists,
        "boxes": boxes,
        "count": op.count,
        "iou_threshold": float(op.iou_threshold),
        "score_threshold": _key_of(op.score_threshold, scores),
    }
    yield Candidate.of(
        "reference/non_max_suppression",
        f"suppress_{'by_class_' * has_classes}{scores.dtype}",
        parameters,
        node.inputs,
        cycles=_SCAN_CYCLES * scores.size + batches * lists * most * (200 + 30 * most),
        scratch_bytes=8 * boxes + 16 * most,
        needs=(scan, heap, c_code("reference/overlap", "intersection_over_union")),
        element=C_TYPES[scores.dtype],
        has_classes=has_classes,
        scan=scan.name,
        heap=heap.name,
    )


def connected_regions(node: Node) -> Iterator[Candidate]:
    op, grid = node.op, node.inputs[0].type
    assert isinstance(op, ops.ConnectedRegions)
    (height, width, channels), scan = grid.shape, _scan(grid)
    parameters = {"height": height, "width": width, "channels": channels, "count": op.count}
    yield Candidate.of(
        "reference/connected_regions",
        f"connected_regions_{grid.dtype}",
        parameters | {"threshold": _key_of(op.threshold, grid)},
        node.inputs,
        cycles=_SCAN_CYCLES * grid.size + 300 * op.count,
        scratch_bytes=4 * height * width + -(-grid.size // 8),
        needs=(scan,),
        element=C_TYPES[grid.dtype],
        scan=scan.name,
    )
