"""Rules for operators that read, make or change shapes. Their arithmetic folds into constants."""

import math

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.importers.node_inputs import DATA_DEPENDENT
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.ops import composite
from micro_engine.ops.fixed_point import single
from micro_engine.ops.operands import COMPUTED, axis_of, broadcast, expect_choice, expect_dtype


def _give(context: NodeContext, value: object) -> Outputs:
    dtype = context.declared[0].dtype
    expect_choice("the output's type", dtype, COMPUTED)
    return context.alias(context.emit.constant(value, dtype))


def reshape(context: NodeContext) -> Outputs:
    """The shape is the second input or, in older files, an option or the output's stored shape."""
    given = context.optional(1)
    if given and given.type.rank == 1:
        shape = context.integers(1)
    else:
        shape = context.options("ReshapeOptions")["NewShape"] or context.declared[0].shape
        shape = () if shape == (0,) else shape  # the old way to write a scalar's
    return context.finish(ops.Reshape(shape), context.input(0))


def squeeze(context: NodeContext) -> Outputs:
    shape, named = context.input(0).shape, context.options("SqueezeOptions")["SqueezeDims"]
    axes = {axis_of(axis, len(shape)) for axis in named}
    require(all(shape[axis] == 1 for axis in axes), f"{list(shape)} is not 1 along {list(named)}")
    kept = tuple(size for i, size in enumerate(shape) if size != 1 or (axes and i not in axes))
    return context.finish(ops.Reshape(kept), context.input(0))


def expand_dims(context: NodeContext) -> Outputs:
    return context.result(composite.expand(context.emit, context.input(0), context.integer(1)))


def fill(context: NodeContext) -> Outputs:
    return context.result(context.emit(ops.BroadcastTo(context.integers(0)), context.input(1)))


def zeros_like(context: NodeContext) -> Outputs:
    quantization, like = context.quantization, context.input(0)
    context.emit.reserve(like.dtype, *like.shape)
    zero = quantization.zero_points[0] if quantization else 0
    return _give(context, np.broadcast_to(zero, like.shape))


def broadcast_args(context: NodeContext) -> Outputs:
    return _give(context, broadcast(context.integers(0), context.integers(1)))


def range_(context: NodeContext) -> Outputs:
    limits = [context.input(index) for index in range(3)]
    require(
        all(tensor.data is not None and tensor.type.size == 1 for tensor in limits),
        f"its limits must be constant numbers, since {DATA_DEPENDENT}",
    )
    expect_dtype(limits[0], "float32", "int32", "int64")
    start, stop, step = (tensor.value.item() for tensor in limits)
    require(step and 0 <= (stop - start) / step < math.inf, f"{step} does not lead to {stop}")
    steps = (stop - start) / step
    count = math.ceil(single(steps) if isinstance(step, float) else steps)
    context.emit.reserve(limits[0].dtype, count)
    return _give(context, start + step * np.arange(count))


RULES: dict[str, Rule] = {
    "BROADCAST_ARGS": broadcast_args,
    "EXPAND_DIMS": expand_dims,
    "FILL": fill,
    "RANGE": range_,
    "RANK": lambda context: _give(context, context.input(0).type.rank),
    "RESHAPE": reshape,
    "SHAPE": lambda context: _give(context, context.input(0).shape),
    "SQUEEZE": squeeze,
    "ZEROS_LIKE": zeros_like,
}
