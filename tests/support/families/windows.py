"""Pools, and convolutions of unusual shapes and types."""

from micro_engine import ops
from micro_engine.passes.small_weights import shrink_weights
from tests.support.graphs import Sketch, variable
from tests.support.layers import add_int16_product, add_product, source
from tests.support.vectors import as_float


def _pools(sketch, rng):
    for channels in (3, 8, 20):
        for kind in (ops.MaxPool2D, ops.AveragePool2D):
            sketch.add(kind((5, 3)), source(rng, (1, 5, 3, channels)))
            sketch.add(kind((3, 3), (2, 1), "same"), source(rng, (2, 5, 4, channels)))
            sketch.add(kind((2, 2)), source(rng, (1, 4, 6, channels)))
            sketch.add(kind((1, 3), (1, 2), "same"), source(rng, (1, 1, 13, channels)))
            sketch.add(
                kind((3, 1), (2, 1), "same"), source(rng, (1 + channels % 2, 12, 1, channels))
            )


def _int16_pools(sketch, rng):
    for channels, activation in [(3, "none"), (11, "none"), (8, "relu6")]:
        for kind in (ops.MaxPool2D, ops.AveragePool2D):
            op = kind((3, 2), (2, 1), "same", activation)
            sketch.add(op, variable((1, 5, 4, channels), "int16", 0.001))


def _time_filters(sketch, rng):
    """Those of an SVDF, by batch, memory, units and rank."""
    for batch, memory, units, rank in [(1, 8, 16, 1), (1, 33, 19, 1), (2, 10, 9, 2), (1, 9, 5, 3)]:
        shape, filters = (batch, memory, 1, units * rank), (units, memory, 1, rank)
        op = ops.Conv2D(dtype="int8")
        add_int16_product(sketch, rng, op, shape, filters, ("int16", "int32"), zero_point=rank - 1)
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "signed")


def _int16_depthwise(sketch, rng):
    for shape, filters, bias, options in [
        ((1, 4, 5, 8), (8, 3, 3, 1), "int64", {"activation": "relu"}),
        ((1, 1, 21, 29), (29, 1, 4, 1), "int64", {"dilations": (1, 3)}),
        ((1, 5, 4, 11), (11, 2, 3, 1), "int32", {"strides": (2, 2)}),
        ((1, 1, 9, 10), (5, 1, 2, 2), "int64", {"dtype": "int8"}),
        ((1, 1, 9, 8), (4, 1, 2, 2), "int64", {}),
        ((1, 3, 3, 5), (15, 2, 2, 1), "int64", {"activation": "relu6"}),
    ]:
        op = ops.Conv2D(padding="same", **options)
        add_int16_product(sketch, rng, op, shape, filters, ("int8", bias))


def _planes(sketch, rng):
    """Groups of few channels: long rows, many rows, each parity of stride, and phases."""
    for shape, filters, temper, options in [
        ((1, 6, 12, 2), (2, 5, 5, 1), "rectified", {}),
        ((1, 3, 9, 2), (4, 7, 7, 1), "signed", {"strides": (2, 2)}),
        ((2, 7, 13, 2), (2, 3, 3, 1), "rectified", {"dilations": (2, 3)}),
        ((1, 2, 20, 4), (6, 2, 4, 2), "wild", {"strides": (1, 3), "padding": "valid"}),
        ((1, 1, 33, 2), (2, 1, 51, 1), "wild", {}),
        ((1, 2, 7, 1), (2, 2, 27, 1), "signed", {}),
        ((1, 61, 1, 3), (3, 3, 1, 1), "signed", {"dilations": (2, 1)}),
        ((1, 9, 5, 4), (8, 9, 1, 1), "signed", {"padding": "valid"}),
        ((1, 1, 50, 1), (120, 1, 2, 1), "wild", {"dilations": (1, 9)}),
    ]:
        options = {"padding": "same", **options}
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, temper, **options)


