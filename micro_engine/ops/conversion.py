"""Operators that change a tensor's number type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_point import Multiplier, round_half_away
from micro_engine.ops.operands import (
    COMPUTED,
    PORT_FLOATS,
    expect_choice,
    expect_dtype,
    expect_inputs,
)
from micro_engine.ops.scaling import Rescaling, centered
from micro_engine.ops.traits import POINTWISE, OutputScale, Primitive, Traits

_QUANTIZED = ("int8", "uint8", "int16", "int32")
_CONVERSION = replace(POINTWISE, output_scale=OutputScale.CONVERTED)


def from_bfloat16(bits: Array) -> Array:
    """The float32 values of bfloat16 numbers that are held in an int16."""
    return np.asarray(bits.astype(np.int32) << 16).view(np.float32)


@dataclass(frozen=True)
class Quantize(Primitive):
    """Quantises float32, or requantises integers. It saturates, and NaN gives the least value."""

    dtype: str = "int8"
    halves: Literal["away", "even"] = "away"  # how a float midway between two steps is rounded

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_dtype(inputs[0], "float32", *_QUANTIZED)
        expect_choice("halves", self.halves, ("away", "even"))
        floating = inputs[0].dtype == "float32"
        expect_choice("the output's type", self.dtype, _QUANTIZED[:3] if floating else _QUANTIZED)
        output = TensorType(self.dtype, inputs[0].shape, quantization)
        assert output.scale  # refuses unless it is quantised as a whole
        if not floating:
            self.rescaling(inputs[0].type, output)
        return (output,)

    def rescaling(self, source: TensorType, output: TensorType) -> Rescaling:
        return Rescaling.of(Multiplier.of(source.scale / output.scale), output)

    def traits(self, node: Node) -> Traits:
        return replace(_CONVERSION, keeps_real_values=True)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        source, output = node.inputs[0].type, node.output.type
        if source.quantization:
            stored = self.rescaling(source, output)(centered(values[0], source))
        else:
            steps = np.nan_to_num(values[0] / np.float32(output.scale), nan=-1e9)
            steps = round_half_away(steps) if self.halves == "away" else np.rint(steps)
            stored = np.clip(steps + output.zero_point, *output.limits)
        return (np.asarray(stored).astype(output.dtype),)


@dataclass(frozen=True)
class Dequantize(Primitive):
    """Converts to float32. Only a constant input may be float16, or have per-channel scales."""

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        source = inputs[0]
        if source.data is None:
            expect_dtype(source, *_QUANTIZED)
            assert source.type.scale  # refuses unless it is quantised as a whole
        quantized = source.type.quantization or source.dtype == "float16"
        require(quantized, f"{source.name!r} is not quantised")
        return (TensorType("float32", source.shape),)

    def traits(self, node: Node) -> Traits:
        found = node.inputs[0].type.quantization
        if found and found.axis is not None:
            return Traits(keeps_real_values=True, output_scale=OutputScale.CONVERTED)
        return replace(_CONVERSION, keeps_real_values=True)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        real, found = values[0].astype(np.float64), node.inputs[0].type.quantization
        if found:
            shape = [-1 if axis == found.axis else 1 for axis in range(real.ndim)]
            real = (real - np.reshape(found.zero_points, shape)) * np.reshape(found.scales, shape)
        return (real.astype(np.float32),)


@dataclass(frozen=True)
class Cast(Primitive):
    """Converts stored values. Integers wrap; floats are truncated and saturate, and NaN gives 0.

    Float16 and float64 go to and from float32 alone, rounded to the nearest.
    """

    dtype: str

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        if inputs[0].data is None:
            expect_dtype(inputs[0], *COMPUTED, *PORT_FLOATS * (self.dtype == "float32"))
        is_float = inputs[0].dtype == "float32"
        expect_choice("the output's type", self.dtype, (*COMPUTED, *PORT_FLOATS * is_float))
        return (TensorType(self.dtype, inputs[0].shape, quantization),)

    def traits(self, node: Node) -> Traits:
        # No pass may move another operator across it, since none takes those types.
        is_at_port = self.dtype in PORT_FLOATS or node.inputs[0].dtype in PORT_FLOATS
        return Traits() if is_at_port else _CONVERSION

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        (x,) = values
        if x.dtype.kind != "f" or self.dtype in ("float32", *PORT_FLOATS, "bool"):
            return (x.astype(self.dtype),)
        x, (low, high) = np.nan_to_num(x.astype(np.float64)), node.output.type.limits
        inside = np.where(x < high, np.maximum(x, low), 0).astype(self.dtype)
        return (np.where(x < high, inside, np.array(high, self.dtype)),)
