"""The layout of an im2col buffer: the input of a few output pixels, copied into scratch.

It is a partial im2col. The buffer has one segment for each input line of the window, in which
neighbouring windows share their columns, so nothing is copied twice along a line:

    segment 0:  a0 a1 a2 a3 a4      with a 3x3 window, pixel 0 reads columns 0 to 2 of each,
    segment 1:  b0 b1 b2 b3 b4      pixel 1 reads columns 1 to 3,
    segment 2:  c0 c1 c2 c3 c4      and pixel 2 reads columns 2 to 4

A dilated or grouped window, whose taps are not one run of memory, has a segment for each tap.
Only along a single line do dilated windows share one, if that is shorter; each tap is then read as
a segment of its own.
Padding is written into the buffer, so microkernels never test for a border.
"""

from typing import NamedTuple

from micro_engine.kernels.layers.sliding import Gemm


class GemmShape(NamedTuple):
    """What a GEMM microkernel reads and writes, in bytes. Weights follow it in OHWI order."""

    segments: int  # the runs of memory that make up one pixel's input
    length: int  # of a segment
    pitch: int  # from one segment to the next, or 0 if there is only one
    step: int  # from one pixel's input to the next pixel's
    outputs: int  # of a pixel, in one group
    output_step: int  # from one output pixel to the next


class Im2col:
    """One filling of the buffer serves `pixels` outputs along each of `lines` output lines.

    The buffer has `widening` bytes for each byte of input. `shape` and `bytes` count the buffer's
    bytes, and the other sizes count the input's.

    A filling is multiplied by one panel of filters after another. A panel is a whole group, unless
    `panel` gives a smaller number of filters; the last one may then have fewer still.
    """

    def __init__(
        self, layer: Gemm, pixels: int, widening: int = 1, lines: int = 1, panel: int = 0
    ) -> None:
        self.layer, self.pixels, self.widening, self.lines = layer, pixels, widening, lines
        self.panel = panel or layer.group_filters
        self.panels = -(-layer.filters // self.panel)
        self.y, self.x = y, x = layer.lengthwise
        self.is_one_line = layer.is_one_line

        # Each line that a window reads has one segment with all its taps, or one for each tap.
        reach = (pixels - 1) * x.stride
        is_shared = self.is_one_line and reach + x.span < x.taps * (reach + 1)
        self.line_segments = 1 if layer.groups == 1 and (x.dilation == 1 or is_shared) else x.taps
        self.segment_taps = x.span if self.line_segments == 1 else 1  # with the gaps between them
        segments = y.taps * self.line_segments
        self.height = segments + (lines - 1) * y.stride  # the segments of one filling
        self.step = layer.pixel_bytes * (1 if layer.is_pointwise else x.stride)  # between windows
        span = self.segment_taps * layer.pixel_bytes
        self.input_pitch = -(-((pixels - 1) * self.step + span) // 4) * 4  # between segments
        # The extra four are for microkernels that read past a window, against weights of zero.
        self.bytes = (self.height * self.input_pitch + 4) * widening

        read = span // layer.groups, self.input_pitch if segments > 1 else 0, self.step
        if self.segment_taps > x.taps:
            segments, read = x.taps, (layer.pixel_bytes, x.dilation * layer.pixel_bytes, self.step)
        outputs = layer.group_filters * layer.output.element_bytes, layer.output_pixel_bytes
        sizes = segments, *(widening * size for size in read), *outputs
        self.shape = GemmShape._make(sizes)

        # A pointwise layer's pixels all follow one another, as if they were one line.
        self.line_pixels = layer.pixels if layer.is_pointwise else x.outputs
        down = 1 if layer.is_pointwise else layer.images * -(-y.outputs // lines)
        self.fillings = down * -(-self.line_pixels // pixels)  # for the whole layer

    def has_remainder(self, tile: int) -> bool:
        """Whether a call may come with a number of pixels that is no multiple of `tile`."""
        return self.layer.is_pointwise or self.is_one_line or self.line_pixels % tile != 0
