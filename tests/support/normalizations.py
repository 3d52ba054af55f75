"""Layer and RMS normalisations, as the chains of operators that converters write."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, evaluate_node
from tests.support.graphs import Sketch, random_values, variable
from tests.support.operators import node_of

MEAN = ops.Reduce("mean", (-1,), keep_dims=True)


class Chain:
    """Gives each int8 result a scale near that which its values on a sample call for."""

    def __init__(self, rng, dtype, shape, spread=0.5):
        """A scale is off by a factor of up to 2^spread."""
        self.rng, self.sketch, self.spread, self.is_float = rng, Sketch(), spread, dtype != "int8"
        scale = None if self.is_float else rng.uniform(0.02, 0.05)
        self.x = variable(shape, dtype, scale, int(rng.integers(-20, 20)))
        self._reals = {self.x: random_values(rng, "float32", shape) * np.float32(2)}

    def __call__(self, op, *inputs):
        floats = [variable(each.shape, "float32") for each in inputs]
        (real,) = evaluate_node(node_of(op, floats), [self._reals[each] for each in inputs])
        is_free = not (self.is_float or isinstance(op, ops.Reshape))
        scale, zero_point = self._quantization(real) if is_free else (None, 0)
        if is_free and isinstance(op, ops.Unary) and op.function != "rsqrt":
            result = self.sketch.add(op, self.sketch.add(ops.Dequantize(), *inputs))
            op, inputs = ops.Quantize(), [result]
        output = self.sketch.add(op, *inputs, scale=scale, zero_point=zero_point)
        self._reals[output] = real
        return output

    def binary(self, function, x, y, activation="none"):
        return self(ops.Binary(function, activation), x, y)

    def constant(self, middle, deviation=0.0, shape=()):
        real = np.asarray(self.rng.normal(middle, deviation, shape), np.float32)
        tensor = Tensor.constant("constant", real)
        if not self.is_float:
            scale, zero_point = self._quantization(real)
            stored = np.clip(np.rint(real / scale) + zero_point, -128, 127).astype(np.int8)
            tensor = Tensor.constant("constant", stored, Quantization.per_tensor(scale, zero_point))
        self._reals[tensor] = real
        return tensor

    def vector(self, middle):
        return self.constant(middle, 0.3, (1, self.x.shape[-1]))

    def inverse_root(self, variance):
        return self(ops.Unary("rsqrt"), self(ops.Add(), variance, self.constant(0.1)))

    def _quantization(self, real):
        low, high = min(float(real.min()), 0), max(float(real.max()), 1e-3)
        scale = (high - low) / 255 * 2 ** self.rng.uniform(-self.spread, self.spread)
        return scale, round(-128 - 255 * low / (high - low))


def shifted_moments(c):
    """Keras 3, which corrects the variance by the mean of the centred values."""
    mean = c(MEAN, c.x)
    centered = c.binary("sub", c.x, mean)
    error = c(ops.Unary("square"), c(MEAN, centered))
    variance = c.binary("sub", c(MEAN, c.binary("squared_difference", c.x, mean)), error, "relu")
    gain = c.binary("mul", c.inverse_root(variance), c.vector(1))
    return c(ops.Add(), c.binary("mul", centered, gain), c.vector(0))


def as_batch_norm(c):
    """Keras 2."""
    mean = c(MEAN, c.x)
    variance = c(MEAN, c.binary("squared_difference", c.x, mean))
    gain = c.binary("mul", c.inverse_root(variance), c.vector(1))
    offset = c.binary("sub", c.vector(0), c.binary("mul", mean, gain))
    return c(ops.Add(), c.binary("mul", c.x, gain), offset)


def by_sums(c):
    """PyTorch, whose sums drop their axis."""

    def mean(x):
        total = c(ops.Reduce("sum", (-1,)), x)
        scaled = c.binary("mul", total, c.constant(1 / x.shape[-1]))
        return c(ops.Reshape((*x.shape[:-1], 1)), scaled)

    centered = c.binary("sub", c.x, mean(c.x))
    inverse = c.inverse_root(mean(c.binary("mul", centered, centered)))
    scaled = c.binary("mul", c.binary("mul", centered, inverse), c.vector(1))
    return c(ops.Add(), c.vector(0), scaled)


def root_mean_square(c):
    inverse = c.inverse_root(c(MEAN, c(ops.Unary("square"), c.x)))
    return c.binary("mul", c.binary("mul", c.x, inverse), c.vector(1))


def unusual(c):
    """What the others lack: operands the other way round, clamps, and a division."""
    flipped = c.binary("sub", c(MEAN, c.x), c.x)
    doubled = c(ops.Add("none" if c.is_float else "relu6"), flipped, flipped)
    power = c(
        ops.Add(), c(MEAN, c.binary("squared_difference", c.vector(0), doubled)), c.constant(1)
    )
    scaled = c.binary("div" if c.is_float else "mul", flipped, c(ops.Unary("sqrt"), power))
    return c.binary("sub", c(ops.Unary("neg"), scaled), c.binary("sub", c.constant(2), doubled))


STYLES = shifted_moments, as_batch_norm, by_sums, root_mean_square, unusual


def normalized(rng, style, dtype, shape, spread=0.5):
    chain = Chain(rng, dtype, shape, spread)
    return chain.sketch.graph(style(chain))
