"""Rules for the normalisations."""

import math
from collections.abc import Iterable
from functools import partial, reduce

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule, distinct_axes
from micro_engine.importers.onnx.quantized import dequantize
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_dtype


def _per_channel(context: NodeContext, tensor: Tensor, like: Tensor) -> Tensor:
    require(
        like.type.rank >= 2 and tensor.shape == like.shape[1:2],
        f"{tensor.name!r} is {tensor.type}, which does not fit the channels of {like.type}",
    )
    return composite.reshape(context.emit, tensor, (*tensor.shape, *[1] * (like.type.rank - 2)))


def _scaled(context: NodeContext, x: Tensor, factor: Tensor, term: Tensor) -> Tensor:
    product = context.binary("mul", x, _per_channel(context, factor, x))
    return context.binary("add", product, _per_channel(context, term, x))


def _mean(context: NodeContext, x: Tensor, axes: Iterable[int]) -> Tensor:
    expect_dtype(x, "float32")
    return context.emit(ops.Reduce("mean", tuple(axes), keep_dims=True), x)


def _inverse_root(context: NodeContext, variance: Tensor) -> Tensor:
    context.ignore("stash_type")
    expect_dtype(variance, "float32")
    epsilon = 1e-12 if context.node.kind.startswith("com.microsoft.") else 1e-5
    shifted = context.binary("add", variance, context.attribute("epsilon", epsilon))
    return context.emit(ops.Unary("rsqrt"), shifted)


