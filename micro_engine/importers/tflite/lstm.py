"""Rules for the fused LSTMs: of one step, of a sequence, and of a sequence in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Emitter, Quantization, Tensor
from micro_engine.importers.tflite import recurrent
from micro_engine.importers.tflite.context import NodeContext, Outputs, Rule
from micro_engine.importers.tflite.tensors import variable
from micro_engine.ops import composite
from micro_engine.ops.fixed_point import single
from micro_engine.ops.operands import expect_constant, expect_dtype
from micro_engine.ops.recurrent import GATE

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)  # the gates, in the order of their weights
_NORM_EPSILON = 1e-8


class _Ports(NamedTuple):
    """Where one direction's operands are among the inputs. Each but the states begins a run."""

    weights: int  # of 17: for the input, the hidden state, the peepholes, biases, the projection
    hidden: int
    cell: int
    norms: int | None = None
    auxiliary: int | None = None  # the weights for a second input


_ONE_WAY = _Ports(1, 18, 19, norms=20)
_BOTH_WAYS = _Ports(1, 35, 36, auxiliary=40), _Ports(18, 37, 38, auxiliary=44)
_AUXILIARY_INPUT = 39


@dataclass(frozen=True)
class _Lstm:
    """One direction's constants. The filters of all gates are joined into one dense layer's."""

    context: NodeContext
    options: dict[str, Any]
    gates: range  # without the input gate if that is coupled to the forget gate
    from_input: Tensor
    from_hidden: Tensor  # of rank 1 if each unit sees only its own hidden state
    from_auxiliary: Tensor | None
    bias: Tensor
    peepholes: dict[int, Tensor]
    norms: dict[int, Tensor]
    projection: list[Tensor]  # its filters and its bias, as far as it has them

    @classmethod
    def of(cls, context: NodeContext, options: dict[str, Any], ports: _Ports) -> "_Lstm":
        first = ports.weights
        gates = range(_INPUT if context.optional(first) else _FORGET, 4)

        def filters(start: int | None) -> Tensor | None:
            parts = _by_gate(context, start, {gate: gate for gate in gates})
            return _joined(context.emit, list(parts.values())) if parts else None

        from_input, from_hidden, bias = filters(first), filters(first + 4), filters(first + 11)
        require(from_input and from_hidden and bias, "it lacks its weights or its biases")
        assert from_input and from_hidden and bias
        seeing = {gate: min(gate, 2) for gate in gates if gate != _CELL}
        projection = [first + 15, first + 16] if context.optional(first + 15) else []
        lstm = cls(
            context,
            options,
            gates,
            from_input,
            from_hidden,
            filters(ports.auxiliary),
            bias,
            _by_gate(context, first + 8, seeing),
            _by_gate(context, ports.norms, {gate: gate for gate in gates}),
            [recurrent.filters(context, i) for i in projection if context.optional(i)],
        )
        vectors = (*lstm.peepholes.values(), *lstm.norms.values())
        require(
            from_input.type.rank == 2
            and bias.shape == from_hidden.shape[:1] == from_input.shape[:1]
            and all(each.shape == (lstm.units,) for each in vectors),
            "its weights and biases differ in the number of units",
        )
        return lstm

    @property
    def units(self) -> int:
        return self.from_input.shape[0] // len(self.gates)

    @property
    def has_usual_gates(self) -> bool:
        """Whether `LstmCell` computes them."""
        is_tanh = recurrent.activation_name(self.options) == "TANH"
        return is_tanh and len(self.gates) == 4 and not (self.peepholes or self.norms)

    def step(self, emit: Emitter, x: Tensor, state: Sequence[Tensor], *other: Tensor) -> Outputs:
        """The next hidden state and cell. `other` is the auxiliary input, if there is one."""
        if x.type.quantization:
            return self._integer_step(emit, x, *state)
        dense, (hidden, cell) = ops.FullyConnected(), state
        terms = [emit(dense, x, self.from_input, *([] if self.norms else [self.bias]))]
        if self.from_auxiliary:
            terms = [emit(ops.Add(), *terms, emit(dense, *other, self.from_auxiliary))]
        if self.from_hidden.type.rank == 1:
            copies = composite.tile(emit, hidden, (1, len(self.gates)))
            terms.append(emit(ops.Binary("mul"), copies, _real(emit, self.from_hidden)))
        else:
            terms.append(emit(dense, hidden, self.from_hidden))
        if self.has_usual_gates:
            hidden, cell = emit.several(ops.LstmCell(self._clip("Cell")), *terms, cell)
        else:
            hidden, cell = self._gated(emit, emit(ops.Add(), *terms), cell)
        if self.projection:
            hidden = _clipped(emit, emit(dense, hidden, *self.projection), self._clip("Proj"))
        return hidden, cell

    def _gated(self, emit: Emitter, sums: Tensor, cell: Tensor) -> Outputs:
        add, multiply, logistic = ops.Add(), ops.Binary("mul"), ops.Unary("logistic")

        def total(gate: int, seen: Tensor) -> Tensor:
            start = self.gates.index(gate) * self.units
            own = range(start, start + self.units)
            value = composite.take(emit, sums, {1: own})
            if gate in self.peepholes:
                value = emit(add, value, emit(multiply, seen, _real(emit, self.peepholes[gate])))
            if self.norms:
                value = emit(multiply, _normalized(emit, value), _real(emit, self.norms[gate]))
                value = emit(add, value, composite.take(emit, self.bias, {0: own}))
            return value

        keep = emit(logistic, total(_FORGET, cell))
        if _INPUT in self.gates:
            admit = emit(logistic, total(_INPUT, cell))
        else:
            admit = emit(ops.Binary("sub"), emit.constant(1, "float32"), keep)
        gained = emit(multiply, recurrent.activate(emit, total(_CELL, cell), self.options), admit)
        cell = _clipped(emit, emit(add, gained, emit(multiply, keep, cell)), self._clip("Cell"))
        show = emit(logistic, total(_OUTPUT, cell))
        return emit(multiply, recurrent.activate(emit, cell, self.options), show), cell

    def _integer_step(self, emit: Emitter, x: Tensor, hidden: Tensor, cell: Tensor) -> Outputs:
        """In TFLite Micro's arithmetic where that has such an LSTM, and else in LiteRT's."""
        kind = self.context.operator.kind
        require(
            recurrent.activation_name(self.options) == "TANH"
            and self.from_hidden.type.rank == 2
            and not kind.startswith("BIDIRECTIONAL"),
            "in integers it must run in one direction, with tanh and full recurrent weights; "
            "export it in float",
        )
        if kind == "LSTM" or self.projection or not self.has_usual_gates:
            return self._variant_step(emit, x, hidden, cell)
        rounded = self.context.scales_in_float32("product")
        dense = ops.FullyConnected(dtype="int16", scales_in_float32=rounded)
        terms = (
            emit(dense, x, self.from_input, self.bias, quantization=GATE),
            emit(dense, hidden, self.from_hidden, quantization=GATE),
        )
        op = ops.LstmCell(self._clip("Cell"), hidden.dtype)
        return emit.several(op, *terms, cell, quantization=hidden.type.quantization)

    def _variant_step(self, emit: Emitter, x: Tensor, hidden: Tensor, cell: Tensor) -> Outputs:
        """The five intermediates are the gates before their norms, and the hidden state before its
        projection. LiteRT rounds each product and quotient of scales to float32."""
        inner, shape = self.context.intermediates, (len(self.gates), self.units)
        require(
            x.dtype == "int8" and len(inner) == 5,
            "in integers it needs an int8 input and five intermediates; export it in float",
        )
        steps = [
            variable(inner[g]).type.scale if self.norms else GATE.scales[0] for g in self.gates
        ]

        def factors(source: Tensor, filters: Tensor) -> tuple[float, ...]:
            own = filters.type.quantization
            scales = np.reshape(own.scales if own else (), -1)
            require(
                len(scales) == filters.shape[0] and not np.ptp(scales.reshape(shape), axis=1).any(),
                "each gate's weights need one scale",
            )
            pairs = zip(scales[:: self.units], steps, strict=True)
            return tuple(single(single(scale * source.type.scale) / step) for scale, step in pairs)

        def stacked(vectors: dict[int, Tensor]) -> Tensor:
            for vector in vectors.values():
                expect_dtype(vector, "int16")
            rows = [vectors[g].value if g in vectors else np.zeros(self.units) for g in self.gates]
            return emit.constant(rows, "int16")

        def limit(what: str, tensor: Tensor) -> int:
            return int(min(single(self._clip(what) / tensor.type.scale), tensor.type.limits[1]))

        seen = {gate: each.type.scale * cell.type.scale for gate, each in self.peepholes.items()}
        op = ops.VariantLstmCell(
            factors(x, self.from_input),
            factors(hidden, self.from_hidden),
            tuple(single(seen.get(g, 0) / step) for g, step in zip(self.gates, steps, strict=True)),
            tuple(each.type.scale for each in self.norms.values()),
            limit("Cell", cell),
        )
        dense = ops.FullyConnected(dtype="int32")
        terms = (
            emit(dense, x, self.from_input, *([] if self.norms else [self.bias])),
            emit(dense, hidden, self.from_hidden),
        )
        constants = (
            stacked(self.peepholes),
            stacked(self.norms),
            emit(ops.Reshape(shape), self.bias),
        )
        # Before a projection, LiteRT takes the hidden state's zero point with the other sign.
        stated, wanted = variable(inner[4]).type, hidden.type.quantization
        point = -stated.zero_point if self.projection else stated.zero_point
        own = Quantization.per_tensor(stated.scale, point)
        shown, cell = emit.several(op, *terms, cell, *constants, quantization=own)
        if not self.projection:
            return emit(ops.Reshape(shown.shape), shown, quantization=wanted), cell
        dense = ops.FullyConnected(scales_in_float32="all")
        shown = emit(dense, shown, *self.projection, quantization=wanted)
        return _clipped(emit, shown, limit("Proj", variable(self.context.declared[0]))), cell

    def _clip(self, what: str) -> float:
        clip = float(self.options[f"{what}Clip"])
        return clip if clip > 0 else 0.0

    def run(self, ports: _Ports, way: recurrent.Way) -> Tensor:
        width = self.projection[0].shape[0] if self.projection else self.units
        return recurrent.run(
            self.context, self.step, way, {ports.hidden: width, ports.cell: self.units}
        )


