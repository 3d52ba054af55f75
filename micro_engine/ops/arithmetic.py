"""Elementwise operators on several tensors, with broadcasting.

Integers without a quantisation are plain numbers, which wrap around.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.activation import Activation, bounds, real_bounds, stored_bounds
from micro_engine.ops.fixed_point import (
    Multiplier,
    leading_zeros,
    multiply_q31,
    rescale,
)
from micro_engine.ops.operands import (
    COMPUTED,
    INTEGERS,
    broadcast,
    expect_alike,
    expect_choice,
    expect_dtype,
    expect_inputs,
    moved,
    requantized,
)
from micro_engine.ops.scaling import Lifting, Rescaling, centered
from micro_engine.ops.traits import OutputScale, Primitive, Traits
from micro_engine.ops.transcendental import reciprocal


def _divide(x: Array, y: Array) -> Array:
    """x / y. An integer quotient is rounded towards zero, as in C."""
    return np.asarray(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


def _floor_divide(x: Array, y: Array) -> Array:
    """A float quotient is not rounded first, so 1 // 0.1f is 9."""
    return np.asarray(np.floor(np.divide(x, y, dtype=float)) if x.dtype.kind == "f" else x // y)


def _power(x: Array, y: Array) -> Array:
    require(x.dtype.kind == "f" or (y >= 0).all(), "an integer is raised to a negative power")
    return np.asarray(x**y)


Function = Callable[[Array, Array], Array]

ARITHMETIC: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": _floor_divide,
    "floor_mod": np.mod,
    "pow": _power,
    "atan2": np.arctan2,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "squared_difference": lambda x, y: np.square(x - y),
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
}
COMPARISONS: dict[str, Function] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
}
LOGIC: dict[str, Function] = {"and": np.logical_and, "or": np.logical_or}
FUNCTIONS = ARITHMETIC | COMPARISONS | LOGIC

DIVISIONS = ("div", "floor_div", "floor_mod")
EXTREMES = ("minimum", "maximum")  # they work on stored values, quantised or not
_RESCALED = ("add", "sub", "mul", "div", "squared_difference", "prelu")


@dataclass(frozen=True)
class CommonScale:
    """How quantised operands are brought to one fine scale, and their sum to the output's."""

    headroom: int  # bits by which each operand is shifted left first
    operands: tuple[Multiplier, ...]
    result: Multiplier

    @classmethod
    def of(
        cls, inputs: Sequence[Tensor], output: TensorType, function: str = "add"
    ) -> "CommonScale":
        wide, common = output.dtype == "int16", 2 * max(tensor.type.scale for tensor in inputs)
        headroom, power = (15 if wide else 20), 1
        if function == "squared_difference":
            headroom, power = (0 if wide else 7), 2
        operands = tuple(Multiplier.of(tensor.type.scale / common) for tensor in inputs)
        result = Multiplier.of((common / (1 << headroom)) ** power / output.scale)
        return cls(headroom, operands, result)


