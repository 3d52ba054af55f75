"""Rules for LSTM, GRU, RNN and ReverseSequence. Each direction of a layer is a loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Tensor
from micro_engine.importers.onnx.context import NodeContext, Outputs, Rule
from micro_engine.importers.onnx.elementwise import clamp, hard_sigmoid
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice, expect_dtype
from micro_engine.ops.recurrent import scan

_INPUT_WEIGHTS, _HIDDEN_WEIGHTS, _BIASES, _LENGTHS, _STATES, _PEEPHOLES = 1, 2, 3, 4, 5, 7
REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_UNARY = {"Sigmoid": ops.Unary("logistic"), "Tanh": ops.Unary("tanh")}


@dataclass(frozen=True)
class _Activation:
    name: str
    alpha: float = 0
    beta: float = 0


@dataclass(frozen=True)
class _Cell:
    """One direction's constants. Each array has the gates along its first axis."""

    context: NodeContext
    weights: tuple[Array, Array]  # for the input and for the hidden state
    biases: tuple[Array, Array]
    peepholes: Array | None
    activations: Sequence[_Activation]

    def term(self, side: int, x: Tensor, gates: Sequence[int]) -> Tensor:
        weights, bias, emit = self.weights[side][gates], self.biases[side][gates], self.context.emit
        filters = emit.constant(weights.reshape(-1, weights.shape[-1]), "float32")
        return emit(ops.FullyConnected(), x, filters, emit.constant(bias.ravel(), "float32"))

    def terms(self, x: Tensor, hidden: Tensor, gates: Sequence[int]) -> Tensor:
        return self.context.binary("add", self.term(0, x, gates), self.term(1, hidden, gates))

    def clipped(self, x: Tensor) -> Tensor:
        limit = self.context.attribute("clip", math.inf)
        return clamp(self.context, x, -limit, limit)

    def activate(self, index: int, x: Tensor) -> Tensor:
        context, activation = self.context, self.activations[index]
        if activation.name == "HardSigmoid":
            return hard_sigmoid(context, x, activation.alpha, activation.beta)
        if activation.name == "LeakyRelu":
            return context.emit(ops.Unary("leaky_relu", activation.alpha), x)
        return context.emit(ops.Relu() if activation.name == "Relu" else _UNARY[activation.name], x)

    def gate(self, index: int, x: Tensor) -> Tensor:
        return self.activate(index, self.clipped(x))


def _rnn(cell: _Cell, x: Tensor, hidden: Tensor) -> Outputs:
    return [cell.gate(0, cell.terms(x, hidden, [0]))]


def _gru(cell: _Cell, x: Tensor, hidden: Tensor) -> Outputs:
    binary = cell.context.binary
    update, reset = (cell.gate(0, cell.terms(x, hidden, [gate])) for gate in (0, 1))
    if cell.context.attribute("linear_before_reset", 0):
        recalled = binary("mul", reset, cell.term(1, hidden, [2]))
    else:
        recalled = cell.term(1, binary("mul", reset, hidden), [2])
    new = cell.gate(1, binary("add", cell.term(0, x, [2]), recalled))
    return [binary("add", new, binary("mul", update, binary("sub", hidden, new)))]


def _lstm(cell: _Cell, x: Tensor, hidden: Tensor, memory: Tensor) -> Outputs:
    context, (input_, output, forget, new) = cell.context, range(4)  # ONNX's order of the gates
    is_coupled = context.attribute("input_forget", 0)
    is_usual = [activation.name for activation in cell.activations] == ["Sigmoid", "Tanh", "Tanh"]
    if (
        is_usual
        and not is_coupled
        and cell.peepholes is None
        and context.given("clip", float) is None
    ):
        order = [input_, forget, new, output]
        terms = cell.term(0, x, order), cell.term(1, hidden, order)
        return context.emit.several(ops.LstmCell(), *terms, memory)

    def gate(index: int, seen: Tensor) -> Tensor:
        total = cell.terms(x, hidden, [index])
        if cell.peepholes is not None:
            total = context.binary("add", total, context.binary("mul", seen, cell.peepholes[index]))
        return cell.gate(0, total)

    admit, one = gate(input_, memory), context.emit.constant(1, "float32")
    keep = context.binary("sub", one, admit) if is_coupled else gate(forget, memory)
    gained = context.binary("mul", admit, cell.gate(1, cell.terms(x, hidden, [new])))
    memory = context.binary("add", context.binary("mul", keep, memory), gained)
    return context.binary("mul", gate(output, memory), cell.activate(2, memory)), memory


def _activations(context: NodeContext, usual: Sequence[str], directions: int) -> list[_Activation]:
    """The activations of all directions. Each consumes the alphas and betas that it needs."""
    names = context.listed("activations", str, ()) or (*usual,) * directions
    require(len(names) >= len(usual) * directions, "it has too few activations")
    alphas, betas = (iter(context.listed(f"activation_{x}", float, ())) for x in ("alpha", "beta"))
    found = []
    for name in names:
        expect_choice("activation", name, (*_UNARY, "Relu", "LeakyRelu", "HardSigmoid"))
        if name == "HardSigmoid":
            found.append(_Activation(name, next(alphas, 0.2), next(betas, 0.5)))
        else:
            found.append(_Activation(name, next(alphas, 0.01) if name == "LeakyRelu" else 0))
    return found


