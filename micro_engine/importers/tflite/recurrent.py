"""Rules for the fused operators that keep state in a variable tensor."""

from collections.abc import Sequence

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Quantization, Shape, Tensor, TensorType
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.file import enum_names
from micro_engine.importers.tflite.layers import activation, weights
from micro_engine.ops import composite
from micro_engine.ops.activation import real_bounds
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.recurrent import GATE, scan

# The LSTM's inputs. Each range is for the input, forget, cell and output gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "projection": range(16, 18), "layer norm": range(20, 24)}


def _state(context: NodeContext, index: int, shape: Shape) -> Tensor:
    """The value of a variable tensor, which starts as real zero. It is stored in `shape`."""
    blank, key = context.input(index), (context.origin.node, index)
    require(
        not context.scope.depth, "it keeps state, which is not supported inside a loop or a branch"
    )
    require(blank in context.scope.notes.variables, f"{blank.name!r} must be a variable tensor")
    type_ = TensorType(blank.dtype, shape, blank.type.quantization)
    initial = Tensor(blank.name, type_, np.full(shape, blank.type.zero_point, blank.dtype))
    return context.scope.variables.declare(key, initial)


def _gate_filters(context: NodeContext, indices: range, source: Tensor) -> Tensor:
    """The filters of the four gates, joined into those of one dense layer."""
    parts = [weights(context, index, source) for index in indices]
    for part in parts:
        expect_constant(part)
        require(part.type.rank == 2 and part.shape == parts[0].shape, "its gates differ in shape")
    if len({part.dtype for part in parts}) > 1 and source.dtype == "float32":
        parts = [
            part if part.dtype == "float32" else context.emit(ops.Dequantize(), part)
            for part in parts
        ]
    found = [part.type.quantization for part in parts]
    data = np.concatenate([part.value for part in parts])
    if not any(found):
        return Tensor.constant(parts[0].name, data)
    scales: list[float] = []
    for own in found:
        require(
            own and not own.axis and not any(own.zero_points), "its weights need zero points of 0"
        )
        assert own is not None
        scales += np.broadcast_to(own.scales, parts[0].shape[0]).tolist()
    return Tensor.constant(parts[0].name, data, Quantization(tuple(scales), (0,) * len(scales), 0))


def lstm(context: NodeContext) -> Outputs:
    options, sequence, emit = (
        context.options("UnidirectionalSequenceLSTMOptions"),
        context.input(0),
        context.emit,
    )
    used = [name for name, indices in _VARIANTS.items() if any(map(context.optional, indices))]
    used += [] if context.optional(_INPUT_WEIGHTS[0]) else ["a coupled input gate"]
    used += ["diagonal weights"] if options["DiagonalRecurrentTensors"] else []
    fused = enum_names("ActivationFunctionType").get(options["FusedActivationFunction"])
    used += [] if fused == "TANH" else [f"the activation {fused}"]
    require(not used, f"an LSTM with {' and '.join(used)} is not supported; export it unfused")
    require(sequence.type.rank == 3, f"its input is {sequence.type}, and must have rank 3")
    expect_dtype(sequence, "float32", "int8", "int16")

    axis, quantized = int(not options["TimeMajor"]), bool(sequence.type.quantization)
    from_input = _gate_filters(context, _INPUT_WEIGHTS, sequence)
    from_hidden = _gate_filters(context, _RECURRENT_WEIGHTS, context.input(_HIDDEN))
    biases = [context.input(index) for index in _BIASES]
    for tensor in biases:
        expect_constant(tensor)
    bias = emit.constant(
        np.concatenate([tensor.value.ravel() for tensor in biases]), biases[0].dtype
    )
    shape = sequence.shape[1 - axis], from_input.shape[0] // 4
    # A state that the model computes, as it does for an open batch, starts anew in each run.
    persistent = [i for i in (_HIDDEN, _CELL) if context.input(i) in context.scope.notes.variables]
    states = [
        _state(context, i, shape)
        if i in persistent
        else composite.reshape(emit, context.input(i), shape)
        for i in (_HIDDEN, _CELL)
    ]
    dense = ops.FullyConnected(
        dtype="int16" if quantized else None, scales_in_float32=context.scales_in_float32("product")
    )
    cell = ops.LstmCell(max(options["CellClip"], 0.0), states[0].dtype if quantized else None)

    def step(inner: Emitter, x: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        terms = [
            inner(dense, source, *constants, quantization=GATE)
            for source, *constants in ((x, from_input, bias), (state[0], from_hidden))
        ]
        return inner.several(cell, *terms, state[1], quantization=state[0].type.quantization)

    outputs, last = scan(emit, step, sequence, axis, states)
    for index, value in zip((_HIDDEN, _CELL), last, strict=True):
        if index in persistent:
            context.scope.variables.assign((context.origin.node, index), value)
    return context.alias(outputs)


def svdf(context: NodeContext) -> Outputs:
    """A dense layer, and a grouped convolution over that layer's last few results."""
    options, source, emit = context.options("SVDFOptions"), context.input(0), context.emit
    feature, time, state = (
        weights(context, 1, source),
        weights(context, 2, source),
        context.input(4),
    )
    expect_constant(time)
    require(
        source.type.rank == time.type.rank == 2 and time.type.size,
        "its input and weights must have rank 2",
    )
    (filters, memory), batch, rank = time.shape, source.shape[0], options["Rank"]
    require(rank > 0 and filters % rank == 0, f"a rank of {rank} does not fit {filters} filters")
    taps = time.value.reshape(-1, rank, 1, memory).transpose(0, 3, 2, 1)
    time_filters = Tensor.constant(
        time.name,
        taps,
        Quantization.per_tensor(time.type.scale) if time.type.quantization else None,
    )
    biases = [tensor for tensor in [context.optional(3)] if tensor]
    convolution = ops.Conv2D(activation=activation(options))
    dense = ops.FullyConnected()
    if source.type.quantization:
        # TFLite Micro applies no activation to integers.
        rounded = context.scales_in_float32("all")
        dense = ops.FullyConnected(dtype=state.dtype, scales_in_float32=rounded)
        convolution = ops.Conv2D(dtype="int8", scales_in_float32=rounded)
        biases = biases or [emit.constant(np.zeros(filters // rank))]

    history = emit(
        ops.Reshape((batch, 1, 1, filters)),
        emit(dense, source, feature, quantization=state.type.quantization),
    )
    if memory > 1:
        earlier = _state(context, 4, (batch, memory - 1, 1, filters))
        history = emit(ops.Concatenate(1), earlier, history)
        context.scope.variables.assign(
            (context.origin.node, 4), composite.take(emit, history, {1: range(1, memory)})
        )
    result = emit(convolution, history, time_filters, *biases, quantization=context.quantization)
    if convolution.activation != "none":  # unlike other kernels, SVDF takes NaN to a bound
        low, high = real_bounds(convolution.activation)
        function, bound = ("minimum", high) if np.isfinite(high) else ("maximum", low)
        result = emit(ops.Binary(function, skips_nan=True), result, emit.constant(bound, "float32"))
    return context.finish(ops.Reshape((batch, filters // rank)), result)


RULES: dict[str, Rule] = {"SVDF": svdf, "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm}