def _standardized(context: NodeContext, x: Tensor, first: int) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises over the axes from `first` on. Gives the result, the mean and 1 / deviation."""
    axes = range(first, x.type.rank)
    mean = _mean(context, x, axes)
    centered = context.binary("sub", x, mean)
    inverse = _inverse_root(
        context, _mean(context, context.emit(ops.Unary("square"), centered), axes)
    )
    return context.binary("mul", centered, inverse), mean, inverse


def batch(context: NodeContext) -> Tensor:
    context.ignore("momentum")
    require(
        not context.attribute("training_mode", 0) and not any(context.node.outputs[1:]),
        "it is in training mode; export in eval mode",
    )
    require(context.attribute("spatial", 1), "spatial=0 is not supported")
    factor = context.binary("mul", context.input(1), _inverse_root(context, context.input(4)))
    term = context.binary("sub", context.input(2), context.binary("mul", context.input(3), factor))
    return _scaled(context, context.input(0), factor, term)


def instance(context: NodeContext) -> Tensor:
    return _scaled(
        context, _standardized(context, context.input(0), 2)[0], context.input(1), context.input(2)
    )


def group(context: NodeContext) -> Tensor:
    """Before opset 21 the scale and the bias are for each group, and later for each channel."""
    x, groups = context.input(0), context.required("num_groups", int)
    require(
        x.type.rank >= 2 and groups > 0 and x.shape[1] % groups == 0,
        f"{x.type} does not make {groups} groups",
    )
    split = (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    result, _, _ = _standardized(context, composite.reshape(context.emit, x, split), 2)
    if context.input(1).shape != (groups,):
        result = composite.reshape(context.emit, result, x.shape)
    result = _scaled(context, result, context.input(1), context.input(2))
    return composite.reshape(context.emit, result, x.shape)


def layer(context: NodeContext) -> Outputs:
    result, *statistics = _standardized(context, context.input(0), context.axis(-1))
    result = context.binary("mul", result, context.input(1))
    if bias := context.optional(2):
        result = context.binary("add", result, bias)
    return [result, *statistics][: len(context.node.outputs)]


def root_mean_square(context: NodeContext) -> Tensor:
    x = context.input(0)
    power = _mean(
        context, context.emit(ops.Unary("square"), x), range(context.axis(-1), x.type.rank)
    )
    return context.binary(
        "mul", context.binary("mul", x, _inverse_root(context, power)), context.input(1)
    )


def _summed(context: NodeContext, *terms: Tensor | None) -> Tensor:
    return reduce(partial(context.binary, "add"), filter(None, terms))


def skip(context: NodeContext) -> Outputs:
    """ONNX Runtime's normalisations of a residual sum, which is their fourth output.

    Their second and third are for training, and ONNX Runtime leaves them unwritten on a CPU.
    """
    is_simplified = "Simplified" in context.node.kind
    require(not any(context.node.outputs[1:3]), "its mean and deviation are not supported")
    bias = context.optional(3 if is_simplified else 4)
    total = _summed(context, context.input(0), context.input(1), bias)
    if is_simplified:
        result = root_mean_square(context.on(total, context.input(2)))
    else:
        result = layer(context.on(total, context.input(2), context.optional(3)))[0]
    return [result, total, total, total][: len(context.node.outputs)]


def embedding(context: NodeContext) -> Outputs:
    """EmbedLayerNormalization: the sum of three embeddings, normalised; and each row's length.

    QEmbedLayerNormalization has bytes as inputs 2 to 6, then their scales, and their zero points.
    """
    context.ignore("mask_index_type")
    words, emit = context.input(0), context.emit
    is_quantized = context.node.kind.endswith("QEmbedLayerNormalization")

    def real(index: int, x: Tensor) -> Tensor:
        if not is_quantized:
            return x
        return dequantize(context.on(x, context.input(index + 6), context.input(index + 11)))

    require(words.type.rank == 2, f"{words.type} is not a batch of sequences")
    emit.reserve("int32", words.shape[1])
    places = (not is_quantized and context.optional(8)) or emit.constant(np.arange(words.shape[1]))
    lookups = ((2, words), (3, places), (4, context.optional(1)))
    rows = (at and real(i, emit(ops.Gather(), context.input(i), at)) for i, at in lookups)
    total = _summed(context, *rows)
    result = layer(context.on(total, *(real(i, context.input(i)) for i in (5, 6))))[0]
    lengths = emit.constant(np.zeros(words.shape[0]))
    if mask := context.optional(7):
        lengths = emit(
            ops.Reduce("sum", (1,)), context.cast(context.binary("equal", mask, 1), "int32")
        )
    return result, lengths, total


def local_response(context: NodeContext) -> Tensor:
    """The mean square over a window of channels is an average pool along them."""
    x, size = context.input(0), context.required("size", int)
    require(x.type.rank >= 2 and size > 0, f"{x.type} has no windows of {size} channels")

    def mean_square(rows: Tensor) -> Tensor:
        lines = context.emit(ops.Reshape((1, -1, rows.shape[-1], 1)), rows)
        padded = context.emit(
            ops.Pad(((0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0))), lines
        )
        pooled = context.emit(ops.AveragePool2D((1, size), (1, 1)), padded)
        return composite.reshape(context.emit, pooled, rows.shape)

    power = context.along(1, context.emit(ops.Unary("square"), x), mean_square)
    base = context.binary("mul", power, context.attribute("alpha", 1e-4))
    base = context.binary("add", base, context.attribute("bias", 1.0))
    return context.binary("mul", x, context.binary("pow", base, -context.attribute("beta", 0.75)))


def lp(context: NodeContext) -> Tensor:
    """Where the norm is 0, so is the result."""
    x, order, emit = context.input(0), context.attribute("p", 2), context.emit
    expect_dtype(x, "float32")
    require(order in (1, 2), f"p is {order}, and must be 1 or 2")
    terms = emit(ops.Unary("abs" if order == 1 else "square"), x)
    norm = emit(ops.Reduce("sum", (context.axis(-1),), keep_dims=True), terms)
    norm = norm if order == 1 else emit(ops.Unary("sqrt"), norm)
    infinity = emit.constant(math.inf, "float32")
    return context.binary(
        "div", x, emit(ops.Select(), context.binary("equal", norm, 0), infinity, norm)
    )


def mean_variance(context: NodeContext) -> Tensor:
    x, emit = context.input(0), context.emit
    axes = distinct_axes(context.listed("axes", int, ()) or (0, 2, 3), x.type.rank)
    centered = context.binary("sub", x, _mean(context, x, axes))
    variance = _mean(context, emit(ops.Unary("square"), centered), axes)
    epsilon = context.attribute("epsilon", 1e-9)
    deviation = context.binary("add", emit(ops.Unary("sqrt"), variance), epsilon)
    return context.binary("div", centered, deviation)


RULES: dict[str, Rule] = {
    "BatchNormalization": batch,
    "GroupNormalization": group,
    "InstanceNormalization": instance,
    "LRN": local_response,
    "LayerNormalization": layer,
    "LpNormalization": lp,
    "MeanVarianceNormalization": mean_variance,
    "RMSNormalization": root_mean_square,
    "SimplifiedLayerNormalization": root_mean_square,
    "com.microsoft.EmbedLayerNormalization": embedding,
    "com.microsoft.QEmbedLayerNormalization": embedding,
    "com.microsoft.SkipLayerNormalization": skip,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip,
}