def _constant(context: NodeContext, index: int, shape: Sequence[int]) -> Array:
    """A constant input of that shape, or zeros if it is left out."""
    if not context.optional(index):
        return np.zeros(shape, np.float32)
    value = context.value(index)
    require(
        value.shape == tuple(shape) and value.size,
        f"{context.input(index).name!r} is {context.input(index).type}, and must be {list(shape)}",
    )
    return value


def _cells(context: NodeContext, gates: int, usual: Sequence[str], directions: int) -> list[_Cell]:
    depth, rows = context.input(0).shape[2], context.value(_INPUT_WEIGHTS).shape[1:2]
    units = context.attribute("hidden_size", sum(rows) // gates)
    require(context.optional(_HIDDEN_WEIGHTS), "it lacks its recurrent weights")
    first, second = (
        _constant(context, index, (directions, gates * units, size)).reshape(-1, gates, units, size)
        for index, size in ((_INPUT_WEIGHTS, depth), (_HIDDEN_WEIGHTS, units))
    )
    biases = _constant(context, _BIASES, (directions, 2 * gates * units)).reshape(
        -1, 2, gates, units
    )
    peepholes = _constant(context, _PEEPHOLES, (directions, 3 * units)).reshape(-1, 3, units)
    activations = _activations(context, usual, directions)
    return [
        _Cell(
            context,
            (first[way], second[way]),
            (biases[way, 0], biases[way, 1]),
            peepholes[way] if context.optional(_PEEPHOLES) else None,
            activations[way * len(usual) : (way + 1) * len(usual)],
        )
        for way in range(directions)
    ]


def _valid_steps(context: NodeContext, time: int) -> Tensor | None:
    """Which steps lie within `sequence_lens`, shaped as the input with one feature. None if all."""
    lengths, shape, emit = context.optional(_LENGTHS), context.input(0).shape, context.emit
    if not lengths:
        return None
    require(
        lengths.shape == (shape[1 - time],), f"{lengths.name!r} must have one length a sequence"
    )
    lengths = composite.checked(emit, lengths, shape[time] + 1)
    if lengths.data is not None and (lengths.value == shape[time]).all():
        return None
    axes = (-1, 1, 1), (1, -1, 1)
    steps = emit.constant(np.arange(shape[time]).reshape(axes[time]))
    return context.binary("less", steps, emit(ops.Reshape(axes[1 - time]), lengths))


def reverse_sequence(context: NodeContext) -> Tensor:
    axes = context.attribute("batch_axis", 1), context.attribute("time_axis", 0)
    return composite.reverse_sequences(context.emit, context.input(0), context.input(1), *axes)


def recurrent(
    step: Callable[..., Outputs],
    gates: int,
    states: int,
    usual: Sequence[str],
    context: NodeContext,
) -> Outputs:
    sequence, emit, direction = (
        context.input(0),
        context.emit,
        context.attribute("direction", "forward"),
    )
    expect_dtype(sequence, "float32")
    expect_choice("direction", direction, REVERSED)
    require(sequence.type.rank == 3 and sequence.type.size, f"{sequence.type} is not a sequence")
    time = int(
        bool(context.attribute("layout", 0))
    )  # the axis of time, and of a state's directions
    is_valid = _valid_steps(context, time)
    cells, results = _cells(context, gates, usual, len(REVERSED[direction])), []
    shape = sequence.shape[1 - time], cells[0].biases[0].shape[1]

    def initial(index: int, way: int) -> Tensor:
        if not (given := context.optional(index)):
            return emit(ops.BroadcastTo(shape), emit.constant(0, "float32"))
        expected = (*shape[:time], len(cells), *shape[time:])
        require(given.shape == expected, f"{given.name!r} must have the shape {list(expected)}")
        return emit(ops.Reshape(shape), composite.take(emit, given, {time: range(way, way + 1)}))

    def turn(cell: _Cell, inner: Emitter, x: Tensor, state: Outputs, *masks: Tensor) -> Outputs:
        following = step(replace(cell, context=replace(context, emit=inner)), x, *state)
        if not masks:
            return following
        return [inner(ops.Select(), *masks, *pair) for pair in zip(following, state, strict=True)]

    for way, (cell, reverse) in enumerate(zip(cells, REVERSED[direction], strict=True)):
        first = [initial(_STATES + index, way) for index in range(states)]
        masks = [is_valid] if is_valid else []
        outputs, last = scan(
            emit, partial(turn, cell), sequence, time, first, reverse=reverse, beside=masks
        )
        if is_valid:  # as in ONNX Runtime, a sequence of no steps ends in a state of zeros
            zero = emit.constant(0, "float32")
            has_steps = emit(ops.Gather(time), is_valid, emit.constant(0))
            outputs = emit(ops.Select(), is_valid, outputs, zero)
            last = [emit(ops.Select(), has_steps, each, zero) for each in last]
        results.append((outputs, *last))
    return [
        composite.stack(emit, parts, axis) if parts[1:] else composite.expand(emit, parts[0], axis)
        for parts, axis in zip(zip(*results, strict=True), (time + 1, time, time), strict=False)
    ]


RULES: dict[str, Rule] = {
    "GRU": partial(recurrent, _gru, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": partial(recurrent, _lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
    "RNN": partial(recurrent, _rnn, 1, 1, ("Tanh",)),
    "ReverseSequence": reverse_sequence,
}
