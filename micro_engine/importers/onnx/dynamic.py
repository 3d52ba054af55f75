"""Rules for ONNX Runtime's dynamic quantisation, where each run finds its activations' scales."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Quantization, Tensor
from micro_engine.importers.onnx import integer_products, layers
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.images import as_nhwc
from micro_engine.importers.onnx.integer_products import Bytes
from micro_engine.importers.onnx.recurrent import REVERSED
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice, expect_dtype
from micro_engine.ops.recurrent import scan

_GATES = [0, 2, 3, 1]  # ONNX's input, output, forget and new, in the order of an `LstmCell`


def quantized(context: NodeContext, x: Tensor) -> tuple[Bytes, Tensor]:
    """`x` as uint8 whose range covers it and 0, and their scale. That is 1 if all are 0."""
    expect_dtype(x, "float32")
    require(x.type.size, f"{x.type} is empty")
    emit, binary, axes = context.emit, context.binary, tuple(range(x.type.rank))
    ends = (emit(ops.Reduce(each, axes), x) if axes else x for each in ("min", "max"))
    below = emit(ops.Relu(), emit(ops.Unary("neg"), next(ends)))
    span = binary("add", emit(ops.Relu(), next(ends)), below)
    one = emit.constant(1, "float32")
    scale = emit(ops.Select(), binary("equal", span, 0), one, binary("div", span, 255))
    unit = Quantization.per_tensor(1)
    zero_point = emit(ops.Quantize("uint8", "even"), binary("div", below, scale), quantization=unit)
    # Halves go to the even step before the zero point is added, so that takes a wider type.
    steps = emit(ops.Quantize("int16", "even"), binary("div", x, scale), quantization=unit)
    moved = binary("add", context.cast(steps, "int16"), context.cast(zero_point, "int16"))
    stored = context.cast(binary("minimum", moved, 255), "uint8")
    return Bytes(stored, context.cast(zero_point, "uint8")), scale


def quantize(context: NodeContext) -> Outputs:
    (stored, zero_point), scale = quantized(context, context.input(0))
    return stored, scale, zero_point


def matmul(context: NodeContext) -> Tensor:
    return integer_products.matmul(context, Bytes.of(context, 0, 2), Bytes.of(context, 1, 3))


def convolution(context: NodeContext) -> Tensor:
    x, weights = Bytes.of(context, 0, 2), Bytes.of(context, 1, 3)
    op, steps = layers.convolution_of(context.on(x.stored, _centered(context, weights)))

    def convolve(image: Tensor) -> Tensor:
        return integer_products.convolution(context, op, x._replace(stored=image), steps)

    return as_nhwc(context, x.stored, convolve)


def _centered(context: NodeContext, weights: Bytes) -> Tensor:
    require(weights.stored.type.rank, "its weights are a scalar")
    steps = weights.filters(0)
    return context.emit.constant(steps, steps.dtype.name)


def scaled(context: NodeContext, sums: Tensor, *scales: Tensor, bias: Tensor | None) -> Tensor:
    """The real values of a product, given the scales of its two operands."""
    for scale in scales:
        expect_dtype(scale, "float32")
    real = context.binary("mul", context.cast(sums, "float32"), context.binary("mul", *scales))
    return context.binary("add", real, bias) if bias else real


def quantizing_matmul(context: NodeContext) -> Tensor:
    """DynamicQuantizeMatMul."""
    x, scale = quantized(context, context.input(0))
    sums = integer_products.matmul(context, x, Bytes.of(context, 1, 3))
    return scaled(context, sums, scale, context.input(2), bias=context.optional(4))


def matmul_to_float(context: NodeContext) -> Tensor:
    sums = integer_products.matmul(context, Bytes.of(context, 0, 4), Bytes.of(context, 1, 5))
    return scaled(context, sums, context.input(2), context.input(3), bias=context.optional(6))


def _gates(values: Array) -> Array:
    return values.reshape(4, -1, *values.shape[1:])[_GATES].reshape(values.shape)


def _lstm_weights(
    context: NodeContext, side: int, shape: tuple[int, int, int], way: int
) -> tuple[Array, Tensor, Tensor]:
    """One direction's filters, scales and biases: for the input, or with `side` 1 for the state."""
    ways, _, rows = shape
    weights, scales, points = (context.value(i) for i in (1 + side, 8 + 2 * side, 9 + 2 * side))
    biases = context.value(3) if context.optional(3) else np.zeros((ways, 2 * rows))
    require(
        weights.shape == shape
        and biases.shape == (ways, 2 * rows)
        and {scales.shape, points.shape} <= {(ways,), (ways, rows)},
        f"its weights must be {list(shape)}, with biases, scales and zero points to match",
    )
    constant = context.emit.constant
    stored = Bytes.of(context, 1 + side, 9 + 2 * side).stored
    own = Bytes(*(constant(each[way], stored.dtype) for each in (weights, points)))
    floats = np.resize(scales[way], rows), biases[way].reshape(2, rows)[side]
    scale, bias = (constant(_gates(each), "float32") for each in floats)
    return _gates(own.filters(1)), scale, bias


