"""Layers in which each output depends on one element of each operand."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node, Tensor
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.arithmetic import EXTREMES, CommonScale
from micro_engine.ops.fixed_point import Multiplier
from micro_engine.ops.lookup import EVERY_INT8

_UNARY_NAMES: dict[type, str] = {
    ops.Dequantize: "dequantize",
    ops.Lookup: "lookup",
    ops.Quantize: "quantize",
    ops.Relu: "relu",
}


class Elementwise(Layer):
    def __init__(self, node: Node, function: str, arity: int) -> None:
        super().__init__(node)
        self.function = function
        self.operands = list(node.inputs[:arity])  # a microkernel's `a`, and its `b`
        self.is_swapped = False  # whether `a` is the node's second input
        last = self.operands[-1]
        if (self.input.dtype, last.dtype) == ("int16", "int8") and last.data is not None:
            # A PReLU's slopes may be int8. Widened, they are like any other operand.
            widened = last.value.astype(np.int16)
            self.operands[-1] = Tensor.constant(last.name, widened, last.type.quantization)
        self.dtypes = (*(tensor.dtype for tensor in self.operands), self.output.dtype)

    def is_quantized(self, dtype: str, *functions: str) -> bool:
        """Whether it is one of `functions`, on quantised tensors that all have `dtype`."""
        is_typed = self.has_dtype(dtype) and bool(self.input.quantization)
        return is_typed and self.function in functions

    @property
    def is_narrow(self) -> bool:
        """Whether its operands are quantised, and they and its output have 8 or 16 bits."""
        return set(self.dtypes) <= {"int8", "uint8", "int16"} and bool(self.input.quantization)

    @property
    def is_short(self) -> bool:
        """Whether it is too small to gain from long loops, as a recurrent cell's layers are."""
        return self.output.size < 64

    @property
    def needs_clamp(self) -> bool:
        """Whether the activation cuts an integer output off before its type does."""
        return self.bounds != self.output.limits

    def results(self, *values: Array) -> Array:
        """The reference's outputs for these values of the node's inputs, which are broadcast."""
        with np.errstate(all="ignore"):
            return self.node.op.evaluate(self.node, *values)[0]


class Binary(Elementwise):
    """One of `ops.Binary`'s functions. In a quantised ADD or SUB, `a` has the larger scale."""

    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node, function, 2)
        first, second = (tensor.type for tensor in node.inputs)
        is_sum = function in ("add", "sub") and bool(first.quantization)
        self.is_swapped = is_sum and first.scale < second.scale
        self.signs = (1, -1 if function == "sub" else 1)  # of `a` and `b` in a sum
        if self.is_swapped:
            self.operands, self.signs = self.operands[::-1], self.signs[::-1]

    @property
    def is_integer_extreme(self) -> bool:
        """Whether it is a MINIMUM or a MAXIMUM of int8, or of int16 without an activation."""
        is_int16 = self.has_dtype("int16") and self.activation == "none"
        return self.function in EXTREMES and (self.has_dtype("int8") or is_int16)

    @cached_property
    def every_result(self) -> Array:
        """[256, 256]: the output for each int8 value of `a` and of `b`, from the least."""
        results = self.results(EVERY_INT8[:, None], EVERY_INT8)
        return results.T if self.is_swapped else results


class Unary(Elementwise):
    """One of `ops.Unary`'s functions, "relu", "quantize" or "dequantize". Whatever takes one
    quantised byte to another is a "lookup"."""

    def __init__(self, node: Node, function: str) -> None:
        super().__init__(node, "lookup" if is_lookup(node) else function, 1)

    @property
    def is_sampled(self) -> bool:
        """Whether it is an int16 function that interpolates in `ops.Unary.samples`."""
        is_fixed_point = self.function in ("abs", "leaky_relu", "logistic", "rsqrt", "sqrt", "tanh")
        is_int16 = self.is_quantized("int16", self.function)
        return is_int16 and isinstance(self.node.op, ops.Unary) and not is_fixed_point


class ChannelPrelu(Elementwise):
    """An int8 PReLU with a constant slope for each channel. Microkernels pack the slopes."""

    def __init__(self, node: Node) -> None:
        super().__init__(node, "prelu", 1)
        self.channels = self.output.shape[-1]

    @cached_property
    def every_result(self) -> Array:
        """[channels, 256]: the output for each int8 input, from the least."""
        return self.results(EVERY_INT8, self.node.inputs[1].value.reshape(-1, 1))


class Addition(NamedTuple):
    """A quantised ADD or SUB with one rounding fewer than the reference, and the same result:

        result * (a_factor * a + a_offset + b_sign * (b_multiplier * (b_factor * b + b_offset)))

    The reference shifts both operands left and rescales both, but the multiplier of the one with
    the larger scale is exactly a half.
    """

    a_factor: int
    a_offset: int
    b_factor: int
    b_offset: int
    b_multiplier: Multiplier
    b_sign: int
    result: Multiplier

    @classmethod
    def of(cls, layer: Binary) -> "Addition":
        scale, (a_sign, b_sign) = CommonScale.of(layer.operands, layer.output), layer.signs
        assert scale.operands[0] == (1 << 30, 0)
        a_factor, b_factor = a_sign << scale.headroom - 1, 1 << scale.headroom
        a, b = (-tensor.type.zero_point for tensor in layer.operands)
        b_terms = b_factor, b * b_factor, scale.operands[1], b_sign
        return cls(a_factor, a * a_factor, *b_terms, scale.result)


def is_lookup(node: Node) -> bool:
    """Whether a function of one tensor runs as a `byte_table`."""
    source, output = node.inputs[0].type, node.output.type
    is_tabulated = isinstance(node.op, ops.Lookup) or bool(source.quantization)
    return is_tabulated and source.element_bytes == output.element_bytes == 1


def byte_table(node: Node) -> Array:
    """The reference's output for each input of one byte, by that byte's unsigned value."""
    source, *constants = node.inputs
    with np.errstate(all="ignore"):
        every_byte = np.arange(256).astype(source.dtype)
        return node.op.evaluate(node, every_byte, *(each.value for each in constants))[0]


def layers(node: Node) -> Iterator[Layer]:
    if isinstance(node.op, ops.Add | ops.Binary):
        layer = Binary(node, node.op.function)
        yield layer
        if layer.is_quantized("int8", "prelu") and _has_channel_slopes(node):
            yield ChannelPrelu(node)
    elif isinstance(node.op, ops.Unary):
        yield Unary(node, node.op.function)
    elif type(node.op) in _UNARY_NAMES:
        yield Unary(node, _UNARY_NAMES[type(node.op)])


def _has_channel_slopes(node: Node) -> bool:
    source, slopes = node.inputs
    is_per_channel = slopes.shape[-1:] == source.shape[-1:] == (slopes.type.size,)
    return is_per_channel and slopes.data is not None
