"""Float convolution and dense layers: each input is multiplied by a block of filters' weights."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import cache, partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.blocks import as_bytes, block_filters, stream
from micro_engine.kernels.byte_views import in_bytes, is_float, reading
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.floats.unit import FLOAT, Registers, Unit
from micro_engine.kernels.nests import products
from micro_engine.kernels.nests.direct import offer_dense
from micro_engine.kernels.nests.products import OUT, STREAM, Walk
from micro_engine.kernels.strips import Loops, Product, offer_strip, strips
from micro_engine.kernels.thumb import Stack, add_constant
from micro_engine.ops.activation import Activation
from micro_engine.ops.product import biases
from micro_engine.program import Code


def candidates(unit: Unit, node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    if not is_float(node):
        return
    product = Product.of(view := in_bytes(node))
    filters = product.filters // product.groups // FLOAT
    if filters < unit.lanes or (product.groups > 1 and Product.of(node).is_depthwise):
        return
    tiles = [
        _Tile(unit, pixels, min(width, filters // unit.lanes), node.op.activation)
        for pixels, width in unit.tiles
    ]
    if product.is_pointwise:
        walk = Walk.in_place(product.depth, product.filters)
        tile = min(tiles, key=lambda tile: tile.cycles(walk, product.pixels))
        yield offer_dense(
            node,
            _loop(tile, walk),
            tile.pixels,
            partial(pack, node, tile.filters, filters),
            cost=tile.cycles(walk, product.pixels),
            value_dependent=False,
        )
        return

    least = next(strips(product, element_bytes=1, tile=1))
    tile = min(tiles, key=lambda tile: tile.cycles(Walk.through(least, 1), least.line))
    # A float strip outgrows the usual budgets at once, so a longer one is offered too.
    sizes = tile.pixels, tile.pixels * min(4, -(-least.line // tile.pixels))
    for strip in dict.fromkeys(strip for size in sizes for strip in strips(product, 1, size)):
        walk = Walk.through(strip, tile.pixels)
        cost = product.groups * product.pixels // strip.line * tile.cycles(walk, strip.line)
        copying = strip.segments * strip.pitch / FLOAT * unit.add_cycles / unit.lanes
        offered = offer_strip(
            view,
            strip,
            Loops(*unit.moves(), None, _loop(tile, walk), tile=1),
            partial(pack, node, tile.filters, filters),
            cost=cost + strip.fillings * (copying + 60 * product.groups),
            value_dependent=False,
        )
        yield reading(node, offered)


def pack(node: Node, block: int, group: int) -> Array:
    """For each group, its size, and for each block the biases and then the weights of each step."""
    filters = node.inputs[1].value
    rows = np.column_stack([biases(node), filters.reshape(len(filters), -1)])
    parts = (first + block_filters(group, block) for first in range(0, len(rows), group))
    return np.concatenate(
        [stream([], as_bytes(rows[blocks].swapaxes(1, 2), "<f4")) for blocks in parts]
    )


@dataclass(frozen=True)
class _Tile:
    unit: Unit
    pixels: int
    width: int  # the registers of one pixel's sums
    activation: Activation

    depth = FLOAT
    upper_half = True

    @property
    def filters(self) -> int:
        return self.width * self.unit.lanes

    @property
    def outputs(self) -> int:
        return self.filters * FLOAT

    @property
    def unrolled(self) -> int:
        return self.unit.unrolled

    def cycles(self, walk: Walk, count: int) -> float:
        def block(pixels: int) -> float:
            step = self.unit.step_cycles(pixels, self.width)
            return walk.segments * walk.length / FLOAT * step + 7 * pixels * self.width + 10

        each = count // self.pixels * block(self.pixels) + count % self.pixels * block(1)
        return -(-walk.outputs // self.outputs) * each

    def prepare(self, stack: Stack) -> Lines:
        yield f"adds {STREAM}, #4"

    def point(self, pixels: int, walk: Walk, stack: Stack) -> Lines:
        return products.point_at_neighbours(pixels, walk)

    def start(self, pixels: int) -> Lines:
        for pixel, sums in enumerate(self._sums(pixels)):
            yield from self.unit.load(sums, STREAM, advance=pixel == pixels - 1)

    def run(self, pixels: int, offsets: Sequence[int], advance: int, ragged: bool) -> Lines:
        yield from self.unit.product_steps(self._sums(pixels), offsets)
        yield from products.advance_pixels(pixels, advance)

    def finish(self, pixels: int, walk: Walk, stack: Stack) -> Lines:
        return self.unit.activate(self.unit.registers[-pixels * self.width :], self.activation)

    def store(self, pixels: int, walk: Walk) -> Lines:
        first, *others = self._sums(pixels)
        for pixel, sums in enumerate(others, 1):
            yield from add_constant("r0", OUT, pixel * walk.output_step)
            yield from self.unit.store(sums, "r0")
        yield from self.unit.store(first, OUT)

    def _sums(self, pixels: int) -> list[Registers]:
        last = self.unit.registers[-pixels * self.width :]
        return [last[start : start + self.width] for start in range(0, len(last), self.width)]


@cache
def _loop(tile: _Tile, walk: Walk) -> Code:
    segments, *sizes, _ = astuple(walk)
    return tile.unit.with_stand_in(
        products.product_loop(f"{tile.unit.name}_product", tile, walk),
        "product",
        tile.activation,
        segments,
        *(size // FLOAT for size in sizes),
        tile.filters,
    )
