"""Int8 convolution and dense layers: the tiles that suit them, their cost and their weights."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import cache, partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.blocks import as_bytes, block_filters, stream
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.helium.moves import VECTOR, copy, fill
from micro_engine.kernels.helium.product_tile import Gather, Int8Tile
from micro_engine.kernels.helium.requantize import LANES, STAND_IN, Form, constants, forms
from micro_engine.kernels.nests.direct import offer_dense
from micro_engine.kernels.nests.products import Walk, product_loop
from micro_engine.kernels.nests.stand_ins import helper, with_stand_in
from micro_engine.kernels.strips import Loops, Product, Strip, offer_strip, strips
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.program import Code

_MAX_GATHERED = 32  # segments, whose copies are unrolled
_LEAST_GROUP_DEPTH = 4  # each tap of a group takes a whole vector of weights in flash


def candidates(node: Node) -> Iterator[Candidate]:
    if not node.output.type.size or not (is_int8(node) or _widens_to_int16(node)):
        return
    product, sums = Product.of(node), Sums.of(node)
    for form in forms(sums):
        if product.is_pointwise:
            yield _in_place(node, product, sums, form)
        elif product.groups == 1 or product.depth >= _LEAST_GROUP_DEPTH:
            for strip in strips(product, element_bytes=1, tile=2):
                yield _through_strip(node, strip, sums, form)


def _widens_to_int16(node: Node) -> bool:
    """A dense layer with int8 operands and a plain int16 result, like the gates of an LSTM."""
    types = [tensor.dtype for tensor in (*node.inputs[:2], node.output)]
    plain = isinstance(node.op, ops.FullyConnected) and node.op.activation == "none"
    return types == ["int8", "int8", "int16"] and plain and node.output.type.zero_point == 0


def _in_place(node: Node, product: Product, sums: Sums, form: Form) -> Candidate:
    element, last_bytes = node.output.type.element_bytes, (product.depth - 1) % VECTOR + 1
    walk = Walk.in_place(product.depth, product.filters * element)
    tile = _best_tile(Int8Tile(2, LANES, form, last_bytes, element=element), walk, product.pixels)
    return offer_dense(
        node,
        _loop(tile, walk),
        tile.pixels,
        partial(_pack, sums, tile, walk),
        cost=_cycles(tile, walk, product.pixels),
        value_dependent=form.value_dependent,
    )


def _through_strip(node: Node, strip: Strip, sums: Sums, form: Form) -> Candidate:
    product, walk, gather = strip.product, Walk.through(strip, tile=2), None
    cost = strip.fillings * strip.segments * strip.pitch / 4
    if product.groups == 1 and walk.length < VECTOR and walk.segments <= _MAX_GATHERED:
        joined = replace(walk, segments=1, length=walk.segments * walk.length, pitch=0)
        saved = (_steps(walk) - _steps(joined)) * 2 * walk.outputs
        if saved > (copying := 4 * walk.segments):
            gather, walk = Gather(walk, strip.bytes), joined
            cost += product.pixels * copying
    tile = _best_tile(Int8Tile(2, LANES, form, gather=gather), walk, strip.line)
    cost += product.groups * product.pixels // strip.line * _cycles(tile, walk, strip.line)
    offered = offer_strip(
        node,
        strip,
        Loops(copy(), fill(), None, _loop(tile, walk), tile=1),
        partial(_pack, sums, tile, walk),
        cost=cost + 30 * product.groups * strip.fillings,
        value_dependent=form.value_dependent,
    )
    return replace(offered, scratch_bytes=gather.end if gather else strip.bytes + VECTOR)


def _best_tile(pair: Int8Tile, walk: Walk, pixels: int) -> Int8Tile:
    if pixels > 1:
        return pair
    tiles = (replace(pair, pixels=1, filters=filters) for filters in (LANES, 2 * LANES))
    return min(tiles, key=lambda tile: _cycles(tile, walk, pixels))


def _steps(walk: Walk) -> int:
    return walk.segments * -(-walk.length // VECTOR)


def _cycles(tile: Int8Tile, walk: Walk, count: int) -> float:
    def one_tile(pixels: int) -> float:
        sums = pixels * tile.filters
        step = 2 * max(sums, pixels + tile.filters)
        block = _steps(walk) * step + sums * (2 + tile.form.value / LANES) + 10
        return 12 + -(-walk.outputs // tile.outputs) * block

    return count // tile.pixels * one_tile(tile.pixels) + count % tile.pixels * one_tile(1)


@cache
def _loop(tile: Int8Tile, walk: Walk) -> Code:
    source = tile.gather.strip if tile.gather else walk
    spacing = source.length if tile.gather else -(-walk.length // VECTOR) * VECTOR
    return with_stand_in(
        product_loop("helium_product", tile, walk),
        "helium",
        helper("helium", "int8_product", STAND_IN),
        *astuple(source)[:-1],
        tile.filters,
        spacing,
        tile.element,
        tile.form.shifts_left,
    )


def _pack(sums: Sums, tile: Int8Tile, walk: Walk) -> Array:
    weights = sums.weights.astype(np.int8).reshape(-1, walk.segments, walk.length)
    weights = np.pad(weights, ((0, 0), (0, 0), (0, -walk.length % VECTOR)))
    weights = weights.reshape(len(weights), -1, VECTOR)
    group = walk.outputs // tile.element
    in_group = block_filters(group, tile.filters)
    blocks = np.concatenate([first + in_group for first in range(0, len(weights), group)])
    body = np.hstack(
        [
            as_bytes(sums.bias[blocks]),
            as_bytes(weights[blocks].swapaxes(1, 2), "i1"),
            constants(tile.form, sums, blocks),
        ]
    )
    groups = np.split(body, len(blocks) // len(in_group))
    return np.concatenate([stream([sums.zero_point], group) for group in groups])
