"""Offers the loops of `field_loops`, which take two bytes of flash for each weight."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.armv7em.field_loops import (
    FIELD_BITS,
    FILTERS,
    PIXELS,
    field_loop,
    pair_pixels,
    pair_runs,
)
from micro_engine.kernels.armv7em.product_loops import Walk, loop_turns
from micro_engine.kernels.armv7em.requantize import ByteForm, Fitted, forms
from micro_engine.kernels.blocks import as_bytes, block_filters, block_steps, stream
from micro_engine.kernels.candidate import Candidate, Operand
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import image_rows, matching_rows
from micro_engine.kernels.strips import Product, Strip, roomy_strip, strips
from micro_engine.kernels.sums import Sums, is_int8

_UNROLLED = 36  # steps: a body of about 1 KiB
_DEPTHS = range(9, 400)  # with fewer products the fields cost more than they save
_LEAST_PIXELS = 24
_MOST_CHANNELS = 400  # keeps a tile's other pixels within reach of immediate offsets


def candidates(node: Node) -> Iterator[Candidate]:
    if not is_int8(node):
        return
    product = Product.of(node)
    strip = Strip(product, PIXELS, element_bytes=4)
    if (
        product.groups > 1
        or strip.separate_taps > 1
        or strip.segments * strip.length not in _DEPTHS
        or product.pixels < _LEAST_PIXELS
        or not FILTERS <= product.filters <= _MOST_CHANNELS
        or strip.step > _MOST_CHANNELS
        or (strip.is_sequence and not product.is_pointwise)
    ):
        return
    sums = Sums.of(node)
    *_, strip = strips(product, element_bytes=4, tile=PIXELS)
    if not product.is_pointwise:
        strip = roomy_strip(product, element_bytes=4, tile=PIXELS)
    for form in forms(sums)[:-1]:
        yield replace(_offer(node, strip, sums, form), extra_flash=sums.weights.size)


def _offer(node: Node, strip: Strip, sums: Sums, form: ByteForm) -> Candidate:
    product, source = strip.product, node.inputs[0]
    pitch = 4 * strip.pitch if strip.segments > 1 else 0
    walk = Walk(strip.segments, strip.length, pitch, 4 * strip.step, _UNROLLED)
    tiles = product.pixels // strip.line * -(-strip.line // PIXELS)
    block = 9 * sums.weights.shape[1] + 8 * loop_turns(walk) + 56 + 12 * form.cycles
    cost: float = (
        tiles * -(-product.filters // FILTERS) * (block + 24 * (not isinstance(form, Fitted)))
    )
    parameters: dict[str, object] = {
        "channels": product.channels,
        "filters": product.filters,
        "pixels": strip.pixels,
        "low": sums.low,
        "high": sums.high,
    }
    inputs: list[Operand] = [source, partial(_pack, sums, form)]
    if product.is_pointwise:
        driver, load, tile_bytes = "paired_pointwise", pair_pixels(product.depth), 8 * strip.step
        rows = matching_rows(product.pixels, [source], node.output, reads_first=True)
        strip_bytes = strip.pixels // PIXELS * tile_bytes + PIXELS * product.channels
        cost += tiles * 8.2 * product.depth + 100 * strip.fillings
    else:
        driver, load, tile_bytes = "paired_convolution", pair_runs(), 4 * PIXELS * strip.step
        rows, strip_bytes = image_rows(source, node.output, strip.window, strip.lines), strip.bytes
        cost += strip.fillings * (
            120 * strip.lines + strip.height * (200 + 4.9 * (strip.pitch - strip.step))
        )
        parameters |= {
            "y": strip.window.y,
            "x": strip.window.x,
            "pitch": strip.pitch,
            "lines": strip.lines,
        }
        inputs += [np.full(strip.pitch, source.type.zero_point, np.int8)]
    return offer_with_loops(
        driver,
        parameters,
        inputs,
        [load, field_loop(walk, tile_bytes, product.filters, form)],
        cost=cost,
        rows=replace(rows, keeps_scratch=False),
        scratch_bytes=strip_bytes + PIXELS * product.filters,
        value_dependent=True,
    )


def _pack(sums: Sums, form: ByteForm) -> Array | None:
    least, greatest = sums.extremes
    if not (words := form.words(sums, near=-least, span=1 << 18)):
        return None
    start, finish = words.start, [words.first, words.second]
    if not isinstance(form, Fitted):
        start, finish = -least, [words.start + least, *finish]
    blocks = block_filters(len(start), FILTERS)
    a, b, top = blocks[:, 0::2], blocks[:, 1::2], greatest + start
    if top.max() >> FIELD_BITS or (top[a] + 2 * top[b]).max() >> FIELD_BITS + 1:
        return None
    first = start.astype(np.uint64)
    starts = first[a] + (first[a] + 2 * first[b] << FIELD_BITS) + (first[b] << 2 * FIELD_BITS + 1)
    weights = sums.weights[a] + (sums.weights[b] << FIELD_BITS + 1)
    finishes = np.stack(finish, 1)[blocks]
    return stream(
        [len(start), sums.zero_point],
        as_bytes(starts, "<u8"),
        as_bytes(weights.swapaxes(1, 2)),
        as_bytes(finishes[:, :2]),
        as_bytes(block_steps(blocks)),
        as_bytes(finishes[:, 2:]),
    )
