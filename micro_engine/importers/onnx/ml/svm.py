"""Rules for support vector machines, as libsvm defines them. Each is a few dense layers."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.ml import scores
from micro_engine.importers.onnx.ml.labels import class_labels, label_at
from micro_engine.ops import composite
from micro_engine.ops.control import subgraph
from micro_engine.ops.operands import expect_choice

MAX_CLASSES = 64  # each pair of them has a classifier

_MOST_CANCELLATION = 2e-5  # in a decision value, whose margin is 1
_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100


def _decisions(
    context: NodeContext, x: Tensor, vectors: Array, weights: Array, bias: Array
) -> Tensor:
    """For each row of `weights`, its sum of the kernel function of x and each support vector."""
    kernel, emit = context.attribute("kernel_type", "LINEAR"), context.emit
    expect_choice("kernel_type", kernel, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    gamma, offset, degree = context.listed("kernel_params", float, (0.0, 0.0, 0.0))
    vectors = vectors.astype(np.float64)
    if kernel == "LINEAR":
        return scores.dense(context, x, weights @ vectors, bias)
    if kernel == "RBF":
        values = emit(ops.Unary("exp"), _exponents(context, x, vectors, gamma, weights))
        return scores.dense(context, values, weights, bias)
    values = scores.dense(context, x, gamma * vectors, np.full(len(vectors), offset))
    if kernel == "SIGMOID":
        values = emit(ops.Unary("tanh"), values)
    elif degree in (2, 3):
        squares = emit(ops.Unary("square"), values)
        values = squares if degree == 2 else context.binary("mul", squares, values)
    else:
        values = context.binary("pow", values, degree)
    return scores.dense(context, values, weights, bias)


def _exponents(
    context: NodeContext, x: Tensor, vectors: Array, gamma: float, weights: Array
) -> Tensor:
    """-gamma |x - v|^2 for each support vector v.

    Multiplied out, that is a dense layer, but its terms cancel. Measuring from the vectors' centre
    keeps them small. If they would still cost precision, the differences are taken one by one.
    """
    centre = vectors.mean(0).astype(np.float32)
    squares = np.square(vectors - centre).sum(1)
    errors = 2 * gamma * squares * np.finfo(np.float32).epsneg  # of a kernel value near 1
    if np.sqrt(np.square(weights * errors).sum(1)).max() <= _MOST_CANCELLATION:
        x = context.binary("sub", x, centre)
        products = scores.dense(context, x, 2 * gamma * (vectors - centre), -gamma * squares)
        own = context.emit(ops.Unary("square"), x)
        return context.binary(
            "add", products, scores.dense(context, own, np.full((1, len(centre)), -gamma))
        )
    apart = context.binary("squared_difference", composite.expand(context.emit, x, 1), vectors)
    return context.binary("mul", context.emit(ops.Reduce("sum", (2,)), apart), -gamma)


def regressor(context: NodeContext) -> Tensor:
    """Without support vectors it is a linear model. With `one_class` it gives 1 or -1."""
    x, bias = scores.feature_rows(context), scores.floats(context, "rho", 1)
    scores.transform_of(context, "NONE")
    if count := max(context.attribute("n_supports", 0), 0):
        vectors = scores.floats(context, "support_vectors", count, x.shape[1])
        value = _decisions(
            context, x, vectors, scores.floats(context, "coefficients", 1, count), bias
        )
    else:
        context.ignore("kernel_type", "kernel_params")
        value = scores.dense(
            context, x, scores.floats(context, "coefficients", 1, x.shape[1]), bias
        )
    if not context.attribute("one_class", 0):
        return value
    signs = (context.emit.constant(sign, "float32") for sign in (1, -1))
    return context.emit(ops.Select(), context.binary("greater", value, 0), *signs)


def classifier(context: NodeContext) -> Outputs:
    """Each pair of classes has a decision value, which is a vote for the first if it is positive.
    The most votes give the label, even where the probabilities favour another class."""
    x, labels = scores.feature_rows(context), class_labels(context, "classlabels_ints")
    counts, classes = context.listed("vectors_per_class", int, ()), len(labels)
    require(2 <= classes <= MAX_CLASSES, f"it has {classes} classes, and 2 to {MAX_CLASSES} work")
    require(len(counts) == classes and min(counts) >= 0, "it needs support vectors for each class")
    scores.transform_of(context, "NONE")
    vectors = scores.floats(context, "support_vectors", sum(counts), x.shape[1])
    coefficients = scores.floats(context, "coefficients", classes - 1, len(vectors))
    owned = [slice(*ends) for ends in pairwise(np.cumsum([0, *counts]))]
    pairs = list(combinations(range(classes), 2))
    context.emit.reserve("float32", len(pairs), len(vectors))
    weights = np.zeros((len(pairs), len(vectors)))
    for row, (first, second) in zip(weights, pairs, strict=True):
        row[owned[first]] = coefficients[second - 1, owned[first]]
        row[owned[second]] = coefficients[first, owned[second]]
    values = _decisions(context, x, vectors, weights, scores.floats(context, "rho", len(pairs)))

    firsts, seconds = np.eye(classes)[np.transpose(pairs)].swapaxes(1, 2)  # [class, pair]
    wins = context.cast(context.binary("greater", values, 0), "float32")
    votes = scores.dense(context, wins, firsts - seconds, seconds.sum(1))
    label = label_at(context, scores.greatest(context, votes), labels)
    if context.listed("prob_a", float, ()) + context.listed("prob_b", float, ()):
        return label, _probabilities(context, values, classes)
    return label, scores.both_signs(context, values) if classes == 2 else values


def _probabilities(context: NodeContext, values: Tensor, classes: int) -> Tensor:
    """Platt's sigmoid gives r[i, j], the probability of class i if it is i or j. The classes' own
    probabilities p minimise p Q p, where Q[i, j] = -r[i, j] r[j, i] and Q[i, i] = sum of r[j, i]^2.
    """
    emit, (rows, pairs) = context.emit, values.shape
    slopes, offsets = (scores.floats(context, name, pairs) for name in ("prob_a", "prob_b"))
    first = context.binary("sub", context.binary("mul", values, -slopes), offsets)
    first = context.binary("maximum", emit(ops.Unary("logistic"), first), _LEAST_PROBABILITY)
    first = context.binary("minimum", first, 1 - _LEAST_PROBABILITY)
    second = context.binary("sub", emit.constant(1, "float32"), first)
    listed = emit(ops.Concatenate(1), first, second, emit.constant(np.zeros((rows, 1)), "float32"))
    places, above = np.full((classes, classes), 2 * pairs), np.triu_indices(classes, 1)
    places[above], places.T[above] = np.arange(pairs), pairs + np.arange(pairs)
    r, mirrored = (emit(ops.Gather(1), listed, emit.constant(each)) for each in (places, places.T))
    diagonal = emit(ops.Reduce("sum", (2,), True), emit(ops.Unary("square"), mirrored))
    on_diagonal = context.binary("mul", diagonal, np.eye(classes))
    return _minimized(
        context, context.binary("sub", on_diagonal, context.binary("mul", r, mirrored))
    )


def _minimized(context: NodeContext, q: Tensor) -> Tensor:
    """libsvm's sweeps over the classes. It stops when p is only within about 0.001 of the minimum,
    so to give its numbers, each row must stop after the very sweep at which it does there."""
    rows, classes, _ = q.shape

    def residuals(at: NodeContext, p: Tensor, q: Tensor) -> Tensor:
        """p Q p - Q p, which is 0 at the minimum."""
        product = at.emit(ops.MatMul(), p, q)
        form = at.emit(ops.Reduce("sum", (2,), True), at.binary("mul", product, p))
        return at.binary("sub", form, product)

    def is_open(at: NodeContext, p: Tensor, q: Tensor) -> Tensor:
        errors = at.emit(ops.Unary("abs"), residuals(at, p, q))
        return at.binary(
            "greater_equal", at.emit(ops.Reduce("max", (2,), True), errors), 0.005 / classes
        )

    def goes_on(emit: Emitter, p: Tensor, sweeps: Tensor, q: Tensor) -> Outputs:
        at = replace(context, emit=emit)
        any_is_open = emit(ops.Reduce("max", (0, 1, 2)), is_open(at, p, q))
        return [at.binary("and", any_is_open, at.binary("less", sweeps, _MOST_SWEEPS))]

    def sweep(emit: Emitter, p: Tensor, sweeps: Tensor, q: Tensor) -> Outputs:
        at, swept = replace(context, emit=emit), p
        for index, only in enumerate(np.eye(classes)):
            own = composite.take(emit, q, dict.fromkeys((1, 2), range(index, index + 1)))
            step = at.binary("mul", at.binary("div", residuals(at, swept, q), own), only)
            swept = at.binary("add", swept, step)
            swept = at.binary("div", swept, emit(ops.Reduce("sum", (2,), True), swept))
        swept = emit(ops.Select(), is_open(at, p, q), swept, p) if rows > 1 else swept
        return swept, at.binary("add", sweeps, 1)

    emit = context.emit
    operands = (
        emit.constant(np.full((rows, 1, classes), 1 / classes), "float32"),
        emit.constant(0),
        q,
    )
    loop = ops.While(subgraph(emit, operands, goes_on), subgraph(emit, operands, sweep))
    return emit(ops.Reshape((rows, classes)), emit.several(loop, *operands)[0])


RULES: dict[str, Rule] = {"SVMClassifier": classifier, "SVMRegressor": regressor}
