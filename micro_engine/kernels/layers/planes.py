"""The layout of a planar buffer: one group's channels, copied to scratch each by itself.

In NHWC the taps of a depthwise window lie a whole pixel apart. In a plane they are neighbours, so
one load brings several of them, and serves several outputs. The buffer has a row of int16 for each
input line and each channel of the group, with the padding written out:

    line 0, channel 0:  a0 a1 a2 a3 a4      a filter is then a run of taps along each of
    line 0, channel 1:  b0 b1 b2 b3 b4      `window_rows` rows that follow each other
    line 1, channel 0:  ...

A dilated layer is taken phase by phase. Every d-th output reads only every d-th input, so each
phase is a layer without dilation.
"""

from collections.abc import Iterator

from micro_engine.kernels.layers.sliding import Gemm

ELEMENT = 2  # bytes

_LINES = (1, 3, 6, 16)
_PIXELS = (24, 120)  # of a 1-D layer; these are whole tiles of most widths
_MOST_BYTES = 16 * 1024


class Planes:
    """One filling serves a strip: `pixels` outputs along each of `lines` lines, of one phase."""

    def __init__(self, layer: Gemm, pixels: int, lines: int) -> None:
        self.layer, self.pixels, self.lines = layer, pixels, lines
        self.y, self.x = y, x = layer.lengthwise
        self.window_rows = y.taps * layer.depth
        self.rows = ((lines - 1) * y.stride + y.taps) * layer.depth
        self.pitch = -(-((pixels - 1) * x.stride + x.taps) // 2) * 2 * ELEMENT
        self.bytes = self.rows * self.pitch
        # The size of each strip of one image, along either axis.
        self.heights, self.widths = (
            [
                min(count - first, most)
                for count in (len(range(axis.outputs)[n :: axis.dilation]) for n in range(phases))
                for first in range(0, count, most)
            ]
            for axis, most, phases in (
                (y, lines, min(y.dilation, y.outputs)),
                (x, pixels, min(x.dilation, x.outputs)),
            )
        )
        self.fillings = layer.images * len(self.heights) * len(self.widths)


def layouts(layer: Gemm) -> Iterator[Planes]:
    """Strips of several sizes. Those of an image span its width."""
    y, x = layer.lengthwise
    if any(axis.stride > 1 and axis.dilation > 1 for axis in (y, x)):
        return
    height, width = (-(-axis.outputs // axis.dilation) for axis in (y, x))
    if layer.is_one_line:
        sizes = [(min(pixels, width), 1) for pixels in _PIXELS]
    else:
        sizes = [(width, -(-height // -(-height // lines))) for lines in _LINES]
    for pixels, lines in dict.fromkeys(sizes):
        if (planes := Planes(layer, pixels, lines)).bytes <= _MOST_BYTES:
            yield planes
