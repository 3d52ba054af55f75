"""Functions of one element. A quantised int8 one runs as a table of what `evaluate` gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops import transcendental as fixed
from micro_engine.ops.fixed_point import (
    Multiplier,
    rescale,
    round_half_away,
    rounding_shift,
    short_mantissa,
    single,
)
from micro_engine.ops.operands import (
    INTEGERS,
    expect_choice,
    expect_dtype,
    expect_inputs,
    prescribed,
    requantized,
)
from micro_engine.ops.scaling import Rescaling, centered
from micro_engine.ops.traits import POINTWISE, OutputScale, Primitive, Traits

_erf = np.vectorize(math.erf, otypes=[np.float64])
_erfc = np.vectorize(math.erfc, otypes=[np.float64])

# Each takes float64 values and `alpha`.
FUNCTIONS: dict[str, Callable[[Array, float], Array]] = {
    "abs": lambda x, _: np.abs(x),
    "acos": lambda x, _: np.arccos(x),
    "acosh": lambda x, _: np.arccosh(x),
    "asin": lambda x, _: np.arcsin(x),
    "asinh": lambda x, _: np.arcsinh(x),
    "atan": lambda x, _: np.arctan(x),
    "atanh": lambda x, _: np.arctanh(x),
    "ceil": lambda x, _: np.ceil(x),
    "cos": lambda x, _: np.cos(x),
    "cosh": lambda x, _: np.cosh(x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "erf": lambda x, _: _erf(x),
    "exp": lambda x, _: np.exp(x),
    "floor": lambda x, _: np.floor(x),
    "gelu": lambda x, _: x / 2 * _erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x, _: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hard_swish": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "log": lambda x, _: np.log(x),
    "logistic": lambda x, _: 1 / (1 + np.exp(-x)),
    "neg": lambda x, _: np.negative(x),
    "not": lambda x, _: np.logical_not(x),
    "round": lambda x, _: np.rint(x),  # halves go to the even neighbour
    "rsqrt": lambda x, _: 1 / np.sqrt(x),
    "sign": lambda x, _: np.sign(x),
    "sin": lambda x, _: np.sin(x),
    "sinh": lambda x, _: np.sinh(x),
    "sqrt": lambda x, _: np.sqrt(x),
    "square": lambda x, _: np.square(x),
    "tan": lambda x, _: np.tan(x),
    "tanh": lambda x, _: np.tanh(x),
}
ON_INTEGERS = ("abs", "neg", "sign", "square")  # these also take integers that are not quantised

# These jump, or turn vertical or end within a table's range, so int16 cannot interpolate them.
_NOT_SMOOTH = ("ceil", "floor", "round", "sign", "acos", "acosh", "asin", "atanh", "tan")

# The output quantisations for which TFLite Micro has fixed-point code. An int8 output with any
# other is computed through float, and an int16 one is refused.
_NATURAL = {
    ("logistic", "int8"): Quantization.per_tensor(2**-8, -128),
    ("tanh", "int8"): Quantization.per_tensor(2**-7),
    ("logistic", "int16"): Quantization.per_tensor(2**-15),
    ("tanh", "int16"): Quantization.per_tensor(2**-15),
}


@dataclass(frozen=True)
class Unary(Primitive):
    function: str  # one of `FUNCTIONS`
    alpha: float = 1.0  # what elu and leaky_relu multiply their negative side by

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_choice("function", self.function, FUNCTIONS)
        require(math.isfinite(single(self.alpha)), f"alpha is {self.alpha}")
        source = inputs[0].type
        if self.function == "not" or not source.quantization:
            numbers = ("float32", *INTEGERS) if self.function in ON_INTEGERS else ("float32",)
            expect_dtype(inputs[0], *(("bool",) if self.function == "not" else numbers))
            return (source,)
        expect_dtype(inputs[0], "int8", "int16")
        natural = _NATURAL.get((self.function, source.dtype))
        output = requantized(inputs[0], source.shape, quantization or natural)
        if source.dtype == "int16":
            require(self.function not in _NOT_SMOOTH, f"{self.function} of int16 is not supported")
            require(not (source.zero_point or output.zero_point), "int16 needs zero points of 0")
            if natural:
                prescribed("int16", source.shape, natural, quantization)
        self.rescalings(source, output)
        return (output,)

    def rescalings(self, source: TensorType, output: TensorType) -> dict[str, Rescaling]:
        """The requantisations of abs, leaky_relu and rsqrt, by name. Other functions have none."""
        ratios = {}
        if self.function in ("abs", "leaky_relu"):
            ratios["result"] = source.scale / output.scale
        if self.function == "leaky_relu":
            ratios["negative"] = source.scale * abs(single(self.alpha)) / output.scale
        if self.function == "rsqrt":  # of a root that has 20 fraction bits
            ratios["result"] = 2**-20 / (math.sqrt(source.scale) * output.scale)
        return {key: Rescaling.of(Multiplier.of(ratio), output) for key, ratio in ratios.items()}

    def samples(self, source: TensorType, output: TensorType) -> Array:
        """The interpolation table of an int16 function that has no fixed-point code of its own."""
        with np.errstate(all="ignore"):
            return fixed.sample(self._real, source.scale, source.zero_point, output.scale)

    def traits(self, node: Node) -> Traits:
        is_fixed = node.output.dtype == "int16" and (self.function, "int16") in _NATURAL
        scale = OutputScale.FIXED if is_fixed else OutputScale.FREE
        return replace(POINTWISE, output_scale=scale, function=self.function)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output, (x,) = node.inputs[0].type, node.output.type, values
        if source.quantization:
            result = np.clip(self._quantized(centered(x, source), source, output), *output.limits)
        elif source.dtype == "float32":
            result = self._real(x)
        else:
            result = FUNCTIONS[self.function](x, self.alpha)
        return (np.asarray(result).astype(output.dtype),)

    def _real(self, x: Array) -> Array:
        result = FUNCTIONS[self.function](x.astype(np.float64), single(self.alpha))
        return np.asarray(result).astype(np.float32)

    def _quantized(self, x: Array, source: TensorType, output: TensorType) -> Array:
        scaling = self.rescalings(source, output)
        natural = output.quantization == _NATURAL.get((self.function, source.dtype))
        match self.function, source.dtype:
            case "abs", _:
                return scaling["result"](np.abs(x))
            case "leaky_relu", _:
                negative = scaling["negative"]
                steps = rescale(x, negative.mantissa, negative.shift) * int(np.sign(self.alpha))
                return np.where(x < 0, negative.store(steps), scaling["result"](x))
            case "rsqrt", _:  # TFLite Micro fails on a negative input, which counts as 0 here
                mantissa, shift = fixed.inverse_root(x)
                root = rescale(1, mantissa, shift + 20)
                return np.where(x > 0, scaling["result"](root), output.limits[1])
            case "sqrt", _:  # LiteRT rounds it down; a negative input counts as 0 here
                root = np.sqrt(np.float32(source.scale) * np.maximum(x, 0).astype(np.float32))
                return np.asarray(np.trunc(root / np.float32(output.scale)) + output.zero_point)
            case "logistic", "int16":
                return fixed.logistic_int16(x, source.scale)
            case "tanh", "int16":
                return fixed.tanh_int16(x, source.scale)
            case _, "int16":
                return fixed.interpolate(self.samples(source, output), x)
            case "logistic" | "tanh", _ if natural and source.scale >= 2**-27:
                return _squash_int8(self.function, x, source.scale)
            case "hard_swish", _ if 2**-15 < source.scale / 128 / output.scale < 1 - 2**-24:
                return _hard_swish_int8(x, source.scale, output.scale) + output.zero_point
        real = self._real(np.float32(source.scale) * x.astype(np.float32))
        steps = np.nan_to_num(real * (1 / np.float32(output.scale)), nan=-np.inf)
        return round_half_away(steps) + output.zero_point


def _squash_int8(function: str, x: Array, scale: float) -> Array:
    argument, radius = fixed.to_fixed_point(x, scale, 4)
    if function == "tanh":
        steps = rounding_shift(fixed.tanh(argument), 24)
    else:
        steps = rounding_shift(fixed.logistic(argument), 23) - 128
    return np.select([x <= -radius, x >= radius], [-128, 127], steps)


def _hard_swish_int8(x: Array, scale: float, output_scale: float) -> Array:
    """x times a gate that rises from 0 at -3 to 1 at 3, all in 16 bits."""

    def times(value: Array, multiplier: Multiplier) -> Array:
        return np.asarray((value * short_mantissa(multiplier.mantissa) + (1 << 14)) >> 15)

    def raised(value: Array, shift: int) -> Array:
        return np.asarray(np.clip(value << shift, -32768, 32767))

    to_output = Multiplier.of(scale / 128 / output_scale)
    to_gate = Multiplier.of(scale / 128 / (3 / 32768))
    if to_gate.shift > 0:
        gate = raised(times(raised(x << 7, to_gate.shift - 1), to_gate), 1)
    else:
        gate = rounding_shift(times(x << 7, to_gate), -to_gate.shift)
    product = ((gate + (1 << 15)) >> 1) * times(x << 7, to_output)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -to_output.shift)
