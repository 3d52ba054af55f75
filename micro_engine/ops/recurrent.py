"""The LSTM's cell, and loops over a sequence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Emitter, Node, Quantization, Tensor, TensorType
from micro_engine.ops.composite import expand
from micro_engine.ops.fixed_point import Multiplier, single
from micro_engine.ops.indexing import Gather
from micro_engine.ops.loop_draft import LoopDraft
from micro_engine.ops.movement import Reshape
from micro_engine.ops.operands import expect_dtype, expect_inputs, requantized
from micro_engine.ops.scaling import Rescaling
from micro_engine.ops.traits import OutputScale, Primitive, Traits
from micro_engine.ops.transcendental import logistic_int16, tanh_int16

GATE = Quantization.per_tensor(2**-12)  # of the int16 inputs that are added to give the gates


@dataclass(frozen=True)
class LstmCell(Primitive):
    """All of an LSTM's step but its two dense layers. Outputs: the hidden state and the cell.

    Inputs: the input's and the hidden state's terms, each [batch, 4 * units] for the input, forget,
    cell and output gates in turn, and the cell, [batch, units]. All are float32, or else int16.
    """

    clip: float = 0.0  # a bound on the cell's magnitude; 0 for none
    dtype: str | None = None  # of an integer hidden state, if it is not int16

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 3)
        cell = inputs[2]
        expect_dtype(cell, "float32", "int16")
        require(cell.type.rank == 2, f"its cell must be [batch, units], and is {cell.type}")
        require(0 <= single(self.clip) < math.inf, f"its clip is {self.clip}")
        hidden = requantized(cell, cell.shape, quantization, self.dtype)
        shape = cell.shape[0], 4 * cell.shape[1]
        terms = TensorType(cell.dtype, shape, GATE if hidden.quantization else None)
        require(inputs[0].type == inputs[1].type == terms, f"its gates' terms must be {terms}")
        if hidden.quantization:
            require(hidden.dtype in ("int8", "int16"), f"its output cannot be {hidden.dtype}")
            require(not cell.type.zero_point, "its cell needs a zero point of 0")
            self.rescalings(cell.type, hidden)
        return hidden, cell.type

    def limit(self, cell: TensorType) -> float:
        """The greatest magnitude of the cell, as it is stored."""
        if cell.dtype == "float32":
            return single(self.clip) or math.inf
        return int(min(single(self.clip) / cell.scale, 32767)) if self.clip else 32768

    def rescalings(self, cell: TensorType, hidden: TensorType) -> dict[str, Rescaling]:
        """The requantisation of forget gate * cell, input gate * candidate, and the output."""
        return {
            "kept": Rescaling.of(Multiplier.of(2**-15), cell),
            "gained": Rescaling.of(Multiplier.of(2**-30 / cell.scale), cell),
            "hidden": Rescaling.of(Multiplier.of(2**-30 / hidden.scale), hidden),
        }

    def traits(self, node: Node) -> Traits:
        return Traits(ties=((node.inputs[2], node.outputs[1]),), output_scale=OutputScale.FREE)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        hidden_type, cell_type = (tensor.type for tensor in node.outputs)
        limit = self.limit(cell_type)
        if cell_type.dtype == "float32":
            gates = np.split(values[0].astype(np.float64) + values[1], 4, axis=1)
            admit, keep, _, show = (1 / (1 + np.exp(-gate)) for gate in gates)
            cell = np.clip(keep * values[2] + admit * np.tanh(gates[2]), -limit, limit)
            hidden = show * np.tanh(cell)
        else:
            scale = self.rescalings(cell_type, hidden_type)
            sums = np.clip(values[0].astype(np.int64) + values[1], -32768, 32767)
            gates = np.split(sums, 4, axis=1)
            admit, keep, _, show = (logistic_int16(gate, 2**-12) for gate in gates)
            gained = scale["gained"](admit * tanh_int16(gates[2], 2**-12))
            cell = np.clip(
                scale["kept"](keep * values[2]) + gained, -int(limit), min(int(limit), 32767)
            )
            hidden = scale["hidden"](show * tanh_int16(cell, cell_type.scale))
        return hidden.astype(hidden_type.dtype), cell.astype(cell_type.dtype)


# Takes an emitter, one element of the sequence, the states, and an element of each sequence beside
# it. Gives the new states, of which the first is the output.
Step = Callable[..., Sequence[Tensor]]


def scan(
    emit: Emitter,
    step: Step,
    sequence: Tensor,
    axis: int,
    states: Sequence[Tensor],
    *,
    reverse: bool = False,
    beside: Sequence[Tensor] = (),
) -> tuple[Tensor, Sequence[Tensor]]:
    """Run `step` along an axis. Gives its outputs stacked on that axis, and the last states."""
    length, sequences = sequence.shape[axis], (sequence, *beside)
    if length == 1:
        x, *others = (emit(Reshape(t.shape[:axis] + t.shape[axis + 1 :]), t) for t in sequences)
        states = step(emit, x, states, *others)
        return expand(emit, states[0], axis), states

    loop = LoopDraft(emit)
    start, stop, stride = (length - 1, -1, -1) if reverse else (0, length, 1)
    time, carried = loop.counter(start, stride), [loop.carry(state) for state in states]
    x, *others = (loop.emit(Gather(axis), each, time) for each in sequences)
    following = step(loop.emit, x, carried, *others)
    loop.results.update(zip(carried, following, strict=True))
    outputs = loop.collect(following[0], time, length, axis)
    last = loop.finish_at(time, stop)
    return last[outputs], [last[state] for state in carried]
