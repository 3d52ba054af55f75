"""Convolutions and dense layers whose weights are stored two to a byte."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from micro_engine.graph import Array, Node, Tensor
from micro_engine.kernels.layers import sliding
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.packing import block_filters
from micro_engine.ops.product import has_four_bits
from micro_engine.ops.traits import traits_of

# With fewer weights, in all or in a filter, the code and the headers take about what is saved.
_LEAST_WEIGHTS, _LEAST_FILTER_WEIGHTS = 512, 16
_PANEL_WEIGHTS = (512, 2048, 8192)  # the sizes of panel that are worth trying, at most
_MOST_STAGED_WEIGHTS = 32 * 1024
_PANEL_FILTERS = 4  # a panel has a multiple of this many, which fills every microkernel's blocks


class FourBitGemm(Gemm):
    """A `Gemm` of integers whose weights all lie in [-8, 7].

    Its filters are unpacked a panel at a time, and a microkernel sees each panel as it would see
    a group. All panels have `panel` filters, so the last one may step back and repeat some of its
    neighbour's. `node` and `filters` then have those twice.
    """

    def __init__(self, whole: Gemm, panel: int) -> None:
        node, repeated = whole.node, -whole.filters % panel
        if repeated:
            order = block_filters(whole.filters, panel).ravel()
            source, *constants = node.inputs
            node = replace(node, inputs=(source, *(_taken(each, order) for each in constants)))
        super().__init__(node, whole.y, whole.x, whole.channels)
        self.group_filters, self.panels, self.repeated = panel, self.filters // panel, repeated
        self.k = self.taps * self.depth  # the weights of one filter
        if not repeated:
            self.requantization = whole.requantization

    @property
    def is_too_large_to_stage(self) -> bool:
        """Whether it is one panel that would take much scratch, and smaller ones are to be had."""
        is_large = self.filters * self.k > _MOST_STAGED_WEIGHTS
        return self.panels == 1 and is_large and self.filters > _PANEL_FILTERS

    @property
    def has_channels_in_fours(self) -> bool:
        return super().has_channels_in_fours and self.repeated % 4 == 0


def stores_nibbles(node: Node) -> bool:
    """Whether the node is a layer whose weights have four bits, and are worth storing so."""
    return _whole(node) is not None


def four_bit_layers(node: Node) -> Iterator[FourBitGemm]:
    """If it `stores_nibbles`, the node in panels of each size. A group is not split."""
    if whole := _whole(node):
        k = whole.taps * whole.depth
        sizes = [_panel(whole.filters, most // k) for most in _PANEL_WEIGHTS if whole.groups == 1]
        for panel in dict.fromkeys([*sizes, whole.group_filters]):
            yield FourBitGemm(whole, panel)


def _whole(node: Node) -> Gemm | None:
    """Where a group has a single channel or a single filter, as in a depthwise layer, the
    microkernels that are fast at it take no panels."""
    if not all(tensor.type.size for tensor in (*node.inputs, *node.outputs)):
        return None
    whole = next(sliding.layers(node), None) if traits_of(node).has_filters else None
    if not isinstance(whole, Gemm) or not whole.input.quantization:
        return None
    k, is_channelwise = whole.taps * whole.depth, 1 in (whole.depth, whole.group_filters)
    is_small = k < _LEAST_FILTER_WEIGHTS or k * whole.filters < _LEAST_WEIGHTS
    if is_small or (is_channelwise and whole.groups > 1):
        return None
    return whole if has_four_bits(node.inputs[1]) else None


def _panel(filters: int, most: int) -> int:
    """Of the sizes from half of `most` up to it, the largest of those that repeat least."""
    most = max(most - most % _PANEL_FILTERS, _PANEL_FILTERS)
    if filters <= most:
        return filters
    return min(range(most, most // 2 - 1, -_PANEL_FILTERS), key=lambda size: -filters % size)


def _taken(constant: Tensor, filters: Array) -> Tensor:
    """The weights or the biases of those filters."""
    found = constant.type.quantization
    if found and found.axis is not None:
        scales, zero_points = (
            tuple(np.take(each, filters).tolist()) for each in (found.scales, found.zero_points)
        )
        found = replace(found, scales=scales, zero_points=zero_points)
    return Tensor.constant(constant.name, constant.value[filters], found)
