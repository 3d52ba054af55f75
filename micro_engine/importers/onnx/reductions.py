"""Rules for operators that combine the elements along some axes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Operator, Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.ops import composite
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.ops.operands import expect_choice, expect_dtype

# What is applied to each element, the reduction, and what is applied to its result.
_REDUCTIONS = {
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceLogSum": (None, "sum", "log"),
    "ReduceMax": (None, "max", None),
    "ReduceMean": (None, "mean", None),
    "ReduceMin": (None, "min", None),
    "ReduceProd": (None, "prod", None),
    "ReduceSum": (None, "sum", None),
    "ReduceSumSquare": ("square", "sum", None),
}


def reduction(before: str | None, function: str, after: str | None, context: NodeContext) -> Tensor:
    x, axes = context.input(0), context.integers(1, "axes")
    if not context.attribute("noop_with_empty_axes", 0):
        axes = axes or tuple(range(x.type.rank))
    op = ops.Reduce(function, axes, bool(context.attribute("keepdims", 1)))
    x = context.emit(ops.Unary(before), x) if before else x
    x = context.emit(op, x) if axes else x
    return context.emit(ops.Unary(after), x) if after else x


def log_sum_exp(context: NodeContext) -> Tensor:
    """The largest element is taken out first, so that nothing overflows."""
    x, axes = context.input(0), context.integers(1, "axes")
    expect_dtype(x, "float32")
    top = context.emit(ops.Reduce("max", axes or tuple(range(x.type.rank)), True), x)
    # Keep the maximum finite, since inf - inf is NaN.
    top = context.binary("maximum", context.binary("minimum", top, FLOAT_MAX), -FLOAT_MAX)
    rest = reduction(
        "exp", "sum", "log", context.on(context.binary("sub", x, top), context.optional(1))
    )
    if not axes and context.attribute("noop_with_empty_axes", 0):
        return x
    return context.binary("add", rest, composite.reshape(context.emit, top, rest.shape))


def position(function: str, context: NodeContext) -> Tensor:
    x, axis = context.input(0), context.axis(0)
    op, last = (
        ops.Reduce(function, (axis,), bool(context.attribute("keepdims", 1))),
        x.shape[axis] - 1,
    )
    if not context.attribute("select_last_index", 0):
        return context.cast(context.emit(op, x), "int64")
    from_end = context.emit(op, composite.take(context.emit, x, {axis: range(last, -1, -1)}))
    return context.cast(context.binary("sub", context.emit.constant(last), from_end), "int64")


def softmax(op: Operator, context: NodeContext, opset: int | None = None) -> Tensor:
    return _over_rows(partial(context.emit, op), context, opset)


def hardmax(context: NodeContext) -> Tensor:
    """1 at the first of the greatest elements, and 0 elsewhere."""

    def mark(rows: Tensor) -> Tensor:
        _, best = context.emit.several(ops.TopK(1), rows)
        context.emit.reserve("int32", rows.shape[-1])
        return context.cast(context.binary("equal", best, np.arange(rows.shape[-1])), rows.dtype)

    return _over_rows(mark, context, None)


def _over_rows(
    apply: Callable[[Tensor], Tensor], context: NodeContext, opset: int | None
) -> Tensor:
    """Before opset 13 it runs over all the axes from `axis` on."""
    x, is_early = context.input(0), (opset or context.opset) < 13
    axis = context.axis(1 if is_early else -1)
    rows = (*x.shape[:axis], math.prod(x.shape[axis:])) if is_early else x.shape
    result = context.along(axis, composite.reshape(context.emit, x, rows), apply)
    return composite.reshape(context.emit, result, x.shape)


def cumulative_sum(context: NodeContext) -> Tensor:
    exclusive, reverse = (bool(context.attribute(name, 0)) for name in ("exclusive", "reverse"))
    return context.emit(
        ops.CumulativeSum(int(context.scalar(1)), exclusive, reverse), context.input(0)
    )


def distances(context: NodeContext) -> Tensor:
    """CDist: from each row of one matrix to each row of another, as skl2onnx's option writes it."""
    metric, (first, second) = context.attribute("metric", "sqeuclidean"), map(context.input, (0, 1))
    expect_choice("metric", metric, ("euclidean", "sqeuclidean"))
    require(
        first.type.rank == 2 == second.type.rank and first.shape[1] == second.shape[1],
        f"{first.type} and {second.type} do not have rows of one length",
    )
    apart = context.binary("squared_difference", composite.expand(context.emit, first, 1), second)
    squares = context.emit(ops.Reduce("sum", (2,)), apart)
    return context.emit(ops.Unary("sqrt"), squares) if metric == "euclidean" else squares


RULES: dict[str, Rule] = {
    **{kind: partial(reduction, *parts) for kind, parts in _REDUCTIONS.items()},
    "ArgMax": partial(position, "argmax"),
    "ArgMin": partial(position, "argmin"),
    "CumSum": cumulative_sum,
    "Hardmax": hardmax,
    "LogSoftmax": partial(softmax, ops.LogSoftmax()),
    "ReduceLogSumExp": log_sum_exp,
    "Softmax": partial(softmax, ops.Softmax()),
    "com.microsoft.CDist": distances,
}
