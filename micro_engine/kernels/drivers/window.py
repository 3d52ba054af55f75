"""The drivers of depthwise convolutions and pools, whose microkernels read the input in place."""

from collections.abc import Iterator

import numpy as np

from micro_engine.graph import Tensor
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers.driver import (
    Drivers,
    bind,
    packed_weights,
    stage_function,
    stagings,
)
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import LineMicrokernel, Microkernel
from micro_engine.kernels.prototypes.window import LINE, WINDOW, CompactWindow
from micro_engine.kernels.rows import window_rows
from micro_engine.ops.window import Axis

_POOLS = {"maxpool": "max_pool", "avgpool": "average_pool"}


def indirect(layer: Window, microkernel: Microkernel) -> Iterator[Candidate]:
    """For any window, through an indirection buffer in scratch."""
    source, output, y, x = layer.node.inputs[0], layer.node.output, layer.y, layer.x
    pointers = layer.taps
    if layer.images == y.inputs == 1 and y.is_identity:
        # A microkernel may write some channels of a tile's pixels before it reads the others.
        template, rows = "window1d", window_rows(source, output, x, block=microkernel.tile)
    else:
        template, rows = "window2d", window_rows(source, output, y)
        pointers += y.taps
    pointer_bytes = 4 if microkernel.code.assembly else 8  # C may be built for the host
    sizes = {"pixel_bytes": layer.pixel_bytes, "output_pixel_bytes": layer.output_pixel_bytes}
    for each in stagings(microkernel, layer.pixels):
        yield bind(
            template,
            layer,
            each,
            {**stage_function(each), "window": (WINDOW, each.code)},
            _operands(layer, each, layer.pixels),
            {"y": y, "x": x, **sizes, "inner_end": _inner_end(x)},
            rows=rows,
            cycles=layer.images * y.outputs * _line_calls(x) * (80 + 9 * layer.taps),
            scratch_bytes=pointer_bytes * pointers,
            title=_POOLS.get(layer.function, "depthwise"),
        )


def compact(layer: Window, microkernel: CompactWindow) -> Iterator[Candidate]:
    """One driver for images and for lines, which keeps no padding in flash."""
    source, output = layer.node.inputs[0], layer.node.output
    y, x = (layer.x, layer.y) if layer.is_one_line else (layer.y, layer.x)
    padded_lines = y.outputs - max(_inner_end(y) + (-y.before // y.stride), 0)
    calls = padded_lines * x.outputs + (y.outputs - padded_lines) * _line_calls(x)
    padding_at, padding_bytes = 4 * layer.taps, layer.pixel_bytes * layer.is_padded
    parameters = {
        "y": y,
        "x": x,
        "pixel_bytes": layer.pixel_bytes,
        "line_bytes": x.inputs * layer.pixel_bytes,
        "inner_end": _inner_end(x),
        "padding_at": padding_at,
        "padding_bytes": padding_bytes,
        "padding_value": layer.input.zero_point,
    }
    for each in stagings(microkernel, layer.pixels):
        yield bind(
            "window_compact",
            layer,
            each,
            {**stage_function(each), "window": (WINDOW, each.code)},
            {"input": source, "weights": packed_weights(layer, each, layer.pixels)},
            parameters,
            rows=window_rows(source, output, y),
            cycles=layer.images * calls * (100 + 25 * y.taps + 11 * layer.taps) + padding_bytes,
            scratch_bytes=padding_at + padding_bytes,
            title="depthwise",
        )


def by_lines(layer: Window, microkernel: LineMicrokernel) -> Iterator[Candidate]:
    """For a microkernel that computes a whole line, and pads its two ends itself."""
    lines = layer.images * layer.y.outputs
    functions = {"line": (LINE, microkernel.code), "contiguous": (LINE, microkernel.contiguous)}
    for each in stagings(microkernel, lines):
        yield bind(
            "window_lines",
            layer,
            each,
            {**stage_function(each), **functions},
            _operands(layer, each, pixels=lines),
            {"y": layer.y, "line_bytes": layer.x.inputs * layer.pixel_bytes},
            rows=window_rows(layer.node.inputs[0], layer.node.output, layer.y),
            cycles=90 * lines,
            title="depthwise",
        )


def _inner_end(axis: Axis) -> int:
    """The first output with padding after its window."""
    return min((axis.inputs + axis.before - axis.span) // axis.stride + 1, axis.outputs)


def _line_calls(x: Axis) -> int:
    """Each pixel with padding takes a call of its own, and the others share one."""
    return 1 + min(-(-x.before // x.stride) + x.outputs - _inner_end(x), x.outputs - 1)


def _operands(layer: Window, microkernel: Microkernel, pixels: int) -> dict[str, Operand]:
    """The padding is a value that changes no result: a line of it if whole lines are missing, and
    else a pixel, if any is. A pool gets it as its weights too, to tell which taps are padding."""
    lowest = -np.inf if layer.input.dtype == "float32" else layer.input.limits[0]
    neutral = {"maxpool": lowest, "avgpool": 0}.get(layer.function, layer.input.zero_point)
    size = layer.channels * (layer.x.inputs if layer.y.before or layer.y.after else 1)
    size = size if layer.is_padded else 1
    padding = Tensor.constant("padding", np.full(size, neutral, layer.dtypes[0]))
    weights = packed_weights(layer, microkernel, pixels) if microkernel.pack else padding
    return {"input": layer.node.inputs[0], "weights": weights, "padding": padding}


DRIVERS: Drivers = {
    (Window, Microkernel): indirect,
    (Window, LineMicrokernel): by_lines,
    (Window, CompactWindow): compact,
}
