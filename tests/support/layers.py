"""Random int8 layers, with odd shapes and with values at the edges of what kernels accept."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.graphs import Sketch, variable

# How a layer's numbers are drawn. Each reaches other kernels and fallbacks.
TEMPERS = ("rectified", "signed", "narrow", "heavy", "lowest_weight", "dead", "wild")


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def source(rng, shape):
    return variable(shape, scale=0.02, zero_point=pick(rng, -128, 127, rng.integers(-128, 128)))


def add_product(sketch, rng, kind, x, shape, temper, **attributes):
    """A Conv2D or a FullyConnected on `x`, with filters of `shape`."""
    filters, products = shape[0], int(np.prod(shape[1:]))
    weights = rng.integers(-127, 128, shape)
    spread = 5400 * np.sqrt(products)  # of the sums, for random inputs
    multipliers = 70 / spread * rng.uniform(0.5, 1.5, filters)
    bias = rng.normal(0, spread / 2, filters)
    if temper == "heavy":
        weights = rng.choice([-127, 127], (filters,) + (1,) * (len(shape) - 1)) * np.ones(shape)
        multipliers = np.full(filters, 127 / (128 * 127 * products))
    if temper in ("lowest_weight", "wild"):
        weights[rng.random(shape) < 0.3] = -128
    if temper == "dead":
        dead = rng.random(filters) < 0.5
        weights[dead & (rng.random(filters) < 0.5)] = 0
        multipliers[dead] = 2.0 ** rng.uniform(-34, -22, dead.sum())
        bias[dead] = rng.uniform(-(2**30), 2**30, dead.sum())
    elif temper == "wild":
        multipliers = 2.0 ** rng.choice([-40, -31.5, -20, -8, -1.5, -1, -0.5, 0, 0.5, 7], filters)
        bias = rng.choice([0, 2**31 - 1, -(2**31), 2**23, 100], filters)
        weights[rng.random(filters) < 0.4] //= 100
    if temper not in ("dead", "wild", "heavy"):  # as training would, centre the sums
        bias += x.type.zero_point * weights.reshape(filters, -1).sum(1)

    activation, zero_point = {
        "signed": ("none", rng.integers(-100, 100)),
        "narrow": (pick(rng, "relu", "relu6", "relu_n1_to_1"), rng.integers(-100, 100)),
        "wild": ("none", pick(rng, -128, 127, 0)),
    }.get(temper, ("relu", -128))
    scales = Quantization(tuple(multipliers * 0.05 / x.type.scale), (0,) * filters, 0)
    return sketch.add(
        kind(activation=activation, **attributes),
        x,
        Tensor.constant("weights", weights.astype(np.int8), scales),
        Tensor.constant("bias", bias.astype(np.int32)),
        scale=0.05,
        zero_point=zero_point,
    )


def add_int16_product(sketch, rng, op, shape, filters, types=("int8", "int64"), zero_point=0):
    """A layer on an int16 input of `shape`. `types` are those of its weights and its bias."""
    limit = np.iinfo(types[0]).max
    spread = 10_000 * limit * np.sqrt(np.prod(filters[1:]))  # of the sums, for random inputs
    to_int8 = op.dtype == "int8"
    multipliers = (
        (70 if to_int8 else 15_000) / min(spread, 2**30) * rng.uniform(0.5, 1.5, filters[0])
    )
    multipliers[1] = 2.0**-40  # which rounds to a multiplier of 0
    weights = rng.integers(-limit - 1, limit + 1, filters).astype(types[0])
    scales = Quantization(tuple(multipliers), (0,) * filters[0], 0)
    return sketch.add(
        op,
        variable(shape, "int16", 0.001, zero_point),
        Tensor.constant("weights", weights, scales),
        Tensor.constant("bias", rng.integers(-999_999, 999_999, filters[0]).astype(types[1])),
        scale=0.001,
        zero_point=rng.integers(-100, 100) if to_int8 else 0,
    )


def one_layer(weights, image, *, multiplier=None, bias=0, activation="relu", **attributes):
    """A Conv2D and its input. `weights` are OHWI, or OI for a 1x1; by default none saturates."""
    weights = weights if weights.ndim == 4 else weights[:, None, None]
    multiplier = multiplier or 0.9 / np.abs(weights).sum((1, 2, 3)).max()
    sketch, x = Sketch(), variable((*image, weights.shape[3]), scale=1.0)
    sketch.add(
        ops.Conv2D(activation=activation, **attributes),
        x,
        Tensor.constant("weights", weights.astype(np.int8), Quantization.per_tensor(multiplier)),
        Tensor.constant("bias", np.full(len(weights), bias, np.int32)),
        scale=1.0,
        zero_point=-128 if activation == "relu" else 0,
    )
    return sketch.graph(), x


def _geometry(rng, size):
    """An input's height and width, and a window's attributes."""
    strides = pick(rng, (1, 1), (1, 1), (2, 2), (2, 1), (1, 3))
    dilations = pick(rng, (1, 1), (1, 1), (1, 1), (2, 2), (3, 1))
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, dilations, strict=True)]
    explicit = tuple(tuple(rng.integers(0, span + 1, 2).tolist()) for span in spans)
    padding = pick(rng, "same", "same", "valid", explicit)
    extra = rng.integers(0, 6), pick(rng, 0, 1, 2, 3, 4, 9, 18, 37)
    least = (1, 1) if padding == "same" else spans
    shape = tuple(int(a + b) for a, b in zip(least, extra, strict=True))
    return shape, {"strides": strides, "dilations": dilations, "padding": padding}


def convolution(sketch, rng, temper):
    size = pick(rng, (1, 1), (3, 3), (3, 3), (5, 5), (1, 7), (4, 1), (10, 4), (2, 2))
    depth = pick(rng, 1, 2, 3, 4, 7, 8, 16, 19, 33) if size != (1, 1) else pick(rng, 3, 8, 50)
    groups = pick(rng, 1, 1, 1, 1, 2, 3)
    filters = groups * pick(rng, 1, 2, 3, 4, 5, 8, 10, 17)
    shape, attributes = _geometry(rng, size)
    x = source(rng, (pick(rng, 1, 1, 2), *shape, groups * depth))
    return add_product(sketch, rng, ops.Conv2D, x, (filters, *size, depth), temper, **attributes)


def pointwise(sketch, rng, temper):
    depth = pick(rng, 1, 2, 5, 8, 16, 31, 47, 48, 49, 50, 64, 100, 130, 600)
    x = source(rng, (1, pick(rng, 1, 2, 3, 5), pick(rng, 1, 2, 3, 8), depth))
    filters = pick(rng, 1, 2, 3, 4, 6, 7, 8, 9, 16, 21)
    return add_product(sketch, rng, ops.Conv2D, x, (filters, 1, 1, depth), temper)


def depthwise(sketch, rng, temper):
    size = pick(rng, (3, 3), (3, 3), (3, 3), (5, 5), (1, 3), (9, 1), (7, 7), (6, 5))
    channels = pick(rng, 1, 3, 4, 5, 8, 16, 19, 40)
    shape, attributes = _geometry(rng, size)
    x = source(rng, (pick(rng, 1, 1, 2), *shape, channels))
    filters = channels * pick(rng, 1, 1, 1, 1, 2)
    return add_product(sketch, rng, ops.Conv2D, x, (filters, *size, 1), temper, **attributes)


def many_pixels(sketch, rng, temper):
    """Few weights, used often, which is where kernels may spend flash."""
    size = pick(rng, (1, 1), (1, 1), (3, 3), (5, 2), (1, 3), (10, 4))
    depth = pick(rng, 9, 16, 31, 37, 64, 73) if size == (1, 1) else pick(rng, 3, 4, 7)
    strides = (1, 1) if size == (1, 1) else pick(rng, (1, 1), (2, 2), (1, 3))
    x = source(rng, (pick(rng, 1, 2), pick(rng, 7, 12), pick(rng, 9, 16, 17, 23), depth))
    shape = (pick(rng, 8, 13, 16, 18), *size, depth)
    return add_product(sketch, rng, ops.Conv2D, x, shape, temper, strides=strides, padding="same")


def dense(sketch, rng, temper):
    depth = pick(rng, 1, 3, 4, 5, 7, 8, 32, 33, 36, 67, 130, 517, 2000)
    x = source(rng, (pick(rng, 1, 1, 1, 2, 5), depth))
    filters = pick(rng, 1, 2, 3, 4, 5, 7, 8, 9, 12, 18, 35)
    return add_product(sketch, rng, ops.FullyConnected, x, (filters, depth), temper)


def add(sketch, rng, temper):
    shape = (1, pick(rng, 1, 3), pick(rng, 1, 4), pick(rng, 1, 7, 8, 9, 33))
    scales = (
        2.0 ** rng.choice([-40, -22, -4, 0, 9], 3)
        if temper == "wild"
        else rng.uniform(0.02, 0.1, 3)
    )
    a, b = (variable(shape, scale=s, zero_point=rng.integers(-128, 128)) for s in scales[:2])
    op = ops.Add(pick(rng, "none", "relu", "relu6"))
    scale = max(scales[2], max(scales[:2]) * 2**-24)
    return sketch.add(op, a, b, scale=scale, zero_point=rng.integers(-128, 128))


def pool(sketch, rng, temper):
    if temper in ("signed", "dead"):
        x = source(rng, (1, pick(rng, 1, 7, 40), 9, pick(rng, 3, 8)))
        function = pick(rng, "mean", "mean", "sum", "max")
        return sketch.add(
            ops.Reduce(function, (1, 2)), x, scale={"mean": 0.01, "sum": 0.9}.get(function)
        )
    size = pick(rng, (2, 2), (3, 3), (1, 2), (5, 4), (16, 16), (17, 16), (1, 1))
    shape = tuple(taps + pick(rng, 0, 0, 1, 5) for taps in size) if rng.random() < 0.7 else size
    op = pick(rng, ops.MaxPool2D, ops.AveragePool2D)(
        size,
        pick(rng, None, (1, 1), (2, 2)),
        pick(rng, "valid", "valid", "same"),
        "relu6" if temper == "narrow" else "none",
    )
    return sketch.add(op, source(rng, (1, *shape, pick(rng, 1, 4, 6, 8, 13))))


KINDS = (convolution, pointwise, depthwise, dense, add, pool, many_pixels)