def lstm(context: NodeContext) -> Outputs:
    """DynamicQuantizeLSTM. The sequence has one scale, and the hidden state a new one each step."""
    sequence, emit = context.input(0), context.emit
    direction, units = (
        context.attribute("direction", "forward"),
        context.required("hidden_size", int),
    )
    expect_choice("direction", direction, REVERSED)
    require(sequence.type.rank == 3 and units > 0, f"{sequence.type} is not a sequence")
    (length, batch, depth), ways = sequence.shape, len(REVERSED[direction])
    usual = ("Sigmoid", "Tanh", "Tanh") * ways
    require(
        context.listed("activations", str, usual) == usual
        and context.given("clip", float) is None
        and not (context.optional(7) or context.attribute("input_forget", 0)),
        "only the usual activations are supported, without a clip, peepholes or input_forget; "
        "leave LSTM out of op_types_to_quantize",
    )
    require(
        not context.optional(4) or set(context.integers(4)) == {length},
        "sequences of several lengths are not supported; export it without packing",
    )

    def initial(index: int, way: int) -> Tensor:
        if not (given := context.optional(index)):
            return emit(ops.BroadcastTo((batch, units)), emit.constant(0, "float32"))
        expected = ways, batch, units
        require(given.shape == expected, f"{given.name!r} must have the shape {list(expected)}")
        return emit(
            ops.Reshape(expected[1:]), composite.take(emit, given, {0: range(way, way + 1)})
        )

    def step(way: int, inner: Emitter, x: Tensor, state: Sequence[Tensor]) -> Outputs:
        (hidden, memory, zero_point, scale), turn = state, replace(context, emit=inner)
        operands, terms = ((Bytes(x, zero_point), scale), quantized(turn, hidden)), []
        for side, (stored, own_scale) in enumerate(operands):
            shape = ways, (depth, units)[side], 4 * units
            filters, scales, bias = _lstm_weights(turn, side, shape, way)
            sums = integer_products.dense(turn, stored, filters)
            terms.append(scaled(turn, sums, own_scale, scales, bias=bias))
        return *inner.several(ops.LstmCell(), *terms, memory), zero_point, scale

    x, scale = quantized(context, sequence)
    (stored, zero_point), results = x.signed(context), []
    for way, reverse in enumerate(REVERSED[direction]):
        first = initial(5, way), initial(6, way), zero_point, scale
        outputs, last = scan(emit, partial(step, way), stored, 0, first, reverse=reverse)
        results.append((outputs, *last[:2]))
    return [
        composite.stack(emit, parts, axis) if parts[1:] else composite.expand(emit, parts[0], axis)
        for parts, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=True)
    ]


RULES: dict[str, Rule] = {
    "ConvInteger": convolution,
    "DynamicQuantizeLinear": quantize,
    "MatMulInteger": matmul,
    "com.microsoft.DynamicQuantizeLSTM": lstm,
    "com.microsoft.DynamicQuantizeMatMul": quantizing_matmul,
    "com.microsoft.MatMulIntegerToFloat": matmul_to_float,
}
