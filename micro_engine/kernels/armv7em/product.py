"""Convolution and dense layers: which loops suit a layer, what they cost, and their weights."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import product as combinations

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.armv7em.product_loops import (
    Block,
    Walk,
    dense_loop,
    loop_turns,
    strip_loop,
)
from micro_engine.kernels.armv7em.requantize import RAISED_BITS, Form, Short, Words, forms
from micro_engine.kernels.armv7em.widen import fill, moves, widen
from micro_engine.kernels.blocks import as_bytes, block_filters, block_steps, stream
from micro_engine.kernels.byte_views import fits_in_bytes, in_bytes, reading
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.strips import Loops, Product, Strip, offer_strip, roomy_strip, strips
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.ops.activation import stored_bounds
from micro_engine.ops.product import biases, is_wide

_UNROLLED = 24  # steps of two pixels: a body of about 1 KiB, the size of a flash cache
_UNROLLED_SINGLE = 8
_MAX_PIXEL_BYTES = 3600  # keeps a second pixel within reach of an immediate offset
_SHUFFLE = np.array([0, 2, 1, 3])


def candidates(node: Node) -> Iterator[Candidate]:
    source, product = node.inputs[0].type, Product.of(node)
    if is_int8(node) and product.is_depthwise and product.channels >= 4:
        return  # it has better kernels of its own
    if not is_int8(node) and not _is_short(node):
        return
    sums, view = Sums.of(node), in_bytes(node)
    geometry = Product.of(view), 2 // source.element_bytes, 2
    shapes = list(strips(*geometry))
    if not product.is_pointwise:
        shapes = list(dict.fromkeys([*shapes, roomy_strip(*geometry)]))
    short = Short(is_wide(node.inputs), sums.low == 0, any_scale=bool((sums.shift > 0).any()))
    finishes: Sequence[Form] = forms(sums) if is_int8(node) else [short]
    for form, raw in combinations(finishes, (True, False)[source.dtype != "int8" :]):
        packer = _Packer(product, sums, form, raw)
        if product.is_pointwise and product.depth >= 4 and source.dtype == "int8":
            yield _dense(view, packer)
        for strip in shapes:
            yield reading(node, _through_strip(view, strip, packer))


def _is_short(node: Node) -> bool:
    """Whether it has int8 weights and an int16 output that the same loops compute exactly."""
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    source, filters, output = node.inputs[0].type, node.inputs[1], node.output.type
    if (filters.dtype, output.dtype) != ("int8", "int16") or not fits_in_bytes(node):
        return False
    if stored_bounds(node.op.activation, output) not in ((-32768, 32767), (0, 32767)):
        return False
    weight = np.abs(filters.value.astype(np.int64)).reshape(filters.shape[0], -1).sum(1)
    greatest = 32768 * weight + np.abs(biases(node).astype(float))
    fits = not is_wide(node.inputs) or greatest.max() < 1 << 31
    return bool(fits and (source.dtype == "int8" or source.zero_point == 0))


class _Packer:
    def __init__(self, product: Product, sums: Sums, form: Form, raw: bool) -> None:
        self.product, self.sums, self.form, self.raw = product, sums, form, raw
        self.filters = product.filters // product.groups
        self.value_dependent = raw or form.value_dependent

    @cached_property
    def words(self) -> Words | None:
        return self.form.words(self.sums, spare_bits=RAISED_BITS * self.raw)

    def block(self, pixels: int, most_filters: int) -> Block:
        stored = min(self.filters, most_filters)
        return Block(pixels, stored + stored % 2, stored, self.raw, self.form)

    def pack(self, block: Block, order: Array) -> Array | None:
        """`order` names the product in each place of each step, or is -1 for a weight of zero."""
        if not (words := self.words):
            return None
        weights = np.pad(self.sums.weights, ((0, 0), (0, 1)))[:, order.reshape(-1, 2)]
        blocks, parts = block_filters(self.filters, block.filters), []
        for first in range(0, self.product.filters, self.filters):
            columns = self._columns(first + blocks, weights, words)
            if not columns:
                return None
            header = self.product.filters * block.output_bytes, self.sums.zero_point
            parts.append(
                stream(header, *columns, as_bytes(block_steps(blocks) * block.output_bytes))
            )
        return np.concatenate(parts)

    def _columns(self, blocks: Array, weights: Array, words: Words) -> list[Array] | None:
        a, b = weights[blocks[:, 0::2]], weights[blocks[:, 1::2]]  # [block, pair, step, 2]
        halves = 256 * b + (a if self.raw else a & 255)
        starts, finish = words.start[blocks], np.stack([words.first, words.second], 1)[blocks]
        if self.raw:
            roomy = self.sums.stays_within(words.start, 32 - RAISED_BITS)
            if halves.min() < -(1 << 15) or not roomy[blocks[:, 1::2]].all():
                return None
            starts[:, 1::2] = (starts[:, 1::2] << RAISED_BITS) + starts[:, 0::2]
            finish[:, 1::2, 1] <<= self.form.raised_bits
        return [as_bytes(starts), as_bytes(halves.swapaxes(1, 2), "<i2"), as_bytes(finish)]


def _dense(node: Node, packer: _Packer) -> Candidate:
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    product, depth = packer.product, packer.product.depth
    low, high = stored_bounds(node.op.activation, node.output.type)
    block = min(
        (packer.block(1, filters) for filters in (8, 6, 4)),
        key=lambda block: _dense_cycles(block, product),
    )
    whole, tail = np.arange(depth // 4 * 4), np.arange(depth - 4, depth)
    order = np.concatenate([whole, np.where(tail < len(whole), -1, tail)[: 4 * bool(depth % 4)]])
    return offer_with_loops(
        "dense",
        {"depth": depth, "filters": node.output.shape[-1], "low": low, "high": high},
        [node.inputs[0], partial(packer.pack, block, order.reshape(-1, 4)[:, _SHUFFLE])],
        [dense_loop(block, depth)],
        cost=product.pixels * _dense_cycles(block, product),
        rows=matching_rows(product.pixels, [node.inputs[0]], node.output),
        value_dependent=packer.value_dependent,
    )


def _dense_cycles(block: Block, product: Product) -> float:
    word = 5 + block.filters * (4.25 if block.raw else 5.5)
    each = -(-product.depth // 4) * word + _block_cycles(block)
    return -(-product.filters // block.filters) * each


def _block_cycles(block: Block) -> float:
    """All that a block does beside its sums."""
    return 14 + block.filters * (3.5 + block.pixels * (block.form.cycles + 1.5))


def _through_strip(node: Node, strip: Strip, packer: _Packer) -> Candidate:
    """`node` and `strip` count the input in bytes, of which an int16 has two."""
    product, widens = strip.product, strip.element_bytes == 2
    length, pixel_bytes = strip.length * strip.element_bytes // 2, strip.step * strip.element_bytes
    steps, shuffled = -(-length // 2), widens and product.depth % 4 == 0
    order = np.arange(2 * steps)
    order = order.reshape(-1, 4)[:, _SHUFFLE].ravel() if shuffled else order
    firsts = length * np.arange(strip.segments)[:, None]
    order = np.where(order < length, firsts + order, -1)

    pitch = strip.element_bytes * strip.pitch if strip.segments > 1 else 0
    pair, single = packer.block(2, 4), packer.block(1, 4)
    has_pairs = strip.line > 1 and pixel_bytes <= _MAX_PIXEL_BYTES
    walks = {
        block: Walk(strip.segments, steps, pitch, pixel_bytes, unrolled)
        for block, unrolled in ((pair, _UNROLLED), (single, _UNROLLED_SINGLE))
    }
    # A 1x1 or a 1-D layer is called on any number of pixels, and any other on whole lines.
    has_singles = product.is_pointwise or strip.is_sequence or not has_pairs or strip.line % 2
    loops = Loops(
        *((widen(shuffled), fill()) if widens else moves()),
        strip_loop(pair, walks[pair]) if has_pairs else None,
        strip_loop(single, walks[single]) if has_singles else None,
        tile=2,
    )
    pairs = product.pixels // strip.line * (strip.line // 2) * has_pairs
    tiles = {pair: pairs, single: product.pixels - 2 * pairs}
    blocks = product.groups * -(-packer.filters // pair.filters)
    cost = sum(count * blocks * _strip_cycles(each, walks[each]) for each, count in tiles.items())
    cost += strip.fillings * strip.height * strip.pitch * (1.7 if shuffled else 2.6)
    weights = partial(packer.pack, pair, order)
    return offer_strip(
        node, strip, loops, weights, cost=cost, value_dependent=packer.value_dependent
    )


def _strip_cycles(block: Block, walk: Walk) -> float:
    step = 1 + block.pixels + block.filters * (1 + block.pixels + (0 if block.raw else 0.75))
    return walk.segments * walk.steps * step + 8 * (loop_turns(walk) - 1) + _block_cycles(block)
