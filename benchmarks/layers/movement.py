"""Concatenation, padding, transposition and the state of a streaming layer."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, filters, variable
from micro_engine import ops
from micro_engine.graph import State, Tensor

_RECTIFIED = {"scale": 0.02, "zero_point": -128}


def _copies() -> Iterator[Case]:
    def image(channels: int) -> Tensor:
        return variable("int8", 1, 16, 16, channels, **_RECTIFIED)

    for title, op, inputs in [
        ("concatenation of 16 + 16 channels", ops.Concatenate(), [image(16), image(16)]),
        ("concatenation of 1 + 3 channels", ops.Concatenate(), [image(1), image(3)]),
        ("padding of 24 channels to 28", ops.Pad(((0, 0),) * 3 + ((0, 4),)), [image(24)]),
        ("transposition to channels first", ops.Transpose((0, 3, 1, 2)), [image(16)]),
    ]:
        output = (net := Net())(op, *inputs)
        yield Case(f"{title}, int8", net.graph(), output.type.size)


def _joined_convolutions() -> Case:
    net, x = Net(), variable("int8", 1, 18, 18, 8, **_RECTIFIED)
    conv = ops.Conv2D(activation="relu")
    parts = [net(conv, x, filters(16, 1, 1, 8, seed=seed), **_RECTIFIED) for seed in (0, 1)]
    joined = net(ops.Concatenate(), *parts)
    title = "concatenation of two convolutions, int8"
    return Case(title, net.graph(), joined.type.size, without=net.graph(*parts))


def _sliding_state() -> Case:
    """Against the same two layers where the window's lines are an input."""
    net, lines, channels = Net(), 23, 64
    x, state, window = (
        variable("int8", 1, n, 1, channels, **_RECTIFIED) for n in (1, lines - 1, lines)
    )
    new = net(ops.Conv2D(activation="relu"), x, filters(channels, 1, 1, channels), **_RECTIFIED)
    joined = net(ops.Concatenate(1), state, new)
    following = net(ops.Slice(((0, 1, 1), (1, lines, 1), (0, 1, 1), (0, channels, 1))), joined)
    weights = filters(channels, lines, 1, 1)
    streamed, plain = (net(ops.Conv2D(), each, weights, scale=0.02) for each in (joined, window))
    states = (State(state, following, np.zeros(state.shape, np.int8)),)
    graph, without = net.graph(streamed, states=states), net.graph(new, plain)
    return Case("sliding state of 22x64, int8", graph, state.type.size, without=without)


def cases() -> Iterator[Case]:
    yield from _copies()
    yield _joined_convolutions()
    yield _sliding_state()
