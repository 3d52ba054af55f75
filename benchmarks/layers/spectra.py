"""The float layers of an audio front end, on one frame."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, variable
from micro_engine import ops
from micro_engine.graph import Tensor
from micro_engine.pipeline.spectral.tables import mel_filters


def _case(title: str, op: object, count: int, unit: str, *inputs: Tensor | np.ndarray) -> Case:
    net = Net()
    operands = (
        each if isinstance(each, Tensor) else Tensor.constant("constant", each.astype(np.float32))
        for each in inputs
    )
    net(op, *operands)
    return Case(title, net.graph(), count, unit)


def cases() -> Iterator[Case]:
    signal, window = variable("int16", 480), np.hanning(480)
    yield _case("float window of 480", ops.WindowFrames(160), 480, "sample", signal, window)
    for length in (400, 512):
        frame = variable("float32", 1, length)
        yield _case(f"float FFT of {length}", ops.RealFft(length), length, "sample", frame)
    bins = variable("float32", 1, 257, 2)
    yield _case("float energies", ops.Energy(), 257, "bin", bins)
    yield _case("float magnitudes", ops.Energy(root=True), 257, "bin", bins)
    filters = mel_filters(np.linspace(0, 8000, 257), (20, 7600), 40, True, has_unit_area=False)
    energies = variable("float32", 1, 257)
    yield _case("float filter bank of 40", ops.FilterBank(), 257, "bin", energies, filters)
    net = Net()  # the logarithm of a negative number takes a slower path
    positive = net(ops.Unary("abs"), energies)
    net(ops.Unary("log"), positive)
    yield Case("float logarithm", net.graph(), 257, without=net.graph(positive))
