"""Rules for operators that combine or normalise the elements along axes."""

from functools import partial

from micro_engine import ops
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.elementwise import direct
from micro_engine.importers.tflite.layers import activation
from micro_engine.ops.operands import expect_dtype
from micro_engine.ops.reduction import ARITHMETIC


def reduce(function: str, context: NodeContext) -> Outputs:
    keep_dims = context.options("ReducerOptions")["KeepDims"]
    skips_nan = context.is_float and function not in ARITHMETIC
    op = ops.Reduce(function, context.integers(1), keep_dims, skips_nan)
    if context.operator.kind in ("REDUCE_ALL", "REDUCE_ANY"):
        expect_dtype(context.input(0), "bool")
    if function in ARITHMETIC:
        return context.finish(op, context.input(0))
    return context.result(context.emit(op, context.input(0)))


def find(function: str, context: NodeContext) -> Outputs:
    places = context.emit(ops.Reduce(function, (context.integer(1),)), context.input(0))
    dtype = context.declared[0].dtype
    return context.result(places) if dtype == "int32" else context.finish(ops.Cast(dtype), places)


def cumsum(context: NodeContext) -> Outputs:
    options = context.options("CumsumOptions")
    op = ops.CumulativeSum(context.integer(1), options["Exclusive"], options["Reverse"])
    return context.finish(op, context.input(0))


def softmax(context: NodeContext) -> Outputs:
    dtype, beta = context.declared[0].dtype, context.options("SoftmaxOptions")["Beta"]
    return direct(ops.Softmax(beta, None if dtype == context.input(0).dtype else dtype), context)


def l2_normalization(context: NodeContext) -> Outputs:
    fused = activation(context.options("L2NormOptions"))
    rows = context.emit(ops.L2Normalize(scales_first=context.is_uint8), context.input(0))
    return context.result(rows if fused == "none" else context.emit(ops.Relu(fused), rows))


RULES: dict[str, Rule] = {
    "ARG_MAX": partial(find, "argmax"),
    "ARG_MIN": partial(find, "argmin"),
    "CUMSUM": cumsum,
    "L2_NORMALIZATION": l2_normalization,
    "LOG_SOFTMAX": partial(direct, ops.LogSoftmax()),
    "MEAN": partial(reduce, "mean"),
    "REDUCE_ALL": partial(reduce, "min"),
    "REDUCE_ANY": partial(reduce, "max"),
    "REDUCE_MAX": partial(reduce, "max"),
    "REDUCE_MIN": partial(reduce, "min"),
    "REDUCE_PROD": partial(reduce, "prod"),
    "SOFTMAX": softmax,
    "SUM": partial(reduce, "sum"),
}
