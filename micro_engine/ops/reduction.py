"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Shape, Tensor, TensorType
from micro_engine.ops.activation import FLOAT_MAX
from micro_engine.ops.fixed_point import INT32_MAX, Multiplier, rescale_wide, rounding_shift
from micro_engine.ops.operands import (
    COMPUTED,
    axis_of,
    expect_choice,
    expect_dtype,
    expect_inputs,
    moved,
    requantized,
)
from micro_engine.ops.scaling import Rescaling, centered
from micro_engine.ops.traits import OutputScale, Places, Primitive, Traits

# Each reduces the last axis. Of bools, "max" is any and "min" is all.
FUNCTIONS: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "mean": np.mean,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "argmax": np.argmax,  # as int32; of equal elements, the first
    "argmin": np.argmin,
}
ARITHMETIC = ("sum", "mean", "prod")


@dataclass(frozen=True)
class Reduce(Primitive):
    function: str  # one of `FUNCTIONS`
    axes: tuple[int, ...]
    keep_dims: bool = False
    # A search for the least or the greatest float starts from the first element, and no NaN after
    # that wins. With this, "max" and "min" start from -FLT_MAX and FLT_MAX, as in TFLite Micro.
    skips_nan: bool = False

    def reduced(self, source: TensorType) -> list[int]:
        return sorted({axis_of(axis, source.rank) for axis in self.axes})

    def count(self, source: TensorType) -> int:
        """How many elements make one result."""
        return math.prod(source.shape[axis] for axis in self.reduced(source))

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_choice("function", self.function, FUNCTIONS)
        expect_dtype(inputs[0], *COMPUTED)
        source, reduced = inputs[0].type, self.reduced(inputs[0].type)
        require(self.function in ("max", "min") or not self.skips_nan, "it cannot skip a NaN")
        require(self.count(source) or self.function in ("sum", "prod"), "it reduces no elements")
        shape = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(source.shape)
            if self.keep_dims or axis not in reduced
        )
        if self.function.startswith("arg"):
            return (TensorType("int32", shape),)
        if self.function not in ARITHMETIC:
            return (moved(inputs[0], shape, quantization),)
        if not source.quantization:
            expect_dtype(inputs[0], "float32", "int32", "int64")
            return (TensorType(source.dtype, shape),)
        expect_dtype(inputs[0], "int8", "int16")
        _expect_int32_sum(source, self.count(source))
        output = requantized(inputs[0], shape, quantization)
        shift = self.rescaling(source, output).shift
        require(self.function != "prod" or shift < 8, "its scales are too far apart")
        return (output,)

    def rescaling(self, source: TensorType, output: TensorType) -> Rescaling:
        """The requantisation of a sum or a mean. A product applies it after each factor."""
        count = self.count(source)
        if self.function == "prod":
            return Rescaling.of(Multiplier.of(source.scale / output.scale ** (1 / count)), output)
        mantissa, shift = Multiplier.of(source.scale / output.scale)
        if self.function == "mean":
            bits = min(count.bit_length() - 1, 31 + shift)
            mantissa, shift = (mantissa << bits) // count, shift - bits
        return Rescaling.of(Multiplier(mantissa, shift), output)

    def work(self, node: Node) -> int:
        source = node.inputs[0].type
        return 1000 * self.count(source) if source.quantization and self.function == "prod" else 0

    def traits(self, node: Node) -> Traits:
        source = node.inputs[0].type
        reduced = tuple(self.reduced(source))
        # An index counts elements in their order, and a quantised product rounds after each factor.
        rounds = self.function == "prod" and source.quantization
        any_order = not (self.function.startswith("arg") or rounds)
        common = Traits(
            channelwise=source.rank > 0 and source.rank - 1 not in reduced,
            axes=reduced if any_order or len(reduced) == 1 else None,
            any_order=any_order,
            function=self.function,
        )
        if self.function in ("min", "max"):
            return replace(common, monotone=True, min_max=True, output_scale=OutputScale.KEPT)
        is_arithmetic = self.function in ARITHMETIC
        return replace(common, output_scale=OutputScale.FREE if is_arithmetic else OutputScale.NONE)

    def with_layout(self, node: Node, places: Places, shape: Shape) -> "Reduce":
        stored = {place for axis in self.axes for place in places[axis]}
        return replace(self, axes=tuple(sorted(stored)))

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output = node.inputs[0].type, node.output.type
        reduced = self.reduced(source)
        rows = np.moveaxis(values[0], reduced, range(-len(reduced), 0))
        rows = rows.reshape(output.size, self.count(source))
        if self.function not in ARITHMETIC and source.dtype == "float32":
            result = self._extremes(rows)
        elif self.function not in ARITHMETIC:
            result = FUNCTIONS[self.function](rows, axis=1)
        elif source.quantization:
            result = self._quantized(centered(rows, source), self.rescaling(source, output))
        elif source.dtype == "float32":
            result = FUNCTIONS[self.function](rows.astype(np.float64), axis=1)
        elif self.function == "mean":
            sums = rows.sum(1, dtype=source.dtype)
            result = (sums - np.fmod(sums, rows.shape[1])) // rows.shape[1]
        else:
            result = FUNCTIONS[self.function](rows, axis=1)
        return (result.astype(output.dtype).reshape(output.shape),)

    def _extremes(self, rows: Array) -> Array:
        sign = 1 if self.function.endswith("max") else -1
        keys = sign * rows
        if self.skips_nan:
            return np.asarray(sign * np.fmax.reduce(keys, 1, initial=-FLOAT_MAX))
        places = (keys == np.fmax.reduce(keys, 1, keepdims=True)).argmax(1)
        places[np.isnan(rows[:, 0])] = 0
        found = rows[np.arange(len(rows)), places]
        return np.asarray(places if self.function.startswith("arg") else found)

    def _quantized(self, rows: Array, rescaling: Rescaling) -> Array:
        if self.function != "prod":
            return rescaling(rows.sum(1))
        product = rows[:, 0]
        for factor in [*rows.T[1:], 1]:
            product = rescale_wide(product * factor, rescaling.mantissa, rescaling.shift)
        return rescaling.store(product)


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    axis: int = 0
    exclusive: bool = False  # an element's own value is left out of its sum
    reverse: bool = False

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        source = inputs[0].type
        axis = axis_of(self.axis, source.rank)
        if not source.quantization:
            expect_dtype(inputs[0], "float32", "int32", "int64")
            return (source,)
        expect_dtype(inputs[0], "int8")
        _expect_int32_sum(source, source.shape[axis])
        output = requantized(inputs[0], source.shape, quantization)
        require(self.rescaling(source, output).shift <= -8, "its scales are too far apart")
        return (output,)

    def rescaling(self, source: TensorType, output: TensorType) -> Rescaling:
        """The requantisation of a running sum that has been shifted left by 19 bits."""
        return Rescaling.of(Multiplier.of(source.scale / 2**19 / output.scale), output)

    def traits(self, node: Node) -> Traits:
        return Traits(output_scale=OutputScale.FREE)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output = node.inputs[0].type, node.output.type
        terms = centered(values[0], source) if source.quantization else values[0]
        terms = np.moveaxis(terms, self.axis, 0)[:: -1 if self.reverse else 1]
        if self.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        sums = np.moveaxis(terms.cumsum(0)[:: -1 if self.reverse else 1], 0, self.axis)
        if source.quantization:
            scale = self.rescaling(source, output)
            steps = rounding_shift((sums * scale.mantissa + (1 << 11)) >> 12, -scale.shift)
            sums = np.clip(steps + scale.zero_point, scale.low, scale.high)
        return (sums.astype(output.dtype),)


def _expect_int32_sum(source: TensorType, count: int) -> None:
    least, greatest = (count * (limit - source.zero_point) for limit in source.limits)
    require(
        -INT32_MAX - 1 <= least < greatest <= INT32_MAX,
        f"a sum of {count} elements does not fit 32 bits",
    )
