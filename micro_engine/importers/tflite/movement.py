"""Rules for operators that rearrange, join, pad or pick elements."""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.importers.tflite import slicing
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.layers import activation
from micro_engine.ops import composite
from micro_engine.ops.operands import axis_of, expect_constant, expect_dtype


def concatenation(context: NodeContext) -> Outputs:
    options, parts = context.options("ConcatenationOptions"), context.present()
    if any(part in context.scope.notes.open_slices for part in parts):
        return slicing.replace_item(context, options["Axis"])
    joined = composite.concatenate(context.emit, parts, options["Axis"], context.quantization)
    fused = activation(options)
    return context.result(joined if fused == "none" else context.emit(ops.Relu(fused), joined))


def pack(context: NodeContext) -> Outputs:
    axis = context.options("PackOptions")["Axis"]
    return context.result(
        composite.stack(context.emit, context.present(), axis, context.quantization)
    )


def transpose(context: NodeContext) -> Outputs:
    source = context.input(0)
    order = tuple(axis_of(axis, source.type.rank) for axis in context.integers(1))
    return context.result(context.emit(ops.Transpose(order), source))


def pad(context: NodeContext) -> Outputs:
    source, filler, value = context.input(0), context.optional(2), None
    if filler:
        expect_constant(filler)
        expect_dtype(filler, source.dtype)
        require(filler.type.size == 1, f"{filler.name!r} must hold one value")
        value = composite.requantize(context.emit, filler, source.type.quantization).value.item()
    return context.result(context.emit(ops.Pad(context.pairs(1), value), source))


def mirror_pad(context: NodeContext) -> Outputs:
    mode = "symmetric" if context.options("MirrorPadOptions")["Mode"] else "reflect"
    return context.result(
        composite.pad_from_inside(context.emit, context.input(0), context.pairs(1), mode)
    )


def tile(context: NodeContext) -> Outputs:
    return context.result(composite.tile(context.emit, context.input(0), context.integers(1)))


def broadcast_to(context: NodeContext) -> Outputs:
    return context.result(context.emit(ops.BroadcastTo(context.integers(1)), context.input(0)))


def _pick(context: NodeContext, op: ops.Gather, table_index: int, indices_index: int) -> Outputs:
    """A float output from an int8 table is dequantised after it is picked."""
    emit, table, indices = context.emit, context.input(table_index), context.input(indices_index)
    own = table.type.quantization
    if not own or context.declared[0].dtype != "float32":
        return context.result(emit(op, table, indices))
    if own.axis is None:
        return context.finish(ops.Dequantize(), emit(op, table, indices))
    if any(own.zero_points) or (own.axis, op.axis, op.tuples) != (0, 0, False):
        return context.result(emit(op, emit(ops.Dequantize(), table), indices))
    stored = replace(table, type=replace(table.type, quantization=None))
    scales = emit.constant(own.scales, "float32")
    scales = composite.reshape(emit, scales, (-1,) + (1,) * (table.type.rank - 1))
    rows = emit(ops.Cast("float32"), emit(op, stored, indices))
    return context.finish(ops.Binary("mul"), rows, emit(op, scales, indices))


def gather(context: NodeContext) -> Outputs:
    options = context.options("GatherOptions")
    batch = options["BatchDims"] + (context.input(1).type.rank if options["BatchDims"] < 0 else 0)
    return _pick(context, ops.Gather(options["Axis"], batch), 0, 1)


def dynamic_update_slice(context: NodeContext) -> Outputs:
    whole = context.input(0)
    part = composite.requantize(context.emit, context.input(1), whole.type.quantization)
    return context.result(context.emit(ops.UpdateSlice(), whole, part, context.input(2)))


def one_hot(context: NodeContext) -> Outputs:
    emit, indices, depth = context.emit, context.input(0), context.integer(1)
    rank = indices.type.rank + 1
    axis = axis_of(context.options("OneHotOptions")["Axis"], rank)
    expect_dtype(indices, "int32", "int64")
    emit.reserve(indices.dtype, depth)
    shape = (depth,) + (1,) * (rank - 1 - axis)
    classes = emit.constant(np.arange(depth).reshape(shape), indices.dtype)
    hot = emit(ops.Binary("equal"), composite.expand(emit, indices, axis), classes)
    return context.result(emit(ops.Select(), hot, context.input(2), context.input(3)))


RULES: dict[str, Rule] = {
    "BROADCAST_TO": broadcast_to,
    "CONCATENATION": concatenation,
    "DYNAMIC_UPDATE_SLICE": dynamic_update_slice,
    "EMBEDDING_LOOKUP": lambda context: _pick(context, ops.Gather(), 1, 0),
    "GATHER": gather,
    "GATHER_ND": lambda context: _pick(context, ops.Gather(tuples=True), 0, 1),
    "MIRROR_PAD": mirror_pad,
    "ONE_HOT": one_hot,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "TILE": tile,
    "TRANSPOSE": transpose,
}
