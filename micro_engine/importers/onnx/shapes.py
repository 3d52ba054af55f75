"""Rules for constants, and for the shape arithmetic that folds into them."""

import math

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.records import Stored
from micro_engine.ops import composite


def constant(context: NodeContext) -> Tensor:
    name = context.node.outputs[0]
    for key, type_, dtype in (("value_float", float, "float32"), ("value_int", int, "int64")):
        if key in context.node.attributes:
            return Tensor.constant(name, np.array(context.required(key, type_), dtype))
        if f"{key}s" in context.node.attributes:
            return Tensor.constant(name, np.array(context.listed(f"{key}s", type_, ()), dtype))
    stored = context.given("sparse_value", Stored) or context.required("value", Stored)
    return context.scope.constant(name, stored)


def constant_of_shape(context: NodeContext) -> Tensor:
    stored = context.given("value", Stored)
    value = (
        context.scope.constant("value", stored) if stored else context.emit.constant(0, "float32")
    )
    return context.emit(
        ops.BroadcastTo(context.integers(0)), composite.reshape(context.emit, value, ())
    )


def shape(context: NodeContext) -> Tensor:
    sizes = context.input(0).shape[context.attribute("start", 0) : context.given("end", int)]
    return context.emit.constant(sizes, "int64")


def range_(context: NodeContext) -> Tensor:
    context.ignore("stash_type")
    (start, limit, step), dtype = map(context.scalar, range(3)), context.input(0).dtype
    require(step and math.isfinite((limit - start) / step), "its range has no end")
    count = max(math.ceil((limit - start) / step), 0)
    context.emit.reserve(dtype, count)
    return context.emit.constant(start + np.arange(count) * step, dtype)


def triangle(context: NodeContext) -> Tensor:
    source = context.input(0)
    require(source.type.rank >= 2, f"{source.type} holds no matrices")
    rows, columns = source.shape[-2:]
    offset = min(max(int(context.scalar(1)), -rows), columns) if context.optional(1) else 0
    upper = bool(context.attribute("upper", 1))
    context.emit.reserve("bool", rows, columns)
    kept = np.tri(rows, columns, offset - upper, bool) ^ upper
    operands = context.emit.constant(kept, "bool"), source, context.emit.constant(0, source.dtype)
    return context.emit(ops.Select(), *operands)


RULES: dict[str, Rule] = {
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Range": range_,
    "Shape": shape,
    "Size": lambda context: context.emit.constant(context.input(0).type.size, "int64"),
    "Trilu": triangle,
}
