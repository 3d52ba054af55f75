"""Reductions, normalisations, resizing and products of two activations."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.passes.normalization import fuse_normalizations
from tests.support.graphs import Sketch, variable
from tests.support.layers import source
from tests.support.normalizations import STYLES, normalized


def typed(rng, dtype, shape):
    if dtype == "int8":
        return source(rng, shape)
    return variable(shape, dtype, {"int16": 2**-12, "uint8": 0.1}.get(dtype))


def centres(size, factor):
    """The coordinates of a resize with half-pixel centres."""
    return (np.arange(int(size * factor)) + 0.5) / factor - 0.5


def add_resize(sketch, method, image, lines, columns):
    places = (Tensor.constant("places", np.array(each, np.float32)) for each in (lines, columns))
    return sketch.add(ops.Resize(method), image, *places)


def _resizes(sketch, rng):
    """Weights of 8 bits in all and of 9, coordinates that fall and skip, and a single line."""
    shuffled = [2.5, 0, 3, 3, 1.25, 0.5]
    for method, dtype, shape, lines, columns in [
        ("bilinear", "int8", (2, 3, 4, 12), centres(3, 2), centres(4, 2)),
        ("bilinear", "int8", (1, 3, 2, 8), [0, 1 / 16, 31 / 16], np.arange(17) / 16),
        ("bilinear", "int8", (1, 3, 2, 4), [0, 1 / 32, 63 / 32], np.arange(17) / 16),
        ("bilinear", "int8", (1, 7, 9, 7), centres(7, 0.6), centres(9, 0.35)),
        ("bilinear", "int8", (2, 4, 4, 3), shuffled, shuffled),
        ("bilinear", "int8", (1, 1, 9, 4), [0], centres(9, 4)),
        ("bilinear", "uint8", (1, 3, 3, 1), centres(3, 1.7), centres(3, 3)),
        ("bilinear", "int16", (1, 4, 3, 5), centres(4, 2.3), centres(3, 1.7)),
        ("bilinear", "float32", (2, 4, 3, 2), shuffled, centres(3, 2)),
        ("bilinear", "float32", (1, 2, 4, 19), centres(2, 3), shuffled),
        ("nearest", "int8", (2, 4, 3, 28), np.arange(8) / 2, np.arange(6) / 2),
        ("nearest", "int8", (1, 4, 4, 3), shuffled, shuffled),
        ("nearest", "int16", (1, 1, 7, 3), [0], np.arange(21) / 3),
        ("nearest", "float32", (1, 9, 2, 8), [1, 4, 7], [0, 0, 1]),
    ]:
        add_resize(sketch, method, typed(rng, dtype, shape), lines, columns)


def _softmaxes(sketch, rng):
    """Rows with and without a loop and a remainder; flat ones, whose sums are the largest."""
    for dtype, shape, scale, result in [
        ("int8", (9, 1), 0.1, None),
        ("int8", (40, 3), 0.07, None),
        ("int8", (5, 16), 0.02, None),
        ("int8", (3, 31), 1.3, None),
        ("int8", (2, 700), 0.0001, None),
        ("int8", (6, 14), 0.03, "int16"),
        ("int16", (12, 6), 2**-12, None),
        ("int16", (3, 41), 2**-17, None),
        ("int16", (8, 9), 1.6, None),  # the largest left shift that needs no cap
        ("int16", (4, 9), 1.7, None),
        ("float32", (13, 7), None, None),
        ("float32", (3, 22), None, None),
    ]:
        sketch.add(ops.Softmax(1.5, result), variable(shape, dtype, scale))
    sketch.add(ops.Softmax(60.0), variable((4, 8), "float32"))  # most powers underflow


def _folds(sketch, rng):
    """Over the last axis, over others with whole and overlapping groups, and over a gap."""
    for function, dtype, shape, axes, scale in [
        ("argmax", "int8", (3, 5, 21), (2,), None),
        ("argmin", "int8", (2, 90, 3), (1,), None),
        ("argmax", "float32", (7, 2), (1,), None),
        ("max", "int8", (2, 3, 3, 21), (1, 2), None),
        ("min", "int16", (2, 5, 4), (1,), None),
        ("max", "float32", (3, 9, 5), (1,), None),
        ("mean", "int8", (5, 13), (1,), 0.02),
        ("mean", "int8", (1, 4, 1, 5, 38), (1, 3), 0.02),
        ("mean", "int8", (2, 3, 4, 5), (1, 3), 0.02),
        ("sum", "int8", (2, 3, 6), (1,), 0.04),
        ("sum", "int8", (2, 2, 8), (1,), 0.01),
        ("mean", "int16", (2, 11, 7), (1,), 0.0002),
        ("mean", "float32", (2, 7, 19), (1,), None),
        ("sum", "float32", (4, 10), (1,), None),
        ("sum", "float32", (3, 130), (0,), None),
    ]:
        x = typed(rng, dtype, shape)
        sketch.add(ops.Reduce(function, axes), x, scale=scale, zero_point=5 * (dtype == "int8"))


def _matrix_products(sketch, rng):
    """Tiles that are whole, cut and overlapping, depths with and without a loop, and broadcasts."""
    for dtypes, (left, right), (rows, depth, columns), transposed in [
        (("int8", "int8"), ((2,), (2,)), (2, 1, 2), False),
        (("int8", "int8"), ((2, 1), (3,)), (3, 7, 5), False),
        (("int8", "int8"), ((2,), ()), (5, 12, 27), False),
        (("int8", "int8"), ((), (2,)), (5, 76, 7), True),
        (("int8", "int8"), ((2,), (2,)), (1, 43, 25), True),
        (("int8", "int8"), ((), ()), (2, 49, 4), False),
        (("int16", "int16"), ((2,), (2,)), (3, 6, 5), False),
        (("int16", "int8"), ((), (2,)), (2, 5, 24), True),
        (("float32", "float32"), ((2, 1), (2,)), (5, 3, 9), False),
        (("float32", "float32"), ((2,), ()), (2, 35, 26), True),
        (("float32", "float32"), ((2,), (2,)), (1, 5, 3), False),
    ]:
        shapes = (*left, rows, depth), (*right, *(depth, columns)[:: -1 if transposed else 1])
        operands = [typed(rng, *each) for each in zip(dtypes, shapes, strict=True)]
        scale = {"int8": 0.05 * depth**0.5, "int16": 0.005}.get(dtypes[0])
        sketch.add(
            ops.MatMul(transposed), *operands, scale=scale, zero_point=3 * ("int16" not in dtypes)
        )
    operands = (variable(shape, scale=0.02) for shape in ((2, 4), (4, 4)))
    sketch.add(ops.MatMul(), *operands, scale=0.0003)  # a multiplier above 1
    for scale in (2**-8, 2**-7, 2**-6):  # the product is shifted by less than a word, one, and more
        operands = (typed(rng, "int16", shape) for shape in ((2, 40), (40, 3)))
        sketch.add(ops.MatMul(), *operands, scale=1.3 * scale)


def _normalizations(rng):
    """Rows with and without a loop and a remainder."""
    chains = [
        normalized(rng, style, dtype, (3, depth))
        for dtype in ("int8", "float32")
        for style, depth in zip(STYLES, (24, 13, 5, 18, 9), strict=True)
    ]
    return [fuse_normalizations(chain) for chain in chains]


def graphs(rng):
    sketch = Sketch()
    for add in (_resizes, _softmaxes, _folds, _matrix_products):
        add(sketch, rng)
    return [sketch.graph(), *_normalizations(rng)]
