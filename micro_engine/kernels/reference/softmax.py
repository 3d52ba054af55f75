"""Softmax and the other normalisations over the last axis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.fixed_point import rounding_shift
from micro_engine.ops.softmax import SUM_INTEGER_BITS, int16_tables

_CYCLES = {"int8": 50, "int16": 65, "float32": 100}  # for each element
_EXPONENTIAL_CYCLES = 100  # of an int8, in place of a look-up in a table of 1 KiB


def softmax(node: Node) -> Iterator[Candidate]:
    op, source = node.op, node.inputs[0].type
    assert isinstance(op, ops.Softmax)
    if source.dtype == "float32":
        yield _candidate(node, "softmax_float32", {"beta": float(op.beta)})
    elif source.dtype == "int16":
        parameters = {**op.multiplier(source)._asdict(), "reach": op.reach(source)}
        yield _candidate(node, "softmax_int16", parameters, int16_tables())
    else:
        scale = dict(zip(("mantissa", "shift", "radius"), op.step_scale(source), strict=True))
        compact = _candidate(node, "softmax_compact_int8", scale)
        cycles = compact.cycles + 2 * _EXPONENTIAL_CYCLES * source.size
        yield replace(compact, cycles=cycles, is_compact=True)
        table = op.exponentials(source).astype(np.int32)
        yield _candidate(node, "softmax_int8", {}, [table])


def log_softmax(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.LogSoftmax)
    tables = []
    if node.output.dtype == "int8":
        differences, powers = node.op.tables(node.inputs[0].type)
        tables = [
            t.astype(np.int32) for t in (differences, rounding_shift(powers, SUM_INTEGER_BITS))
        ]
    yield _candidate(node, "log_softmax", {}, tables)


def l2_normalize(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.L2Normalize)
    parameters = {"zero_point": node.inputs[0].type.zero_point}
    yield _candidate(node, "l2_normalize", parameters, variant="_scaled" * node.op.scales_first)


def _candidate(
    node: Node, template: str, parameters: Record, tables: Sequence[Array] = (), variant: str = ""
) -> Candidate:
    source, output = node.inputs[0], node.output
    return Candidate.of(
        f"reference/{template}",
        template if template.endswith(output.dtype) else f"{template}{variant}_{output.dtype}",
        {"depth": source.shape[-1], **parameters},
        [source, *tables],
        cycles=_CYCLES[source.dtype] * source.type.size + 180 * last_axis_rows(source),
        rows=matching_rows(last_axis_rows(source), [source], output, reads_first=True),
        element=C_TYPES[source.dtype],
        result=C_TYPES[output.dtype],
        variant=variant,
        bits=8 * output.type.element_bytes,
    )
