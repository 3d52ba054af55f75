"""Clamping activations: those fused into another operator, and `Relu`, which stands alone.

An operator that takes an activation also has the field `finite`. It clamps a float result to the
largest finite floats as well, as many of TFLite Micro's kernels do. NaN passes every clamp.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_point import Multiplier, rescale, round_half_away, wrap
from micro_engine.ops.operands import expect_choice, expect_dtype, expect_inputs, requantized
from micro_engine.ops.traits import POINTWISE, OutputScale, Primitive, Traits, traits_of

Activation = Literal["none", "relu", "relu6", "relu_n1_to_1", "relu_0_to_1"]
Bounds = tuple[float, float]

FLOAT_MAX = float(np.finfo(np.float32).max)

_BOUNDS: dict[str, Bounds] = {
    "none": (-math.inf, math.inf),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "relu_n1_to_1": (-1.0, 1.0),
    "relu_0_to_1": (0.0, 1.0),
}


def activation_of(node: Node) -> Activation:
    """The clamp with which the node ends, which is "none" if its operator has no such field."""
    op: Any = node.op
    activation: Activation = op.activation if traits_of(node).has_activation else "none"
    return activation


def is_finite(node: Node) -> bool:
    """Whether the node clamps a float result to the finite floats."""
    op: Any = node.op
    return traits_of(node).has_activation and node.output.dtype == "float32" and op.finite


def real_bounds(activation: Activation, finite: bool = False) -> Bounds:
    expect_choice("activation", activation, _BOUNDS)
    low, high = _BOUNDS[activation]
    return (max(low, -FLOAT_MAX), min(high, FLOAT_MAX)) if finite else (low, high)


def stored_bounds(activation: Activation, output: TensorType) -> tuple[int, int]:
    """The least and the greatest value that an integer output can take."""
    scale = np.float32(output.scale if output.quantization else 1)
    with np.errstate(all="ignore"):
        steps = round_half_away(np.array(real_bounds(activation), np.float32) / scale)
    least, greatest = output.limits
    low, high = (min(max(step + output.zero_point, least), greatest) for step in steps.tolist())
    return int(low), int(high)


def bounds(activation: Activation, output: TensorType, finite: bool = False) -> Bounds:
    """The activation's bounds as the output stores them: real if it is float, else integer."""
    if output.dtype == "float32":
        return real_bounds(activation, finite)
    return stored_bounds(activation, output)


def activate(
    values: Array, activation: Activation, output: TensorType, finite: bool = False
) -> Array:
    """Add the output's zero point if it is quantised, clamp, and convert to the output's dtype."""
    if output.quantization:
        values = wrap(values + output.zero_point)
    return np.asarray(np.clip(values, *bounds(activation, output, finite))).astype(output.dtype)


@dataclass(frozen=True)
class Relu(Primitive):
    """Clamps real values. A quantised output has the input's quantisation, or one of its own."""

    activation: Activation = "relu"
    finite: bool = False

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_dtype(inputs[0], "int8", "int16", "float32")
        real_bounds(self.activation)
        source = inputs[0].type
        output = requantized(inputs[0], source.shape, quantization or source.quantization)
        if output.quantization:
            self.multiplier(source, output)
        return (output,)

    def multiplier(self, source: TensorType, output: TensorType) -> Multiplier:
        return Multiplier.of(source.scale / output.scale)

    def traits(self, node: Node) -> Traits:
        clamp = replace(POINTWISE, has_activation=True)
        if node.inputs[0].type != node.output.type:
            return replace(clamp, output_scale=OutputScale.FREE)
        return replace(clamp, monotone=True, min_max=True, output_scale=OutputScale.KEPT)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output, steps = node.inputs[0].type, node.output.type, values[0]
        if output.quantization:
            centered = steps.astype(np.int64) - source.zero_point
            steps = rescale(centered, *self.multiplier(source, output))
        return (activate(steps, self.activation, output, self.finite),)
