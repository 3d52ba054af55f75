"""Softmax and the other normalisations over the last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops import transcendental as fixed
from micro_engine.ops.fixed_point import (
    INT32_MAX,
    Multiplier,
    leading_zeros,
    multiply_q31,
    rescale,
    rounding_shift,
    single,
)
from micro_engine.ops.operands import expect_dtype, expect_inputs, prescribed
from micro_engine.ops.scaling import centered
from micro_engine.ops.traits import OutputScale, Primitive, Traits

SUM_INTEGER_BITS = 12  # of the fixed-point sum of exponentials
MAX_INTEGER_DEPTH = 1 << 15  # keeps a row's sum in an int32

# The output's quantisation, by the types of input and output.
_PROBABILITIES = {
    ("int8", "int8"): Quantization.per_tensor(2**-8, -128),
    ("int8", "int16"): Quantization.per_tensor(2**-16, -32768),
    ("int16", "int16"): Quantization.per_tensor(2**-15),
}


@dataclass(frozen=True)
class Softmax(Primitive):
    beta: float = 1.0
    dtype: str | None = None  # of the output, where an int8 input is to give int16

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        source = _rows(inputs, "int8", "int16", "float32")
        types = source.dtype, self.dtype or source.dtype
        require(
            0 < single(self.beta) < math.inf, f"beta is {self.beta}, and must be a positive float32"
        )
        if types == ("float32", "float32"):
            return (source,)
        require(types in _PROBABILITIES, f"it cannot take {types[0]} to {types[1]}")
        require(self.beta * source.scale > 2**-26, "beta times the input's scale is below 2^-26")
        if source.dtype == "int16":
            _expect_short(source)
        return (prescribed(types[1], source.shape, _PROBABILITIES[types], quantization),)

    def exponentials(self, source: TensorType) -> Array:
        """In Q31, the exponential of an int8 element that is 0 to 255 steps below the greatest."""
        return _distances(single(self.beta) * source.scale)[1]

    def step_scale(self, source: TensorType) -> tuple[int, int, int]:
        """The `fixed_point_scale` from which those exponentials are made."""
        return fixed.fixed_point_scale(single(self.beta) * source.scale, 5)

    def multiplier(self, source: TensorType) -> Multiplier:
        """Rescales an int16 difference for the table of exp, where 2^16 steps span [-10, 0]."""
        return Multiplier.of(min(source.scale * single(self.beta) / (10 / 65535), 65536))

    def reach(self, source: TensorType) -> int:
        """A cap on int16 differences: past the end of the table of exp, yet safe from overflow."""
        return 1 << (30 - max(self.multiplier(source).shift, 0))

    def traits(self, node: Node) -> Traits:
        return Traits(output_scale=OutputScale.FIXED)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output, below = node.inputs[0].type, node.output.type, _below_greatest(values[0])
        if source.dtype == "float32":
            powers = np.exp(-self.beta * below)
            shares = powers / powers.sum(-1, keepdims=True)
        elif source.dtype == "int16":
            steps = np.minimum(below, self.reach(source)).astype(np.int64)
            shares = _shares_int16(rescale(-steps, *self.multiplier(source)))
        else:
            powers = self.exponentials(source)[below.astype(np.intp)]
            inverse, exponent = fixed.reciprocal(_total(powers))
            shift = exponent + SUM_INTEGER_BITS - 8 * output.element_bytes
            low, high = output.limits
            shares = np.minimum(rounding_shift(multiply_q31(inverse, powers), shift) + low, high)
        return (shares.astype(output.dtype),)


@dataclass(frozen=True)
class LogSoftmax(Primitive):
    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        source = _rows(inputs, "int8", "float32")
        if source.dtype == "float32":
            return (source,)
        require(source.scale > 2**-26, "its input's scale is below 2^-26")
        own = Quantization.per_tensor(1 / 16, 127)
        return (prescribed("int8", source.shape, own, quantization),)

    def tables(self, source: TensorType) -> tuple[Array, Array]:
        """For 0 to 255 steps below the greatest: the difference in Q5.26, and its exponential."""
        differences, powers = _distances(source.scale)
        floor = -17 << 26  # below the output's range, and far from overflow
        return np.where(powers > 0, np.maximum(differences, floor), floor), powers

    def traits(self, node: Node) -> Traits:
        return Traits(output_scale=OutputScale.FIXED)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        below = _below_greatest(values[0])
        if node.output.dtype == "float32":
            return ((-below - np.log(np.exp(-below).sum(-1, keepdims=True))).astype(np.float32),)
        differences, powers = (t[below.astype(np.intp)] for t in self.tables(node.inputs[0].type))
        steps = rounding_shift(differences - fixed.logarithm(_total(powers)), 22)
        return (np.clip(steps + 127, -128, 127).astype(np.int8),)


@dataclass(frozen=True)
class L2Normalize(Primitive):
    """Divides each row by its length, or by 1e-6 if it is shorter."""

    # An int8 element is multiplied by 128 before it is divided, as in LiteRT's uint8 kernel.
    scales_first: bool = False

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        source = _rows(inputs, "int8", "float32")
        if source.dtype == "float32":
            return (source,)
        _expect_short(source)
        return (prescribed("int8", source.shape, Quantization.per_tensor(1 / 128), quantization),)

    def traits(self, node: Node) -> Traits:
        return Traits(output_scale=OutputScale.FIXED)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        if node.output.dtype == "float32":
            length = np.linalg.norm(values[0].astype(np.float64), axis=-1, keepdims=True)
            return ((values[0] / np.maximum(length, 1e-6)).astype(np.float32),)
        steps = centered(values[0], node.inputs[0].type)
        mantissa, shift = fixed.inverse_root(np.square(steps).sum(-1, keepdims=True))
        steps, shift = (steps * 128, shift) if self.scales_first else (steps, shift + 7)
        return (np.clip(rescale(steps, mantissa, shift), -128, 127).astype(np.int8),)


@cache
def int16_tables() -> tuple[Array, Array]:
    """In Q15: exp(x) on [-10, 0], and 1 / (1 + x) on [0, 1]."""
    return (
        fixed.sample(lambda x: np.exp(x, dtype=np.float64), 10 / 65535, 32767, 2 / 65535),
        fixed.sample(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535),
    )


def _rows(inputs: Sequence[Tensor], *dtypes: str) -> TensorType:
    expect_inputs(inputs, 1)
    expect_dtype(inputs[0], *dtypes)
    require(inputs[0].type.rank > 0, "its input is a scalar")
    return inputs[0].type


def _expect_short(source: TensorType) -> None:
    require(
        source.shape[-1] <= MAX_INTEGER_DEPTH,
        f"its rows are above the limit of {MAX_INTEGER_DEPTH} elements for {source.dtype}",
    )


def _below_greatest(logits: Array) -> Array:
    return np.asarray(logits.max(-1, keepdims=True).astype(np.float64) - logits)


def _distances(scale: float) -> tuple[Array, Array]:
    """0 to -255 steps in Q5.26, and their exponentials, which are 0 where that is out of range."""
    below = np.arange(256, dtype=np.int64)
    differences, radius = fixed.to_fixed_point(-below, scale, 5)
    return differences, np.where(below <= radius, fixed.exp_of_negative(differences), 0)


def _total(powers: Array) -> Array:
    """Each row's sum of exponentials, in Q12.19 and saturated.

    TFLite Micro aborts on a sum of 512 or more. Here every probability then rounds to 0.
    """
    total = rounding_shift(powers, SUM_INTEGER_BITS).sum(-1, keepdims=True)
    return np.asarray(np.minimum(total, INT32_MAX))


def _shares_int16(differences: Array) -> Array:
    exponentials, inverses = int16_tables()
    powers = fixed.interpolate(exponentials, np.maximum(differences + 32767, -32768))
    total = powers.sum(-1, keepdims=True)
    zeros = leading_zeros(total)
    normal = ((total << (zeros - 1)) + (1 << 13)) >> 14
    inverse = fixed.interpolate(inverses, np.minimum(normal - (3 << 15), 32767))
    return np.asarray(np.minimum((powers * inverse + (1 << (30 - zeros))) >> (31 - zeros), 32767))
