"""Rules for the fused RNNs and SVDF, and what the LSTMs share with them.

All of them keep their state in a variable tensor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from micro_engine.ops.recurrent import Step, scan


class Way(NamedTuple):
    """What one direction of a layer runs over."""

    source: Tensor
    axis: int | None  # of time, or None if the source is one step
    reverse: bool = False
    auxiliary: Sequence[Tensor] = ()  # a second input, if there is one


def state(context: NodeContext, index: int, shape: Shape) -> Tensor:
    """That input's value in `shape`. A variable tensor starts as real zero and lasts from run to
    run. A state that the model computes, as it does for an open batch, starts anew in each."""
    given, variables = context.input(index), context.scope.variables
    if given in context.scope.notes.variables and given not in variables.values:
        type_ = TensorType(given.dtype, shape, given.type.quantization)
        variables.declare(
            given, Tensor(given.name, type_, np.full(shape, type_.zero_point, type_.dtype))
        )
    return composite.reshape(context.emit, variables.values.get(given, given), shape)


def keep(context: NodeContext, index: int, value: Tensor) -> None:
    """Gives a `state` its next value, if it lasts."""
    given, variables = context.input(index), context.scope.variables
    if held := variables.values.get(given):
        variables.assign(given, composite.reshape(context.emit, value, held.shape))


def filters(context: NodeContext, index: int) -> Tensor:
    """Constant weights. The first files with dynamic-range weights call their int8 values uint8."""
    tensor, source = context.input(index), context.input(0)
    expect_constant(tensor)
    if (own := tensor.type.quantization) and (tensor.dtype, source.dtype) == ("uint8", "float32"):
        symmetric = replace(own, zero_points=(0,) * len(own.scales))
        return Tensor.constant(tensor.name, tensor.value.view(np.int8), symmetric)
    stored = weights(context, index, source)
    is_compact = stored.dtype in ("float16", "int16") and not stored.type.quantization
    return tensor if is_compact and tensor.type.rank < 2 else stored  # only layers take those


def activation_name(options: dict[str, Any]) -> str | None:
    return enum_names("ActivationFunctionType").get(options["FusedActivationFunction"])


def activate(emit: Emitter, x: Tensor, options: dict[str, Any]) -> Tensor:
    if activation_name(options) == "TANH":
        return emit(ops.Unary("tanh"), x)
    return x if activation(options) == "none" else emit(ops.Relu(activation(options)), x)


def run(context: NodeContext, step: Step, way: Way, widths: Mapping[int, int]) -> Tensor:
    """One direction's output. `widths` has the input and the width of each state."""
    source, axis, rank = way.source, way.axis, 2 if way.axis is None else 3
    expect_dtype(source, "float32", "int8", "int16")
    require(
        source.type.rank == rank and source.type.size,
        f"its input is {source.type}, and must have rank {rank}",
    )
    require(
        all(
            each.type.rank == rank and each.shape[:2] == source.shape[:2] for each in way.auxiliary
        ),
        "its two inputs differ in their batch or their length",
    )
    batch = source.shape[0 if axis is None else 1 - axis]
    states = [state(context, index, (batch, width)) for index, width in widths.items()]
    if axis is None:
        last = step(context.emit, source, states)
        outputs = last[0]
    else:
        outputs, last = scan(
            context.emit, step, source, axis, states, reverse=way.reverse, beside=way.auxiliary
        )
    for index, before, after in zip(widths, states, last, strict=True):
        require(before.type == after.type, f"it takes its state from {before.type} to {after.type}")
        keep(context, index, after)
    return outputs


def both_ways(
    context: NodeContext, options: dict[str, Any], auxiliary_at: int, weighted: Sequence[bool]
) -> tuple[Way, Way]:
    """`weighted` tells for each direction whether it has weights for the auxiliary input. Without
    them, that input is the backward direction's own: so stacked layers keep their directions apart.
    """
    source, axis = context.input(0), int(not options["TimeMajor"])
    require(weighted[0] == weighted[1], "only one direction has weights for an auxiliary input")
    if not weighted[0]:
        return Way(source, axis), Way(context.optional(auxiliary_at) or source, axis, True)
    auxiliary = [context.input(auxiliary_at)]
    return Way(source, axis, False, auxiliary), Way(source, axis, True, auxiliary)


