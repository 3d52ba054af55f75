"""Reductions and cumulative sums."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from micro_engine import ops
from micro_engine.graph import Node, TensorType
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.ops.fixed_point import short_mantissa
from micro_engine.ops.operands import axis_of
from micro_engine.ops.reduction import ARITHMETIC

# Accumulator types for unquantised tensors. Integers are summed unsigned, so that they may wrap.
_TOTALS = {"float32": "float", "int32": "uint32_t", "int64": "uint64_t"}
_FACTOR = "me_rescale_wide({}, p.result.mantissa, p.result.shift)"


class _Fold(NamedTuple):
    """In C: the declarations, the statement for an element `x`, and the result."""

    start: str
    step: str
    result: str


def first_rival(op: ops.Reduce, source: TensorType) -> str:
    """In C, the constant that the first element has to beat, if there is one."""
    if not (op.skips_nan and source.dtype == "float32"):
        return ""
    return f"{-FLOAT_MAX if op.function == 'max' else FLOAT_MAX:.9g}f"


def _fold(op: ops.Reduce, source: TensorType) -> _Fold:
    element, function = C_TYPES[source.dtype], op.function
    if function not in ARITHMETIC:
        better = f"x {'>' if function.endswith('max') else '<'} best"
        if function.startswith("arg"):
            start = f"{element} best = *first; int32_t place = 0;"
            return _Fold(start, f"if ({better}) best = x, place = run * p.length + k;", "place")
        start = first_rival(op, source) or "*first"
        return _Fold(f"{element} best = {start};", f"if ({better}) best = x;", "best")
    if source.quantization and function == "prod":
        scaled = _FACTOR.format("(int64_t)total * (x - p.zero_point)")
        step = f"total = run == 0 && k == 0 ? x - p.zero_point : {scaled};"
        result = f"me_store_steps({_FACTOR.format('total')}, &p.result)"
        return _Fold("int32_t total = 0;", step, result)
    if source.quantization:
        result = "me_store(total - p.zero_point * p.count, &p.result)"
        return _Fold("int32_t total = 0;", "total += x;", result)
    total = _TOTALS[source.dtype]
    if function == "prod":
        return _Fold(f"{total} total = 1;", f"total *= ({total})x;", "total")
    result = f"({element})total / ({element})p.count" if function == "mean" else "total"
    return _Fold(f"{total} total = 0;", f"total += ({total})x;", result)


def reduce(node: Node) -> Iterator[Candidate]:
    op, source, output = node.op, node.inputs[0].type, node.output.type
    assert isinstance(op, ops.Reduce)
    reduced, strides = op.reduced(source), striding.strides_of(source.shape)
    leading = min(reduced, default=source.rank)
    count = math.prod(source.shape[:leading])

    def axes(chosen: list[int]) -> striding.Axes:
        return striding.merged([source.shape[i] for i in chosen], [strides[i] for i in chosen])

    kept = axes([axis for axis in range(leading, source.rank) if axis not in reduced])
    outer, length, step = striding.innermost(axes(reduced))
    parameters: dict[str, object] = {
        "input_row": source.size // count,
        "results": output.size // count,
        "count": op.count(source),
        "runs": striding.count(outer),
        "length": length,
        "step": step,
    }
    kind = op.function + "_of_numbers" * bool(first_rival(op, source))
    if source.quantization and op.function in ARITHMETIC:
        kind, result = "quantized_sum", op.rescaling(source, output)
        if op.function == "prod":
            kind = "quantized_prod"
            result = replace(result, mantissa=int(short_mantissa(result.mantissa)))
        parameters |= {"zero_point": source.zero_point, "result": result}
    yield Candidate.of(
        "reference/reduce",
        f"reduce_{kind}_{source.dtype}",
        parameters,
        [node.inputs[0], striding.table(kept), striding.table(outer)],
        cycles=7 * source.size + 70 * output.size,
        rows=matching_rows(count, node.inputs, node.output),
        element=C_TYPES[source.dtype],
        result=C_TYPES[output.dtype],
        fold=_fold(op, source),
    )


def cumulative_sum(node: Node) -> Iterator[Candidate]:
    op, source = node.op, node.inputs[0].type
    assert isinstance(op, ops.CumulativeSum)
    axis = axis_of(op.axis, source.rank)
    length, width = source.shape[axis], math.prod(source.shape[axis + 1 :])
    parameters: dict[str, object] = {
        "length": length,
        "width": width,
        "start": (length - 1) * width if op.reverse else 0,
        "step": -width if op.reverse else width,
        "exclusive": int(op.exclusive),
    }
    if source.quantization:
        result = op.rescaling(source, node.output.type)
        parameters |= {"zero_point": source.zero_point, "result": result}
    yield Candidate.of(
        "reference/cumulative_sum",
        f"cumulative_sum_{source.dtype}",
        parameters,
        node.inputs,
        cycles=source.size * (70 if source.quantization else 12),
        rows=matching_rows(math.prod(source.shape[:axis]), node.inputs, node.output),
        element=C_TYPES[source.dtype],
        total=_TOTALS.get(source.dtype, "int32_t"),
        quantized=bool(source.quantization),
    )