def _by_gate(context: NodeContext, start: int | None, offsets: dict[int, int]) -> dict[int, Tensor]:
    """A constant for each of those gates, or for none."""
    if start is None or not any(context.optional(start + offset) for offset in offsets.values()):
        return {}
    return {gate: recurrent.filters(context, start + offset) for gate, offset in offsets.items()}


def _joined(emit: Emitter, parts: Sequence[Tensor]) -> Tensor:
    """The gates' filters or biases as one tensor. An integer bias's scale is implied."""
    require(
        parts[0].type.rank and parts[0].type.size and len({part.shape for part in parts}) == 1,
        "its gates differ in shape",
    )
    if len({part.dtype for part in parts}) > 1:
        parts = [_real(emit, part) for part in parts]
    for part in parts:
        expect_constant(part)
    found = [part.type.quantization for part in parts]
    data = np.concatenate([part.value for part in parts])
    if not any(found) or parts[0].dtype in ("int32", "int64"):
        return Tensor.constant(parts[0].name, data)
    scales: list[float] = []
    for own in found:
        require(
            own and not own.axis and not any(own.zero_points), "its weights need zero points of 0"
        )
        assert own is not None
        scales += np.broadcast_to(own.scales, parts[0].shape[0]).tolist()
    return Tensor.constant(parts[0].name, data, Quantization(tuple(scales), (0,) * len(scales), 0))


