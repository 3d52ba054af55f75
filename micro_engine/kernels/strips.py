"""Convolution through a strip: a few output pixels' worth of input, copied into scratch.

The strip has a segment for each row of the window, in which neighbouring windows share their
columns, so nothing is copied twice along a line. A dilated or grouped window, whose row is not one
run of memory, has a segment for each tap. Padding is written into the strip, so the inner loops
never test a border. An instruction set supplies those loops, and this module the C around them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from micro_engine import ops
from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import image_rows, matching_rows, sequence_rows
from micro_engine.ops.activation import stored_bounds
from micro_engine.ops.window import Axis, Window
from micro_engine.program import Code

_SCRATCH_BUDGETS = (0, 320, 1280)  # in bytes; lowering weighs their speed against their size
_ROOMY_BYTES = 4096
_SEGMENT_ELEMENTS = 40  # starting a segment costs about as much as copying this many

_stored_bounds = lru_cache(maxsize=1)(stored_bounds)  # a layer makes many offers in a row


@dataclass(frozen=True)
class Product:
    """The sizes of a convolution, or of a dense layer seen as a 1x1 convolution."""

    window: Window
    images: int
    channels: int  # of the input
    depth: int  # the channels that one filter reads
    filters: int

    @classmethod
    def of(cls, node: Node) -> "Product":
        source, (filters, *_, depth) = node.inputs[0], node.inputs[1].shape
        if isinstance(node.op, ops.Conv2D):
            window = node.op.window(node.inputs)
            return cls(window, source.shape[0], source.shape[3], depth, filters)
        return cls(Window(Axis(1, 1), Axis(1, 1)), source.type.size // depth, depth, depth, filters)

    @property
    def groups(self) -> int:
        return self.channels // self.depth

    @property
    def is_pointwise(self) -> bool:
        return self.window.y.is_identity and self.window.x.is_identity and self.groups == 1

    @property
    def is_depthwise(self) -> bool:
        return self.depth == 1 and self.filters == self.channels

    @property
    def pixels(self) -> int:
        return self.images * self.window.y.outputs * self.window.x.outputs


@dataclass(frozen=True)
class Strip:
    """Sizes count elements. A filter's weights are `segments` runs of `length`, in OHWI order."""

    product: Product
    pixels: int  # the outputs that one filling serves
    element_bytes: int
    lines: int = 1  # the output lines that it serves, which then share their input rows too

    @cached_property
    def window(self) -> Window:
        """An image one pixel wide is read as one line, which is the same memory."""
        y, x = self.product.window.y, self.product.window.x
        return Window(x, y) if x.inputs == 1 and x.is_identity else Window(y, x)

    @property
    def is_sequence(self) -> bool:
        """Whether all is one line. Its rows are then pixels, if a loop can take single ones."""
        return self.product.images == self.window.y.inputs == 1 and self.window.y.is_identity

    @property
    def separate_taps(self) -> int:
        """The segments for each row of the window."""
        is_one_run = self.window.x.dilation == 1 and self.product.groups == 1
        return 1 if is_one_run else self.window.x.taps

    @property
    def segments(self) -> int:
        return self.window.y.taps * self.separate_taps

    @property
    def height(self) -> int:
        """The segments that one filling writes."""
        return self.segments + (self.lines - 1) * self.window.y.stride

    @property
    def length(self) -> int:
        """What one window reads of a segment."""
        return self.window.x.taps // self.separate_taps * self.product.depth

    @property
    def step(self) -> int:
        """From one output pixel's window to the next."""
        return self.product.channels * (1 if self.product.is_pointwise else self.window.x.stride)

    @property
    def pitch(self) -> int:
        """From one segment to the next."""
        span = self.window.x.taps // self.separate_taps * self.product.channels
        return -(-((self.pixels - 1) * self.step + span) // 4) * 4

    @property
    def bytes(self) -> int:
        """With room for loops that read a little past a window, against weights of zero."""
        return (self.height * self.pitch + 4) * self.element_bytes

    @property
    def line(self) -> int:
        """The output pixels that follow one another in the input as well."""
        return self.product.pixels if self.product.is_pointwise else self.window.x.outputs

    @property
    def fillings(self) -> int:
        down = 1 if self.product.is_pointwise else -(-self.window.y.outputs // self.lines)
        across = -(-self.line // self.pixels)
        return down * across * (1 if self.product.is_pointwise else self.product.images)


def strips(product: Product, element_bytes: int, tile: int) -> Iterator[Strip]:
    """Strips of several sizes, each for a multiple of `tile` pixels."""
    least = Strip(product, tile, element_bytes)
    each_tile = max(replace(least, pixels=2 * tile).bytes - least.bytes, 1)
    needed = -(-least.line // tile)
    affordable = (1 + max(budget - least.bytes, 0) // each_tile for budget in _SCRATCH_BUDGETS)
    for tiles in dict.fromkeys(-(-needed // -(-needed // most)) for most in affordable):
        yield replace(least, pixels=tiles * tile)


def roomy_strip(product: Product, element_bytes: int, tile: int) -> Strip:
    """The shape that copies least, within a share of the RAM that the layer's tensors take."""
    least = Strip(product, tile, element_bytes)
    y, x = least.window.y, least.window.x
    tensors = (
        product.images * y.inputs * x.inputs * product.channels + product.pixels * product.filters
    )
    budget = min(max(tensors // 3, _SCRATCH_BUDGETS[-1]), _ROOMY_BYTES)
    shares_rows = y.dilation == 1 and y.stride < y.taps and least.separate_taps == 1

    def copying(strip: Strip) -> int:
        return strip.fillings * strip.height * (strip.pitch + _SEGMENT_ELEMENTS)

    needed = -(-least.line // tile)
    widths = {-(-needed // parts) * tile for parts in range(1, min(needed, 32) + 1)}
    heights = range(1, min(y.outputs, 8) + 1 if shares_rows else 2)
    shapes = [Strip(product, w, element_bytes, h) for w in sorted(widths) for h in heights]
    narrow = list(strips(product, element_bytes, tile))
    return min([*narrow, *(strip for strip in shapes if strip.bytes <= budget)], key=copying)


class Loops(NamedTuple):
    """The functions that the C calls."""

    load: Code  # (void *strip, const int8_t *input, int32_t count)
    fill: Code  # (void *strip, int32_t value, int32_t count)
    tiles: Code | None  # (const void *strip, const void *weights, int8_t *out, int32_t tiles)
    singles: Code | None  # the same, pixel by pixel, for those that are left
    tile: int


def offer_strip(
    node: Node, strip: Strip, loops: Loops, weights: Operand, *, cost: float, value_dependent: bool
) -> Candidate:
    """`weights` has a part for each group, which opens with its own size in bytes, as an int32.

    The loops saturate to int8, and the C applies any narrower bounds.
    """
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    product, source, window = strip.product, node.inputs[0], strip.window
    low, high = _stored_bounds(node.op.activation, node.output.type)
    parameters: dict[str, object] = {
        "channels": product.channels,
        "filters": product.filters,
        "pixels": strip.pixels,
        "tile": loops.tile,
        "element_bytes": strip.element_bytes,
        "low": low,
        "high": high,
    }
    if product.is_pointwise:
        kind, used = "pointwise", [loops.load, loops.tiles, loops.singles]
        rows = matching_rows(product.pixels, [source], node.output, reads_first=True)
        cost += 60 * strip.fillings
    else:
        used = [loops.load, loops.fill, loops.tiles, loops.singles]
        if strip.is_sequence and loops.singles:
            kind, rows = "sequence", sequence_rows(source, node.output, window.x)
        else:
            kind, rows = "convolution", image_rows(source, node.output, window, strip.lines)
        cost += (90 * strip.lines + 60 * strip.height) * strip.fillings
        parameters |= {
            "y": window.y,
            "x": window.x,
            "separate_taps": strip.separate_taps,
            "span": window.x.taps // strip.separate_taps,
            "pitch": strip.pitch,
            "lines": strip.lines,
            "depth": product.depth,
            "group_filters": product.filters // product.groups,
            "padding": source.type.zero_point,
        }
    return offer_with_loops(
        kind,
        parameters,
        [source, weights],
        used,
        cost=cost,
        rows=replace(rows, keeps_scratch=False),
        scratch_bytes=strip.bytes,
        value_dependent=value_dependent,
    )
