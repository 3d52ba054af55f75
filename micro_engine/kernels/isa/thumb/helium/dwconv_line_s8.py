"""Wraps a depthwise `WINDOW` function as a `LINE` function, whose taps' offsets are constants.

The general driver works out every tap's pointer, which takes longer than Helium does for a pixel.
"""

from collections.abc import Iterator
from typing import NamedTuple

from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import LineMicrokernel, Microkernel
from micro_engine.kernels.prototypes.window import LINE
from micro_engine.kernels.source import c_function

_MOST_RUNS = 5  # each has its own code


class _Run(NamedTuple):
    """Neighbouring pixels that one call computes."""

    first: int
    pixels: int
    offsets: tuple[int | None, ...]  # of the first pixel's taps in a line; None for padding


def by_lines(layer: Window, window: Microkernel) -> Iterator[LineMicrokernel]:
    if layer.y.taps != 3 or len(runs := _runs(layer)) > _MOST_RUNS:
        return
    code = c_function(
        "helium/dwconv_line_s8",
        f"dwconv_s8_3x{layer.x.taps}_c{layer.channels}_helium",
        LINE,
        window.code,
        window=window.code.name,
        runs=tuple(runs),
        pixels=layer.x.outputs,
        width=layer.x.taps,
        channels=layer.channels,
        filters=layer.filters,
        is_padded=any(None in run.offsets for run in runs),
        zero_point=layer.input.zero_point,
    )
    calls = layer.images * layer.y.outputs * len(runs)
    cycles = window.cycles + calls * (35 + 3 * layer.taps)
    yield LineMicrokernel(code, cycles, window.pack, value_dependent=True)


def _runs(layer: Window) -> list[_Run]:
    x, runs = layer.x, list[_Run]()
    for pixel in range(x.outputs):
        columns = (pixel * x.stride - x.before + tap * x.dilation for tap in range(x.taps))
        offsets = tuple(n * layer.pixel_bytes if 0 <= n < x.inputs else None for n in columns)
        if runs and None not in (*offsets, *runs[-1].offsets):
            runs[-1] = runs[-1]._replace(pixels=runs[-1].pixels + 1)
        else:
            runs.append(_Run(pixel, 1, offsets))
    return runs
