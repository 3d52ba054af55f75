"""The C around depthwise and pooling loops, which read the input where it lies."""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import image_rows, sequence_rows
from micro_engine.ops.activation import stored_bounds
from micro_engine.ops.window import Window
from micro_engine.program import Code


def offer_lines(
    node: Node,
    any_: Code,
    adjacent: Code | None,
    weights: Operand,
    *,
    cost: float,
    value_dependent: bool,
) -> Candidate:
    """For loops that compute a line from three: (lines, weights, out)."""
    window, bounds = _layer(node)
    source, channels = node.inputs[0], node.output.shape[3]
    sizes = {"line_bytes": window.x.inputs * channels, "output_bytes": window.x.outputs * channels}
    return offer_with_loops(
        "depthwise_lines",
        {"y": window.y, **sizes, **bounds},
        [source, weights, _padding(node, window)],
        [any_, adjacent],
        cost=cost + 90 * source.shape[0] * window.y.outputs,
        rows=image_rows(source, node.output, window),
        value_dependent=value_dependent,
    )


def offer_taps(
    node: Node,
    loop: Code,
    weights: Operand,
    *,
    cost: float,
    value_dependent: bool,
    tile: int = 1,
    pointer_bytes: int = 4,
) -> Candidate:
    """For a loop that computes pixels from a pointer to each tap: (taps, weights, out, pixels).

    It may work on `tile` of them at once, writing some channels of each before it reads the rest.
    """
    window, bounds = _layer(node)
    source, y, x = node.inputs[0], window.y, window.x
    padding = _padding(node, window)
    if x.inputs == 1 and x.is_identity and x.stride == y.stride:  # the same memory as one line
        y, x = x, y
    inner_end = min((x.inputs + x.before - x.span) // x.stride + 1, x.outputs)
    runs = 1 + min(-(-x.before // x.stride) + x.outputs - inner_end, x.outputs - 1)
    if source.shape[0] == y.inputs == 1 and y.is_identity:
        driver, rows = "sequence_taps", sequence_rows(source, node.output, x, tile)
    else:
        driver, rows = "taps", image_rows(source, node.output, Window(y, x))
    return offer_with_loops(
        driver,
        {"y": y, "x": x, "channels": source.shape[3], "inner_end": inner_end, **bounds},
        [source, weights, padding],
        [loop],
        cost=cost + source.shape[0] * y.outputs * runs * (80 + 14 * y.taps * x.taps),
        rows=replace(rows, keeps_scratch=False),
        scratch_bytes=pointer_bytes * y.taps * x.taps,
        value_dependent=value_dependent,
    )


def _layer(node: Node) -> tuple[Window, dict[str, int]]:
    assert isinstance(node.op, ops.Conv2D | ops.MaxPool2D | ops.AveragePool2D)
    low, high = stored_bounds(node.op.activation, node.output.type)
    return node.op.window(node.inputs), {"low": low, "high": high}


def _padding(node: Node, window: Window) -> Array:
    """A line of it where whole lines are missing, and otherwise a pixel. Layers often share it."""
    source = node.inputs[0].type
    pixels = window.x.inputs if window.y.before or window.y.after else 1
    neutral = -128 if isinstance(node.op, ops.MaxPool2D) else source.zero_point
    return np.full(pixels * source.shape[3], neutral, np.int8)