def _real(emit: Emitter, constant: Tensor) -> Tensor:
    return constant if constant.dtype == "float32" else emit(ops.Dequantize(), constant)


def _clipped(emit: Emitter, x: Tensor, limit: float) -> Tensor:
    for function, bound in (("maximum", -limit), ("minimum", limit)) if limit else ():
        x = emit(ops.Binary(function), x, emit.constant(bound, x.dtype, x.type.quantization))
    return x


def _normalized(emit: Emitter, x: Tensor) -> Tensor:
    mean = ops.Reduce("mean", (1,), keep_dims=True)
    centered = emit(ops.Binary("sub"), x, emit(mean, x))
    variance = emit(mean, emit(ops.Unary("square"), centered))
    padded = emit(ops.Add(), variance, emit.constant(_NORM_EPSILON, "float32"))
    return emit(ops.Binary("mul"), centered, emit(ops.Unary("rsqrt"), padded))


def one_step(context: NodeContext) -> Outputs:
    options = context.options("LSTMOptions")
    require(options["KernelType"] in (0, 1), "its kernel is neither the full nor the basic one")
    if options["KernelType"]:
        return _basic(context, options)
    way = recurrent.Way(context.input(0), None)
    return context.alias(_Lstm.of(context, options, _ONE_WAY).run(_ONE_WAY, way))


