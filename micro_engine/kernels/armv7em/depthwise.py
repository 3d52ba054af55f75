"""Depthwise convolution: which loop suits a layer, what it costs, and its weights."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.armv7em.depthwise_taps import Taps, taps_loop
from micro_engine.kernels.armv7em.depthwise_walk import can_walk, walk_loop
from micro_engine.kernels.armv7em.requantize import ByteForm, Fitted, forms
from micro_engine.kernels.blocks import as_bytes, block_filters, block_steps, stream
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.strips import Product
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.kernels.windows import offer_lines, offer_taps


def candidates(node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or not (product := Product.of(node)).is_depthwise:
        return
    sums, y, x = Sums.of(node), product.window.y, product.window.x
    for form in forms(sums):
        if y.taps == 3 and can_walk(x, product.channels, adjacent=False):
            yield _walk(node, product, sums, form)
        if product.channels >= 4:
            taps = Taps(y.taps * x.taps, product.channels, x.stride * product.channels, form)
            block = 21 * -(-taps.count // 2) + 30 + 4 * form.cycles
            yield offer_taps(
                node,
                taps_loop(taps),
                partial(_pack_taps, sums, form),
                cost=product.pixels * -(-product.channels // 4) * block,
                value_dependent=form.value_dependent,
            )


def _walk(node: Node, product: Product, sums: Sums, form: ByteForm) -> Candidate:
    y, x, channels = product.window.y, product.window.x, product.channels
    fitted = isinstance(form, Fitted)
    # The second loop doubles the code, so it has to save enough to be worth that.
    inner_outputs = (y.outputs - y.before - y.after) * x.outputs * channels
    adjacent = fitted and y.dilation == 1 and inner_outputs > 2000 and can_walk(x, channels, True)
    each = 7 + 5 * x.stride + form.cycles + (1 if adjacent else 3 if fitted else 9)
    return offer_lines(
        node,
        walk_loop(x, channels, form, False),
        walk_loop(x, channels, form, True) if adjacent else None,
        partial(_pack_walk, sums, form, node.inputs[0].type.zero_point),
        cost=product.images * y.outputs * channels * (26 + x.outputs * each),
        value_dependent=form.value_dependent,
    )


def _pack_walk(sums: Sums, form: ByteForm, padding: int) -> Array | None:
    last = sums.weights[:, 8] << 16
    if not (words := form.words(sums, near=last, span=1 << 16)):
        return None
    halves = sums.weights[:, [0, 3, 1, 4, 2, 5, 6, 7]]
    if isinstance(form, Fitted):
        rest = [words.start, words.first, words.second]
    else:
        rest = [last, words.first, words.second, words.start]
    header = (padding & 0xFFFF) * 0x10001, sums.zero_point
    return stream(header, as_bytes(halves, "<i2"), as_bytes(np.stack(rest, 1)))


def _pack_taps(sums: Sums, form: ByteForm) -> Array | None:
    if not (words := form.words(sums)):
        return None
    blocks = block_filters(len(sums.weights), 4)
    weights = np.pad(sums.weights, ((0, 0), (sums.weights.shape[1] % 2, 0)))[blocks]
    # [block, half, channel, pair, tap] to the order in which PKHBT leaves the inputs.
    weights = weights.reshape(len(blocks), 2, 2, -1, 2).transpose(0, 3, 1, 4, 2)
    return stream(
        [sums.zero_point],
        as_bytes(words.start[blocks]),
        as_bytes(weights, "i1"),
        as_bytes(np.stack([words.first, words.second], 1)[blocks]),
        as_bytes(block_steps(blocks)),
    )
