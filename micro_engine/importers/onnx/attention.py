"""Rules for Attention, which PyTorch writes from opset 23 on, and for ONNX Runtime's own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx import integer_products
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.importers.onnx.dynamic import scaled
from micro_engine.importers.onnx.integer_products import Bytes
from micro_engine.importers.onnx.layers import product
from micro_engine.ops import composite
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.ops.operands import broadcast, expect_dtype

_NO_CACHE = "a cache of keys and values is not supported"


def attention(context: NodeContext) -> Tensor:
    require(not any(context.inputs[4:]), _NO_CACHE)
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


def _padding_bias(context: NodeContext, mask: Tensor, batch: int, count: int) -> Tensor:
    """For ONNX Runtime's masks: each row's length; or a 1 for each key to keep, of each row or of
    each of its queries."""
    emit = context.emit
    expect_dtype(mask, "int32")
    if mask.shape == (batch,):
        emit.reserve("int32", count)
        lengths = emit(ops.Reshape((batch, 1)), mask)
        is_kept = context.binary("greater", lengths, np.arange(count))
    else:
        require(
            mask.type.rank in (2, 3) and (mask.shape[0], mask.shape[-1]) == (batch, count),
            f"a mask of {mask.type} is not supported",
        )
        is_kept = context.binary("greater", mask, 0)
    values = 0, context.attribute("mask_filter_value", -10000.0)
    bias = emit(ops.Select(), is_kept, *(emit.constant(value, "float32") for value in values))
    return emit(ops.Reshape((batch, 1, -1, count)), bias)


def _multi_head(
    context: NodeContext, operands: Sequence[Tensor], mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    """The standard's Attention on a query, a key and a value, for one of ONNX Runtime's nodes."""
    context.ignore("mask_filter_value", "past_present_share_buffer")
    require(not context.attribute("do_rotary", 0), "rotary embeddings are not supported")
    query, key, _ = operands
    require(query.type.rank == 3 and key.type.rank in (3, 4), "its operands may not be packed")
    heads, is_causal = context.required("num_heads", int), context.attribute("unidirectional", 0)
    count, emit = key.shape[-2], context.emit
    require(
        not is_causal or query.shape[1] == count,
        "with unidirectional, it must have as many queries as keys",
    )
    if mask:
        padding = _padding_bias(context, mask, query.shape[0], count)
        if is_causal:  # a later key gets the lowest float, and so ties with any that is masked so
            emit.reserve("bool", count, count)
            is_earlier = emit.constant(np.tri(count, dtype=bool), "bool")
            padding = emit(ops.Select(), is_earlier, padding, emit.constant(-FLOAT_MAX, "float32"))
        bias, is_causal = context.binary("add", padding, bias) if bias else padding, 0
    attributes: dict[str, object] = {"q_num_heads": heads, "kv_num_heads": heads}
    attributes |= {"is_causal": is_causal, "scale": context.attribute("scale", 0.0) or None}
    node = replace(context.node, attributes=attributes)
    return attention(replace(context, node=node, inputs=(*operands, bias), attributes_read=set()))


def _split(context: NodeContext, joined: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The parts of the last axis that are for the query, the key and the value."""
    require(
        len(sizes) == 3 and min(sizes) > 0 and joined.shape[-1:] == (sum(sizes),),
        f"{joined.type} does not split into {list(sizes)}",
    )
    ends, axis = pairwise(accumulate(sizes, initial=0)), joined.type.rank - 1
    return [composite.take(context.emit, joined, {axis: range(*each)}) for each in ends]


def _of_projections(
    context: NodeContext, joined: Tensor, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    sizes = context.listed("qkv_hidden_sizes", int, [sum(joined.shape[-1:]) // 3] * 3)
    return _multi_head(context, _split(context, joined, sizes), mask, bias)


def self_attention(context: NodeContext) -> Tensor:
    require(not context.optional(4), _NO_CACHE)
    joined = product(context, context.input(0), context.input(1))
    joined = context.binary("add", joined, bias) if (bias := context.optional(2)) else joined
    return _of_projections(context, joined, context.optional(3), context.optional(5))


def quantized_self_attention(context: NodeContext) -> Tensor:
    require(not context.optional(8), _NO_CACHE)
    sums = integer_products.matmul(context, Bytes.of(context, 0, 6), Bytes.of(context, 1, 7))
    joined = scaled(context, sums, context.input(3), context.input(4), bias=context.input(2))
    return _of_projections(context, joined, context.optional(5), None)


def multi_head(context: NodeContext) -> Tensor:
    require(not any(context.inputs[6:]), _NO_CACHE)
    operands = [context.input(index) for index in range(3)]
    if bias := context.optional(3):
        require(all(x.type.rank == 3 for x in operands), "with a bias, its operands have rank 3")
        terms = _split(context, bias, [x.shape[-1] for x in operands])
        operands = [context.binary("add", *pair) for pair in zip(operands, terms, strict=True)]
    return _multi_head(context, operands, context.optional(4), context.optional(5))


RULES: dict[str, Rule] = {
    "Attention": attention,
    "com.microsoft.Attention": self_attention,
    "com.microsoft.MultiHeadAttention": multi_head,
    "com.microsoft.QAttention": quantized_self_attention,
}
