"""An unrolled GRU, and the cell of an LSTM."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, filters, variable
from micro_engine import ops
from micro_engine.graph import Tensor


def _gru(inputs: int, units: int, steps: int) -> Case:
    """As TensorFlow's converter writes one: all steps share the weights, and none their scales."""
    net, from_input, from_hidden = (
        Net(),
        filters(3 * units, inputs),
        filters(3 * units, units, seed=1),
    )
    sequence, hidden = (
        variable("int8", steps, inputs, scale=0.02),
        variable("int8", 1, units, scale=0.008),
    )

    def gates(x: Tensor, weights: Tensor, scale: float) -> list[Tensor]:
        terms = net(ops.FullyConnected(), x, weights, scale=scale, zero_point=3)
        thirds = ((first, first + units, 1) for first in range(0, 3 * units, units))
        return [net(ops.Slice(((0, 1, 1), third)), terms) for third in thirds]

    for step in range(steps):
        drift = 1 + step / 50
        element = net(ops.Slice(((step, step + 1, 1), (0, inputs, 1))), sequence)
        x, h = gates(element, from_input, 0.031 * drift), gates(hidden, from_hidden, 0.017 * drift)
        sums = (net(ops.Add(), x[gate], h[gate], scale=0.04 * drift) for gate in (0, 1))
        update, reset = (
            net(ops.Unary("logistic"), each, scale=1 / 256, zero_point=-128) for each in sums
        )
        recalled = net(ops.Binary("mul"), reset, h[2], scale=0.011 * drift)
        total = net(ops.Add(), x[2], recalled, scale=0.035 * drift)
        candidate = net(ops.Unary("tanh"), total, scale=1 / 128)
        one = Tensor.constant("one", np.array([127], np.int8), update.type.quantization)
        rest = net(ops.Binary("sub"), one, update, scale=0.0037 * drift, zero_point=-128)
        kept = net(ops.Binary("mul"), update, hidden, scale=0.006 * drift)
        gained = net(ops.Binary("mul"), rest, candidate, scale=0.0065 * drift)
        hidden = net(ops.Add(), kept, gained, scale=0.0075 * drift)
    macs = steps * 3 * units * (inputs + units)
    return Case(f"GRU of {units} units, {steps} steps unrolled, int8", net.graph(), macs, "MAC")


def _cell(dtype: str, units: int) -> Case:
    net, scale = Net(), 2**-12 * (dtype == "int16")
    terms = [variable(dtype, 1, 4 * units, scale=scale) for _ in range(2)]
    op = ops.LstmCell(10.0, "int8" if scale else None)
    net(op, *terms, variable(dtype, 1, units, scale=2 * scale), scale=32 * scale)
    return Case(f"cell of an LSTM, {dtype}", net.graph(), units, "unit")


def cases() -> Iterator[Case]:
    yield _gru(64, 64, 6)
    yield _gru(128, 128, 4)
    yield _cell("int16", 128)
    yield _cell("float32", 128)