def _basic(context: NodeContext, options: dict[str, Any]) -> Outputs:
    """One dense layer on the input and the hidden state, joined. Its gates are in the order input,
    cell, forget, output. The last two outputs are that layer's input and result."""
    emit, x, filters, bias = context.emit, *map(context.input, (0, 2, 3))
    expect_dtype(x, "float32")
    require(
        x.type.rank == filters.type.rank == 2 and len(context.declared) == 4,
        "its input and weights must have rank 2, and it needs four outputs",
    )
    require(
        recurrent.activation_name(options) == "TANH" and not options["CellClip"],
        "the basic kernel has only tanh, and no clip",
    )
    shape = x.shape[0], filters.shape[0] // 4
    hidden, cell = (recurrent.state(context, index, shape) for index in (1, 4))
    joined = emit(ops.Concatenate(1), x, hidden)
    sums = emit(ops.FullyConnected(), joined, filters, bias)
    admit, new, keep, show = (
        emit(
            ops.Unary("tanh" if gate == 1 else "logistic"),
            composite.take(emit, sums, {1: range(gate * shape[1], (gate + 1) * shape[1])}),
        )
        for gate in range(4)
    )
    multiply = ops.Binary("mul")
    cell = emit(ops.Add(), emit(multiply, admit, new), emit(multiply, keep, cell))
    hidden = emit(multiply, emit(ops.Unary("tanh"), cell), show)
    recurrent.keep(context, 1, hidden)
    recurrent.keep(context, 4, cell)
    results = enumerate((hidden, cell, joined, sums))
    return tuple(context.alias(tensor, port)[0] for port, tensor in results)


def one_way(context: NodeContext) -> Outputs:
    options = context.options("UnidirectionalSequenceLSTMOptions")
    way = recurrent.Way(context.input(0), int(not options["TimeMajor"]))
    return context.alias(_Lstm.of(context, options, _ONE_WAY).run(_ONE_WAY, way))


def both_ways(context: NodeContext) -> Outputs:
    options = context.options("BidirectionalSequenceLSTMOptions")
    layers = [_Lstm.of(context, options, ports) for ports in _BOTH_WAYS]
    weighted = [bool(layer.from_auxiliary) for layer in layers]
    ways = recurrent.both_ways(context, options, _AUXILIARY_INPUT, weighted)
    return recurrent.merged(context, options, list(map(_Lstm.run, layers, _BOTH_WAYS, ways)))


RULES: dict[str, Rule] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": both_ways,
    "LSTM": one_step,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": one_way,
}