class Elementwise(Primitive):
    """The shape rule, traits and reference of `Add` and `Binary`."""

    function: str
    activation: Activation
    finite: bool
    skips_nan: bool

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        expect_choice("function", self.function, FUNCTIONS)
        first, second = inputs
        shape, function = broadcast(first.shape, second.shape), self.function
        real_bounds(self.activation)
        require(
            self.activation == "none" or (function in ARITHMETIC and first.dtype != "int64"),
            f"{function} of {first.dtype} takes no activation",
        )
        require(function in EXTREMES or not self.skips_nan, f"{function} cannot skip a NaN")
        numbers = COMPUTED if function in COMPARISONS else ("float32", *INTEGERS)
        if function == "atan2":
            expect_dtype(first, "float32")
        expect_dtype(first, *(("bool",) if function in LOGIC else numbers))
        if function != "prelu" or first.dtype != "int16" or second.dtype != "int8":
            expect_dtype(second, first.dtype)
        if function in EXTREMES:
            expect_alike(first, second)
            return (moved(first, shape, quantization),)
        if not (first.type.quantization or second.type.quantization):
            expect_dtype(second, first.dtype)
            return (TensorType(first.dtype if function in ARITHMETIC else "bool", shape),)
        expect_dtype(first, "int8", "int16")
        require(function in (*_RESCALED, *COMPARISONS), f"{function} cannot be quantised")
        compares = function in COMPARISONS
        output = TensorType("bool", shape) if compares else requantized(first, shape, quantization)
        self.scaling(inputs, output)
        return (output,)

    def is_rescaled(self, inputs: Sequence[Tensor]) -> bool:
        return bool(inputs[0].type.quantization) and self.function not in EXTREMES

    def scaling(
        self, inputs: Sequence[Tensor], output: TensorType
    ) -> dict[str, Lifting | Rescaling]:
        """The fixed-point parameters of a node that `is_rescaled`, by name.

        `x` and `y` bring the operands to a common scale, `result` requantises to the output, and
        `negative` does so for the negative side of a PReLU. Each function has only those it uses.
        """
        x, y = inputs[0].type, inputs[1].type
        if self.function in COMPARISONS:
            # TFLite Micro takes the scales as they are, and has no answer for larger ones.
            largest = max(x.scale, y.scale)
            headroom, common = (8, 1.0) if x.dtype == "int8" and largest < 1 else (15, 2 * largest)
            return {
                "x": Lifting.of(x, headroom, Multiplier.of(x.scale / common)),
                "y": Lifting.of(y, headroom, Multiplier.of(y.scale / common)),
            }
        limits = stored_bounds(self.activation, output)
        if self.function in ("add", "sub", "squared_difference"):
            scale = CommonScale.of(inputs, output, self.function)
            return {
                "x": Lifting.of(x, scale.headroom, scale.operands[0]),
                "y": Lifting.of(y, scale.headroom, scale.operands[1]),
                "result": Rescaling.of(scale.result, output, limits),
            }
        ratios = {"result": x.scale * y.scale / output.scale}
        if self.function == "prelu":
            ratios = {"result": x.scale / output.scale, "negative": ratios["result"]}
        elif self.function == "div":
            ratios = {"result": x.scale / (y.scale * output.scale)}
        return {key: Rescaling.of(Multiplier.of(r), output, limits) for key, r in ratios.items()}

    def traits(self, node: Node) -> Traits:
        common = Traits(
            elementwise=True,
            has_activation=self.function in ARITHMETIC and node.output.dtype != "int64",
            function=self.function,
        )
        if self.function in EXTREMES:
            return replace(common, monotone=True, min_max=True, output_scale=OutputScale.KEPT)
        is_arithmetic = self.function in ARITHMETIC
        return replace(common, output_scale=OutputScale.FREE if is_arithmetic else OutputScale.NONE)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        (x, y), output = values, node.output.type
        if self.function in DIVISIONS and output.dtype != "float32":
            require((y != node.inputs[1].type.zero_point).all(), "an integer is divided by zero")
        if self.is_rescaled(node.inputs):
            return (self._rescaled(node, x, y).astype(output.dtype),)
        if self.skips_nan:
            result = np.where(x > y if self.function == "maximum" else x < y, x, y)
        else:
            result = np.asarray(FUNCTIONS[self.function](x, y))
        if self.activation != "none" or output.dtype == "float32":
            result = np.clip(result, *bounds(self.activation, output, self.finite))
        return (result.astype(output.dtype),)

    def _rescaled(self, node: Node, x: Array, y: Array) -> Array:
        scaling = self.scaling(node.inputs, node.output.type)
        if "x" in scaling:
            exact = np.asarray(FUNCTIONS[self.function](scaling["x"](x), scaling["y"](y)))
            return scaling["result"](exact) if "result" in scaling else exact
        x, y = centered(x, node.inputs[0].type), centered(y, node.inputs[1].type)
        result = scaling["result"]
        assert isinstance(result, Rescaling)
        if self.function == "prelu":
            return np.where(x < 0, scaling["negative"](x * y), result(x))
        return result(x * y) if self.function == "mul" else _quotient(x, y, result)


def _quotient(x: Array, y: Array, result: Rescaling) -> Array:
    """Quantised x / y: x shifted left as far as 32 bits allow, times the reciprocal of y."""
    x, (inverse, exponent) = x * np.sign(y), reciprocal(np.abs(y))
    headroom = leading_zeros(np.where(x < 0, ~x, x)) - 1
    shift = result.shift - exponent - headroom
    steps = rescale(multiply_q31(x << headroom, inverse), result.mantissa, np.clip(shift, -31, 0))
    beyond = np.sign(x) << 20  # a left shift would take it past any output's range
    return result.store(np.select([shift > 0, shift < -31], [beyond, 0], steps))


@dataclass(frozen=True)
class Add(Elementwise):
    activation: Activation = "none"
    finite: bool = False
    function: ClassVar[str] = "add"  # type: ignore[misc]
    skips_nan: ClassVar[bool] = False  # type: ignore[misc]


@dataclass(frozen=True)
class Binary(Elementwise):
    """One of `FUNCTIONS`. A comparison gives bool."""

    function: str
    activation: Activation = "none"
    finite: bool = False
    # A minimum or a maximum gives its second operand where the first is NaN, as in TFLite Micro.
    skips_nan: bool = False


@dataclass(frozen=True)
class Select(Primitive):
    """Inputs: a condition, the values where it holds, and the values where it does not."""

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 3)
        expect_dtype(inputs[0], "bool")
        expect_dtype(inputs[1], *COMPUTED)
        expect_alike(*inputs[1:])
        return (moved(inputs[1], broadcast(*(tensor.shape for tensor in inputs)), quantization),)

    def traits(self, node: Node) -> Traits:
        return Traits(elementwise=True, moves_data=True, output_scale=OutputScale.KEPT)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        return (np.where(values[0], values[1], values[2]),)
