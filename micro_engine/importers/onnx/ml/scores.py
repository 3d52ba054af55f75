"""What classifiers and regressors share: rows of features in, and scores out."""

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Tensor
from micro_engine.importers.onnx.context import NodeContext
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC")


def feature_rows(context: NodeContext) -> Tensor:
    """The first input as a float32 matrix. A vector is one row."""
    x = context.input(0)
    require(x.type.rank in (1, 2) and x.type.size, f"{x.type} is not rows of features")
    rows = composite.reshape(context.emit, x, (x.type.size // x.shape[-1], x.shape[-1]))
    return context.cast(rows, "float32")


def floats(context: NodeContext, name: str, *shape: int, optional: bool = False) -> Array:
    """A list attribute in that shape, of which one size may be -1. An optional one is else 0."""
    values = np.array(context.listed(name, float, ()), np.float32)
    if optional and not values.size:
        return np.zeros(shape, np.float32)
    known = abs(int(np.prod(shape, dtype=object)))
    fits = known and values.size % known == 0 if -1 in shape else values.size == known
    wanted = " x ".join("N" if size < 0 else str(size) for size in shape)
    require(
        values.size and fits, f"attribute {name!r} has {values.size} values, and needs {wanted}"
    )
    return values.reshape(shape)


def dense(context: NodeContext, x: Tensor, weights: Array, bias: Array | None = None) -> Tensor:
    """x times the transposed `weights`, plus `bias`."""
    bias = np.zeros(len(weights)) if bias is None else bias
    constants = (context.emit.constant(each, "float32") for each in (weights, bias))
    return context.emit(ops.FullyConnected(), x, *constants)


def transform_of(context: NodeContext, *allowed: str) -> str:
    transform = context.attribute("post_transform", "NONE")
    expect_choice("post_transform", transform, allowed or TRANSFORMS)
    return transform


def transformed(context: NodeContext, scores: Tensor, transform: str) -> Tensor:
    if transform == "NONE":
        return scores
    return context.emit(ops.Softmax() if transform == "SOFTMAX" else ops.Unary("logistic"), scores)


def both_signs(context: NodeContext, score: Tensor, total: float = 0) -> Tensor:
    """The scores of two classes, from that of the second: they add up to `total`."""
    return dense(context, score, np.array([[-1], [1]]), np.array([total, 0]))


def greatest(context: NodeContext, scores: Tensor) -> Tensor:
    """The index of each row's greatest score. A tie goes to the first."""
    return context.emit(ops.Reduce("argmax", (1,)), scores)