def merged(context: NodeContext, options: dict[str, Any], outputs: Sequence[Tensor]) -> Outputs:
    if options["MergeOutputs"]:
        outputs = [context.emit(ops.Concatenate(2), *outputs)]
    require(len(outputs) == len(context.declared), f"it must have {len(outputs)} outputs")
    return tuple(context.alias(tensor, port)[0] for port, tensor in enumerate(outputs))


def _rnn(
    context: NodeContext, options: dict[str, Any], way: Way, first: int = 1, auxiliary_at: int = 0
) -> Tensor:
    """Its inputs from `first` on are the two weights, the bias and the state."""
    expect_dtype(way.source, "float32")
    from_input, from_hidden, bias = (filters(context, first + index) for index in range(3))
    require(from_input.type.rank == 2, "its weights must have rank 2")
    dense = ops.FullyConnected()

    def step(emit: Emitter, x: Tensor, hidden: Sequence[Tensor], *other: Tensor) -> Outputs:
        total = emit(dense, x, from_input, bias)
        if other:
            total = emit(ops.Add(), total, emit(dense, *other, filters(context, auxiliary_at)))
        return (activate(emit, emit(ops.Add(), total, emit(dense, *hidden, from_hidden)), options),)

    return run(context, step, way, {first + 3: from_input.shape[0]})


def rnn_step(context: NodeContext) -> Outputs:
    return context.alias(_rnn(context, context.options("RNNOptions"), Way(context.input(0), None)))


def rnn_one_way(context: NodeContext) -> Outputs:
    options = context.options("SequenceRNNOptions")
    way = Way(context.input(0), int(not options["TimeMajor"]))
    return context.alias(_rnn(context, options, way))


def rnn_both_ways(context: NodeContext) -> Outputs:
    options = context.options("BidirectionalSequenceRNNOptions")
    forward, backward = both_ways(
        context, options, 9, [bool(context.optional(i)) for i in (10, 11)]
    )
    outputs = _rnn(context, options, forward, 1, 10), _rnn(context, options, backward, 5, 11)
    return merged(context, options, outputs)


def svdf(context: NodeContext) -> Outputs:
    """A dense layer, and a grouped convolution over that layer's last few results."""
    options, source, emit = context.options("SVDFOptions"), context.input(0), context.emit
    feature, time, held = (
        weights(context, 1, source),
        weights(context, 2, source),
        context.input(4),
    )
    expect_constant(time)
    require(
        source.type.rank == time.type.rank == 2 and time.type.size,
        "its input and weights must have rank 2",
    )
    (count, memory), batch, rank = time.shape, source.shape[0], options["Rank"]
    require(rank > 0 and count % rank == 0, f"a rank of {rank} does not fit {count} filters")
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
        dense = ops.FullyConnected(dtype=held.dtype, scales_in_float32=rounded)
        convolution = ops.Conv2D(dtype="int8", scales_in_float32=rounded)
        biases = biases or [emit.constant(np.zeros(count // rank))]

    history = emit(
        ops.Reshape((batch, 1, 1, count)),
        emit(dense, source, feature, quantization=held.type.quantization),
    )
    if memory > 1:
        require(not context.scope.depth, "it is not supported inside a loop or a branch")
        require(held in context.scope.notes.variables, f"{held.name!r} must be a variable tensor")
        history = emit(
            ops.Concatenate(1), state(context, 4, (batch, memory - 1, 1, count)), history
        )
        keep(context, 4, composite.take(emit, history, {1: range(1, memory)}))
    result = emit(convolution, history, time_filters, *biases, quantization=context.quantization)
    if convolution.activation != "none":  # unlike other kernels, SVDF takes NaN to a bound
        low, high = real_bounds(convolution.activation)
        function, bound = ("minimum", high) if np.isfinite(high) else ("maximum", low)
        result = emit(ops.Binary(function, skips_nan=True), result, emit.constant(bound, "float32"))
    return context.finish(ops.Reshape((batch, count // rank)), result)


RULES: dict[str, Rule] = {
    "BIDIRECTIONAL_SEQUENCE_RNN": rnn_both_ways,
    "RNN": rnn_step,
    "SVDF": svdf,
    "UNIDIRECTIONAL_SEQUENCE_RNN": rnn_one_way,
}
