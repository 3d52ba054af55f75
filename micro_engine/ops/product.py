"""Convolution and dense layers, whose filters are constant, and matrix multiplication.

A float input takes float32 or float16 filters, quantised int8 ones, or bfloat16 bits held in int16.
An integer input takes int8 or int16 filters. Accumulators have 32 bits, or 64 where `is_wide`.

The int16 filters of an int8 input have nine bits: they are bytes less a zero point, as uint8
weights are, and kernels store them as bytes again. An int8 input may also give int32, which is the
accumulators as they are, whatever the scales.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Operator, Quantization, Shape, Tensor, TensorType
from micro_engine.ops.activation import Activation, activate, real_bounds
from micro_engine.ops.conversion import from_bfloat16
from micro_engine.ops.fixed_point import Multiplier, rescale, rescale_wide, single
from micro_engine.ops.operands import (
    broadcast,
    expect_choice,
    expect_constant,
    expect_dtype,
    expect_inputs,
    prescribed,
    requantized,
)
from micro_engine.ops.traits import OutputScale, Primitive, Traits
from micro_engine.ops.window import Padding, Pair, Window

MAX_FILTERS = 1 << 16  # of a layer; the compiler does some work for each

# An integer layer's multiplier is its input's scale times its filters', over its output's. This
# says how much of that is worked out in float32 and not in double, as older TFLite Micro does.
InFloat32 = Literal["none", "product", "all"]

# The types that filters and biases may have, by the input's type.
_FILTER_TYPES = {
    "int8": ("int8", "int16"),
    "int16": ("int8", "int16"),
    "float32": ("float32", "float16", "int8", "int16"),
}
_BIAS_TYPES = {"int8": ("int32",), "int16": ("int64", "int32"), "float32": ("float32",)}

_LAYER = Traits(data_count=1, has_filters=True, has_activation=True, output_scale=OutputScale.FREE)


@dataclass(frozen=True)
class Conv2D(Primitive):
    """Inputs: an NHWC tensor, OHWI filters and, optionally, a bias for each filter.

    Filters with fewer channels than the input make it grouped; with one, depthwise.
    """

    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = "valid"
    activation: Activation = "none"
    dtype: str | None = None  # of an integer output, if it is not the input's
    finite: bool = False
    scales_in_float32: InFloat32 = "none"

    def window(self, inputs: Sequence[Tensor]) -> Window:
        _, height, width, _ = inputs[1].shape
        return Window.over(
            inputs[0].shape, (height, width), self.strides, self.dilations, self.padding
        )

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        _check_operands(inputs, filter_rank=4)
        window = self.window(inputs)
        (batch, *_, channels), (filters, *_, depth) = inputs[0].shape, inputs[1].shape
        require(
            channels % depth == 0 and filters % (channels // depth) == 0,
            f"filters of shape {list(inputs[1].shape)} do not fit {channels} input channels",
        )
        shape = (batch, window.y.outputs, window.x.outputs, filters)
        return _result(self, inputs, shape, quantization)

    def work(self, node: Node) -> int:
        return self.window(node.inputs).work(node.output.type.size * node.inputs[1].shape[3])

    def traits(self, node: Node) -> Traits:
        filters, *_, depth = node.inputs[1].shape
        is_depthwise = depth == 1 and filters == node.inputs[0].shape[-1]
        return replace(_LAYER, channelwise=is_depthwise, window=self.window(node.inputs))

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        image, filters = _centered(node, values[0]), _weights(node)
        groups = image.shape[-1] // filters.shape[-1]
        accumulators = np.zeros(
            (groups, node.output.type.size // len(filters), len(filters) // groups)
        )
        for row, column, seen in self.window(node.inputs).taps(image, fill=0):
            pixels = seen.reshape(-1, groups, filters.shape[-1]).swapaxes(0, 1)
            accumulators += (
                pixels @ filters[:, row, column].reshape(groups, -1, filters.shape[-1]).mT
            )
        return _epilogue(self, node, accumulators.swapaxes(0, 1).reshape(node.output.shape))


@dataclass(frozen=True)
class FullyConnected(Primitive):
    """Inputs: a tensor, [units, depth] filters and, optionally, a bias for each unit.

    The input is read as rows of `depth`. With `keep_dims` the output keeps its leading axes.
    """

    activation: Activation = "none"
    keep_dims: bool = False
    dtype: str | None = None  # of an integer output, if it is not the input's
    finite: bool = False
    scales_in_float32: InFloat32 = "none"

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        _check_operands(inputs, filter_rank=2)
        source, (units, depth) = inputs[0].type, inputs[1].shape
        require(
            source.shape[-1:] == (depth,) if self.keep_dims else source.size % depth == 0,
            f"filters of depth {depth} do not fit the input {source}",
        )
        leading = source.shape[:-1] if self.keep_dims else (source.size // depth,)
        return _result(self, inputs, (*leading, units), quantization)

    def work(self, node: Node) -> int:
        return node.output.type.size * node.inputs[1].shape[1]

    def traits(self, node: Node) -> Traits:
        return _LAYER

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        rows = _centered(node, values[0]).reshape(-1, values[1].shape[1])
        return _epilogue(self, node, (rows @ _weights(node).T).reshape(node.output.shape))


@dataclass(frozen=True)
class MatMul(Primitive):
    """[..., rows, depth] times [..., depth, columns], with the leading axes broadcast.

    With `transposed`, the second operand is [..., columns, depth]. `composite.matmul` makes a
    dense layer instead where it can.
    """

    transposed: bool = False
    scales_in_float32: InFloat32 = "none"

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        left, right = inputs
        expect_dtype(left, "int8", "int16", "float32")
        expect_dtype(right, *(("int8", "int16") if left.dtype == "int16" else (left.dtype,)))
        require(min(left.type.rank, right.type.rank) >= 2, "its operands must be matrices")
        depth, columns = right.shape[-2:][:: -1 if self.transposed else 1]
        require(left.shape[-1] == depth > 0, f"{left.type} and {right.type} cannot be multiplied")
        shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], columns)
        output = requantized(left, shape, quantization)
        if output.quantization:
            _check_shift(left.dtype == "int16", self.multiplier(inputs, output).shift)
        return (output,)

    def multiplier(self, inputs: Sequence[Tensor], output: TensorType) -> Multiplier:
        return _multipliers(self, [inputs[0].type.scale * inputs[1].type.scale], output.scale)[0]

    def work(self, node: Node) -> int:
        return node.output.type.size * node.inputs[0].shape[-1]

    def traits(self, node: Node) -> Traits:
        return Traits(output_scale=OutputScale.FREE)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        output = node.output.type
        right = values[1].astype(np.float64) - node.inputs[1].type.zero_point
        accumulators = _centered(node, values[0]) @ (right.mT if self.transposed else right)
        if output.quantization:
            scale = rescale_wide if output.dtype == "int16" else rescale
            accumulators = scale(
                accumulators.astype(np.int64), *self.multiplier(node.inputs, output)
            )
        return (activate(accumulators, "none", output),)


def is_wide(inputs: Sequence[Tensor]) -> bool:
    """Whether a layer has 64-bit accumulators: with an int16 input, unless its bias is int32."""
    return inputs[0].dtype == "int16" and all(bias.dtype == "int64" for bias in inputs[2:])


def has_four_bits(filters: Tensor) -> bool:
    """Whether constant filters are int8 with every value in [-8, 7], so that two fit in a byte."""
    return filters.dtype == "int8" and bool(filters.value.min() >= -8 and filters.value.max() <= 7)


def narrowest(steps: Array) -> Array:
    """Weights less their zero point, as filters hold them: int8 if all fit, and else int16."""
    fits = steps.min(initial=0) >= -128 and steps.max(initial=0) <= 127
    return steps.astype(np.int8 if fits else np.int16)


def fit_bytes(filters: Array) -> bool:
    """Whether each filter has a zero point with which its weights, and 0, all fit a byte."""
    rows = filters.reshape(len(filters), -1)
    return bool((rows.max(1, initial=0).astype(int) - rows.min(1, initial=0)).max() < 256)


def _multipliers(
    op: Conv2D | FullyConnected | MatMul, products: Iterable[float], scale: float
) -> list[Multiplier]:
    """Double has room for a product of two float32 scales, so rounding it here rounds once."""
    rounded = op.scales_in_float32
    expect_choice("scales_in_float32", rounded, get_args(InFloat32))
    quotients = [(each if rounded == "none" else single(each)) / scale for each in products]
    return [Multiplier.of(single(each) if rounded == "all" else each) for each in quotients]


def multipliers(op: Operator, inputs: Sequence[Tensor], output: TensorType) -> tuple[Array, Array]:
    """For each filter, the mantissa and the shift that requantise its accumulator."""
    source, filters = inputs[0].type, inputs[1].type
    assert isinstance(op, Conv2D | FullyConnected) and filters.quantization is not None
    if output.dtype == "int32":
        pairs = np.array(Multiplier.of(1))
    else:
        pairs = _filter_multipliers(op, source.scale, filters.quantization.scales, output.scale)
    mantissas, shifts = np.broadcast_to(pairs, (filters.shape[0], 2)).T
    return mantissas, shifts


@lru_cache(256)  # a layer in a loop is evaluated thousands of times
def _filter_multipliers(
    op: Conv2D | FullyConnected, source: float, filters: tuple[float, ...], output: float
) -> Array:
    return np.array(_multipliers(op, (source * scale for scale in filters), output))


def biases(node: Node) -> Array:
    """The bias of each filter, zero where the node has none."""
    if len(node.inputs) > 2:
        return node.inputs[2].value
    return np.zeros(node.inputs[1].shape[0], np.float32 if node.output.dtype == "float32" else int)


def check_filter_count(count: int) -> None:
    require(count <= MAX_FILTERS, f"it needs {count} filters, above the limit of {MAX_FILTERS}")


def _check_operands(inputs: Sequence[Tensor], filter_rank: int) -> None:
    expect_inputs(inputs, 2, 3)
    source, filters, *bias = inputs
    expect_dtype(source, *_FILTER_TYPES)
    expect_dtype(filters, *_FILTER_TYPES[source.dtype])
    expect_constant(filters)
    require(
        filters.type.rank == filter_rank and filters.type.size,
        f"its filters must have rank {filter_rank} and some elements, and are {filters.type}",
    )
    check_filter_count(filters.shape[0])
    found = filters.type.quantization
    if source.dtype != "float32" or filters.dtype == "int8" or found:
        require(
            found and found.axis in (None, 0) and not any(found.zero_points),
            "its filters must be quantised with zero point 0, as a whole or each by itself",
        )
    if (source.dtype, filters.dtype) == ("int8", "int16"):
        require(fit_bytes(filters.value), "its filters have more than 8 bits and a zero point")
    for tensor in bias:
        expect_dtype(tensor, *_BIAS_TYPES[source.dtype])
        expect_constant(tensor)
        require(
            tensor.shape == filters.shape[:1],
            f"its bias is {tensor.type}, for {filters.shape[0]} filters",
        )


def _result(
    op: Conv2D | FullyConnected,
    inputs: Sequence[Tensor],
    shape: Shape,
    quantization: Quantization | None,
) -> tuple[TensorType, ...]:
    if op.dtype == "int32":
        _check_accumulators(op, inputs)
        return (prescribed("int32", shape, Quantization.per_tensor(1), quantization),)
    output = requantized(inputs[0], shape, quantization, op.dtype)
    real_bounds(op.activation)
    if output.quantization:
        expect_choice("the output's type", output.dtype, ("int8", "int16"))
        _check_shift(is_wide(inputs), multipliers(op, inputs, output)[1].max())
    return (output,)


def _check_accumulators(op: Conv2D | FullyConnected, inputs: Sequence[Tensor]) -> None:
    """Kernels in C requantise them by a multiplier of 1, which is exact only below 2^30."""
    source, filters, *bias = inputs
    expect_dtype(source, "int8")
    assert source.type.scale  # refuses unless it is quantised as a whole
    require(op.activation == "none", "an int32 output takes no activation")
    weights = np.abs(filters.value.astype(np.int64)).reshape(filters.shape[0], -1)
    greatest = 255 * weights.sum(1) + sum(np.abs(each.value.astype(np.int64)) for each in bias)
    require(greatest.max() < 1 << 30, "its sums could pass 2^30")


def _check_shift(wide: bool, shift: int) -> None:
    require(not wide or shift < 15, "its output's scale is too fine for sums of 64 bits")


def _weights(node: Node) -> Array:
    """The filters in float64: stored integers for an integer layer, real values for a float one."""
    filters = node.inputs[1]
    if node.output.dtype == "float32" and (found := filters.type.quantization):
        scales = np.reshape(found.scales, (-1, *[1] * (filters.type.rank - 1)))
        return np.asarray(filters.value * scales)
    if node.output.dtype == "float32" and filters.dtype == "int16":
        return from_bfloat16(filters.value).astype(np.float64)
    return filters.value.astype(np.float64)


def _centered(node: Node, source: Array) -> Array:
    """The input less its zero point, in float64: exact here, and far faster than int64 in NumPy."""
    return source.astype(np.float64) - node.inputs[0].type.zero_point


def _epilogue(op: Conv2D | FullyConnected, node: Node, accumulators: Array) -> tuple[Array, ...]:
    """Add the bias, requantise, and apply the activation."""
    output = node.output.type
    accumulators = accumulators + biases(node)
    if output.quantization:
        scale = rescale_wide if is_wide(node.inputs) else rescale
        accumulators = scale(accumulators.astype(np.int64), *multipliers(op, node.inputs, output))
    return (activate(accumulators, op.activation, output, op.finite),)
