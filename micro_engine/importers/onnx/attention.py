"""The rule for Attention, which PyTorch writes from opset 23 on."""

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.layers import product
from micro_engine.ops import composite
from micro_engine.ops.operands import broadcast, expect_dtype


def attention(context: NodeContext) -> Tensor:
    require(not any(context.inputs[4:]), "a cache of keys and values is not supported")
    context.ignore("softmax_precision")  # every float is computed in float32
    context.ignore("qk_matmul_output_mode")  # it is for an output that is not supported
    emit = context.emit
    query = _heads(context, 0, "q_num_heads")
    key, value = (_heads(context, index, "kv_num_heads") for index in (1, 2))
    (batch, heads, length, depth), (_, groups, count, _) = query.shape, key.shape
    require(
        heads % groups == 0 and key.shape[:3] == value.shape[:3] == (batch, groups, count),
        f"its heads {query.type}, {key.type} and {value.type} do not fit together",
    )
    # Query heads that share their keys are stacked as rows of one matrix product.
    rows = composite.reshape(emit, query, (batch, groups, heads // groups * length, depth))
    rows = context.binary("mul", rows, context.attribute("scale", float(depth**-0.5)))
    scores = product(context, rows, key, transposed=True)
    scores = composite.reshape(emit, scores, (batch, heads, length, count))
    if cap := context.attribute("softcap", 0.0):
        scores = context.binary(
            "mul", emit(ops.Unary("tanh"), context.binary("div", scores, cap)), cap
        )
    weights = composite.reshape(emit, _weights(context, scores), (*rows.shape[:3], count))
    result = emit(ops.Reshape((batch, heads, length, -1)), product(context, weights, value))
    if context.input(0).type.rank == 4:
        return result
    return emit(ops.Reshape((batch, length, -1)), context.transpose(result, (0, 2, 1, 3)))


def _heads(context: NodeContext, index: int, attribute: str) -> Tensor:
    """Input `index` as [batch, head, position, depth]."""
    x, heads = context.input(index), context.attribute(attribute, 0)
    require(x.type.size, f"{x.type} is empty")
    if x.type.rank == 4:
        return x
    require(x.type.rank == 3 and heads > 0, f"{x.type} does not split into {heads} heads")
    return context.transpose(context.emit(ops.Reshape((*x.shape[:2], heads, -1)), x), (0, 2, 1, 3))


def _weights(context: NodeContext, scores: Tensor) -> Tensor:
    """The softmax over the keys that are not masked. A query that has none gives zeros."""
    emit, (length, count) = context.emit, scores.shape[2:]
    zero, never = (emit.constant(value, "float32") for value in (0, -np.inf))
    if bias := context.optional(3):
        expect_dtype(bias, "bool", "float32")
        require(
            bias.shape[-1:] == (count,) and broadcast(bias.shape, scores.shape) == scores.shape,
            f"the mask {bias.type} does not fit the scores {scores.type}",
        )
        bias = emit(ops.Select(), bias, zero, never) if bias.dtype == "bool" else bias
    if context.attribute("is_causal", 0):
        emit.reserve("bool", length, count)
        bias = emit(
            ops.Select(), emit.constant(np.tri(length, count, 0, bool), "bool"), bias or zero, never
        )
    if not bias:
        return emit(ops.Softmax(), scores)
    is_blind = context.binary("equal", emit(ops.Reduce("max", (-1,), True), bias), never)
    weights = emit(
        ops.Softmax(), context.binary("add", scores, emit(ops.Select(), is_blind, zero, bias))
    )
    if is_blind.data is not None and not is_blind.value.any():
        return weights
    return emit(ops.Select(), is_blind, zero, weights)


RULES: dict[str, Rule] = {"Attention": attention}