def _multipliers(sketch, rng):
    """Blocks of 16 filters that do and do not step back, and groups that can be merged."""
    for shape, filters, temper in [
        ((1, 3, 2, 9), (18, 3, 3, 1), "rectified"),
        ((1, 1, 2, 4), (16, 1, 4, 1), "lowest_weight"),
        ((1, 2, 2, 7), (28, 2, 1, 1), "signed"),
        ((1, 2, 3, 6), (9, 1, 1, 2), "wild"),
    ]:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, temper, padding="same")


def _long_lines(sketch, rng):
    """In tiles of three pixels, with more padding than is copied at once, or with dilation."""
    for shape, filters, options in [
        ((1, 1, 14, 23), (5, 1, 2, 23), {"padding": ((0, 0), (4, 1))}),
        ((1, 1, 17, 5), (4, 1, 3, 5), {"padding": "same", "dilations": (1, 2)}),
        ((1, 1, 30, 4), (4, 1, 2, 4), {"padding": ((0, 0), (7, 0)), "dilations": (1, 7)}),
        ((1, 25, 1, 3), (4, 5, 1, 3), {"padding": "same", "strides": (2, 1)}),
    ]:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "signed", **options)


def _int16_products(sketch, rng):
    for op, shape, filters, bias, zero_point in [
        (ops.Conv2D(padding="same", activation="relu"), (1, 1, 7, 9), (10, 1, 3, 9), "int64", 0),
        (ops.Conv2D(padding="same"), (1, 3, 3, 2), (4, 3, 3, 2), "int64", 5),
        (ops.Conv2D(padding="same", dtype="int8"), (1, 2, 3, 6), (6, 2, 2, 3), "int64", 0),
        (ops.Conv2D(activation="relu6"), (1, 2, 3, 5), (5, 2, 2, 5), "int32", 0),
        (ops.FullyConnected(), (1, 22), (17, 22), "int64", 0),
        (ops.FullyConnected(), (2, 1100), (5, 1100), "int64", 0),  # it may pass 32 bits
    ]:
        add_int16_product(sketch, rng, op, shape, filters, ("int8", bias), zero_point)


def _small_weights(rng):
    """Blocks of filters that do and do not fill whole words."""
    sketch = Sketch()
    for shape, filters in [
        ((1, 3), (5, 3)),
        ((1, 21), (19, 21)),
        ((2, 5), (30, 5)),
        ((5, 6), (3, 6)),
        ((7, 9), (14, 9)),
    ]:
        add_product(sketch, rng, ops.FullyConnected, source(rng, shape), filters, "signed")
    for channels in (3, 9):
        x = source(rng, (1, 3, 4, channels))
        add_product(sketch, rng, ops.Conv2D, x, (channels, 2, 3, 1), "signed", padding="same")
    x = source(rng, (1, 3, 2, 5))
    add_product(sketch, rng, ops.Conv2D, x, (15, 3, 1, 1), "signed", padding="same")
    graph = as_float(sketch.graph(), rng)
    return [shrink_weights(graph, storage) for storage in ("int8", "float16", "bfloat16")]


def _float_multipliers(rng):
    """At both sides of the least channels and of the greatest multiplier."""
    sketch = Sketch()
    for channels, multiplier in [(3, 2), (4, 6), (4, 7), (9, 2)]:
        x, filters = source(rng, (1, 3, 4, channels)), (channels * multiplier, 3, 3, 1)
        add_product(sketch, rng, ops.Conv2D, x, filters, "signed", padding="same")
    return as_float(sketch.graph(), rng)


def graphs(rng):
    pools, integers = Sketch(), Sketch()
    _pools(pools, rng)
    for add in (
        _time_filters,
        _int16_depthwise,
        _planes,
        _multipliers,
        _int16_products,
        _int16_pools,
        _long_lines,
    ):
        add(integers, rng)
    floats = as_float(pools.graph(), rng), *_small_weights(rng), _float_multipliers(rng)
    return [pools.graph(), integers.graph(), *floats]
