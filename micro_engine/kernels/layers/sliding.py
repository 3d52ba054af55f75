"""Convolutions, dense layers and pools."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node, Tensor
from micro_engine.kernels.layers.layer import Layer
from micro_engine.ops.window import Axis

_MAX_LINE_BYTES = 1 << 26  # leaves room in an int32 for a tile of windows, widened to words
_FEW_PIXELS = 8  # more are always faster in tiles that share the loads of weights
_MOST_FAN_IN = 8  # a deeper group is long enough for a GEMM's steps
_MOST_MERGED_CHANNELS, _MOST_MERGED_WEIGHTS = 32, 8192  # the zeros take flash
_MOST_MERGED_DEPTHWISE = 3  # more channels fill a depthwise microkernel's vector

WindowFunction = Literal["dwconv", "fan_out", "fan_in", "maxpool", "avgpool"]


class _Sliding(Layer):
    """A window that slides over NHWC images."""

    def __init__(self, node: Node, y: Axis, x: Axis, channels: int) -> None:
        super().__init__(node)
        self.y, self.x, self.taps = y, x, y.taps * x.taps
        self.channels, self.pixel_bytes = channels, channels * self.input.element_bytes  # of input
        self.images = self.input.size // (y.inputs * x.inputs * channels)
        self.pixels = self.images * y.outputs * x.outputs  # of output
        # The two axes, swapped for an image one pixel wide, which is the same memory as a line.
        self.lengthwise = y, x = (x, y) if x.inputs == 1 and x.is_identity else (y, x)
        self.is_one_line = self.images == y.inputs == 1 and y.is_identity  # a 1-D layer
        # Its weights are bytes less a zero point. See `Requantization.weight_zero_points`.
        self.has_nine_bits = self.dtypes[:2] == ("int8", "int16")

    def takes_int8_to(self, *dtypes: str) -> bool:
        """Whether its input is int8 and its output one of those. Its weights may have nine bits."""
        return self.input.dtype == "int8" and self.output.dtype in dtypes


class Gemm(_Sliding):
    """A convolution, or a dense layer seen as a 1x1 convolution whose pixels are its rows.

    As a GEMM, M is `pixels`, N is `group_filters` and K is `taps * depth`, for each group.
    """

    def __init__(self, node: Node, y: Axis, x: Axis, channels: int) -> None:
        super().__init__(node, y, x, channels)
        self.filters, *_, self.depth = node.inputs[1].shape  # depth: the channels of one filter
        self.groups = channels // self.depth
        self.group_filters = self.filters // self.groups
        # A microkernel packs `group_filters` at a time. Only a `FourBitGemm` has other values here.
        self.panels, self.repeated = self.groups, 0
        self.is_pointwise = y.is_identity and x.is_identity and self.groups == 1
        # More than the filters give, if the layer writes into a concatenation.
        self.output_pixel_bytes = self.output.shape[-1] * self.output.element_bytes
        self.is_few_vectors = self.is_pointwise and self.pixels <= _FEW_PIXELS
        self.is_depthwise = self.depth == 1 and self.filters == channels

    @property
    def has_channels_in_fours(self) -> bool:
        return self.depth % 4 == self.group_filters % 4 == self.output.shape[-1] % 4 == 0


class MergedGroups(Layer):
    """A grouped convolution of integers, seen as one group whose other weights are zero."""

    @property
    def has_channels_in_fours(self) -> bool:
        return self.gemm.has_channels_in_fours

    @cached_property
    def gemm(self) -> Gemm:
        assert isinstance(self.node.op, ops.Conv2D)
        source, weights, *bias = self.node.inputs
        (filters, *size, depth), channels = weights.shape, source.shape[3]
        groups, each = channels // depth, np.arange(filters)
        spread = np.zeros((filters, *size, groups, depth), weights.dtype)
        spread[each, :, :, each * groups // filters] = weights.value
        value = spread.reshape(filters, *size, channels)
        merged = Tensor.constant(weights.name, value, weights.type.quantization)
        window = self.node.op.window(self.node.inputs)
        node = replace(self.node, inputs=(source, merged, *bias))
        return Gemm(node, window.y, window.x, channels)


class Window(_Sliding):
    """A window over each channel by itself: a depthwise convolution or a pool.

    "dwconv" has two near relatives. In "fan_out" each channel has `multiplier` filters. In
    "fan_in", for integers only, each filter has `depth` channels, as an SVDF's rank gives.
    """

    def __init__(self, node: Node, y: Axis, x: Axis, function: WindowFunction) -> None:
        super().__init__(node, y, x, node.inputs[0].shape[3])
        self.y, self.x = y, x = self.lengthwise  # a call serves many pixels only along a line
        self.function, self.filters = function, node.output.shape[3]
        self.multiplier = max(self.filters // self.channels, 1)
        self.depth = max(self.channels // self.filters, 1)
        self.has_weights = function not in ("maxpool", "avgpool")
        self.output_pixel_bytes = self.filters * self.output.element_bytes
        self.stride_bytes = x.stride * self.pixel_bytes  # from one pixel's window to the next
        self.is_padded = any((y.before, y.after, x.before, x.after))

    @property
    def has_channels_in_fours(self) -> bool:
        return self.channels % 4 == self.filters % 4 == 0


def layers(node: Node) -> Iterator[Layer]:
    op, source = node.op, node.inputs[0].type
    if isinstance(op, ops.FullyConnected):
        yield Gemm(node, Axis(1, 1), Axis(1, 1), node.inputs[1].shape[1])
    elif isinstance(op, ops.Conv2D | ops.MaxPool2D | ops.AveragePool2D):
        window, channels = op.window(node.inputs), source.shape[3]
        y, x = window.y, window.x
        # Drivers count strides and padding in bytes, where reference kernels count pixels.
        pixels = max(axis.before + axis.inputs + axis.after + axis.stride for axis in (y, x))
        if pixels * channels * source.element_bytes > _MAX_LINE_BYTES:
            return
        if not isinstance(op, ops.Conv2D):
            yield Window(node, y, x, "maxpool" if isinstance(op, ops.MaxPool2D) else "avgpool")
            return
        yield (gemm := Gemm(node, y, x, channels))
        is_small = gemm.filters * gemm.taps * channels <= _MOST_MERGED_WEIGHTS
        most = _MOST_MERGED_DEPTHWISE if gemm.is_depthwise else _MOST_MERGED_CHANNELS
        if source.quantization and is_small and gemm.depth < channels <= most:
            yield MergedGroups(node)
        if gemm.is_depthwise:
            yield Window(node, y, x, "dwconv")
        elif gemm.depth == 1:
            yield Window(node, y, x, "fan_out")
        elif source.quantization and gemm.group_filters == 1 and gemm.depth <= _MOST_FAN_IN:
            yield Window(node, y, x, "fan_in")
