"""Convolution, and dense layers on several rows: which loop suits, its cost, and its weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import function
from micro_engine.kernels.blocks import as_bytes, block_filters, block_steps, stream
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.rows import image_rows, matching_rows
from micro_engine.kernels.scalar import requantize
from micro_engine.kernels.scalar.machine import Machine
from micro_engine.kernels.scalar.product_loop import FIELD, Tile, product_loop
from micro_engine.kernels.strips import Product, Strip
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.program import Code, Rows

HEAVIEST = (1 << FIELD - 1) // 128 - 1  # the summed |w| of a chunk, so that its sum fits a field
_ALIGNMENT = 4  # of a chunk's steps, which keeps the stream's words aligned
_LONG_RUN = 32  # channels from which each tap is a run of its own, so that no edge is copied
_WORTH_A_LOOP = 0.88  # a block of fewer filters is more code, so it has to save this share


@dataclass(frozen=True)
class _Chunks:
    count: int
    steps: int  # in each

    @classmethod
    def of(cls, products: int, count: int) -> "_Chunks":
        return cls(count, -(-products // (count * _ALIGNMENT)) * _ALIGNMENT)

    def split(self, weights: Array) -> Array:
        """[filters, chunks, steps], with zeros at the end."""
        padded = np.pad(weights, ((0, 0), (0, self.count * self.steps - weights.shape[1])))
        return padded.reshape(len(weights), self.count, self.steps)


def candidates(machine: Machine, node: Node) -> Iterator[Candidate]:
    if not is_int8(node):
        return
    product, sums = Product.of(node), Sums.of(node)
    layer = _Layer(machine, node, product, sums)
    filters = _block(machine, product.filters // product.groups)
    for chunks, value_dependent in _chunkings(sums.weights):
        unrolled = min(math.gcd(chunks.steps, 8), machine.most_steps)
        for triples in (1, 2)[: 1 + (product.pixels >= 6)]:
            tile = Tile(triples, filters, unrolled, chunks.count > 1)
            yield layer.offer(tile, chunks, value_dependent)


def _block(machine: Machine, filters: int) -> int:
    def cycles(block: int) -> float:
        return -(-filters // block) * machine.product_cycles(4, block)

    most = min(len(machine.sums) // 4, filters)
    best = min(range(most, 0, -1), key=cycles)
    return best if cycles(best) < _WORTH_A_LOOP * cycles(most) else most


def _chunkings(weights: Array) -> Iterator[tuple[_Chunks, bool]]:
    """Chunks for any weights, and longer ones if these allow it: whether they depend on them."""
    products, sizes = weights.shape[1], np.abs(weights)
    safe = -(-products // (HEAVIEST // 128 // _ALIGNMENT * _ALIGNMENT))
    yield _Chunks.of(products, safe), False
    count = max(-(-int(sizes.sum(1).max()) // HEAVIEST), 1)
    while count < safe:
        chunks = _Chunks.of(products, count)
        if chunks.split(sizes).sum(2).max() <= HEAVIEST:
            yield chunks, True
            return
        count += 1 + count // 8


def _pack(product: Product, sums: Sums, chunks: _Chunks, block: int) -> Array:
    weights = chunks.split(sums.weights).reshape(product.filters, -1)
    records, filters = requantize.records(sums), product.filters // product.groups
    blocks = block_filters(filters, block)
    parts = [
        stream(
            (product.filters, chunks.steps, chunks.count),
            as_bytes(weights[first + blocks].swapaxes(1, 2), "i1"),
            as_bytes(records[first + blocks]),
            as_bytes(block_steps(blocks)),
        )
        for first in range(0, product.filters, filters)
    ]
    return np.concatenate(parts)


@cache
def _packer(machine: Machine) -> Code:
    return function(
        "pack_triples",
        "int32_t *strip, const int8_t *const *runs, int32_t count, int32_t pitch",
        "Packs each three runs of `count`, until a null one, into pairs of words `pitch` apart.",
        machine.pack(),
    )


@dataclass(frozen=True)
class _Layer:
    machine: Machine
    node: Node
    product: Product
    sums: Sums

    def offer(self, tile: Tile, chunks: _Chunks, value_dependent: bool) -> Candidate:
        machine, product, narrow = self.machine, self.product, replace(tile, triples=1)
        wide_tiles = product.pixels // 6 * (tile.triples == 2)
        narrow_tiles = -(-(product.pixels - 6 * wide_tiles) // 3)
        blocks = product.groups * -(-product.filters // product.groups // tile.filters)
        cost = wide_tiles * _cycles(machine, tile, chunks)
        cost += narrow_tiles * _cycles(machine, narrow, chunks)
        strip_words = 2 * tile.triples * chunks.count * chunks.steps
        gathering = self._pixels() if product.is_pointwise else self._windows(tile, strip_words)
        packing = self.sums.weights.shape[1] * (6 + 6 * machine.load_cycles)
        each_triple = packing + gathering.accesses * machine.load_cycles
        sizes = {"channels": product.channels, "filters": product.filters}
        weights = partial(_pack, product, self.sums, chunks, tile.filters)
        wide = product_loop(machine, tile) if tile.triples == 2 else None
        return offer_with_loops(
            gathering.driver,
            {**sizes, "low": self.sums.low, "high": self.sums.high, **gathering.parameters},
            [self.node.inputs[0], weights, *gathering.constants],
            [_packer(machine), wide, product_loop(machine, narrow)],
            cost=blocks * cost + (2 * wide_tiles + narrow_tiles) * product.groups * each_triple,
            rows=gathering.rows,
            scratch_bytes=4 * strip_words + gathering.scratch_bytes,
            value_dependent=value_dependent,
        )

    def _pixels(self) -> "_Gathering":
        source, output = self.node.inputs[0], self.node.output
        rows = matching_rows(self.product.pixels, [source], output, reads_first=True)
        return _Gathering("triples_pointwise", {}, [], rows, 0, 50)

    def _windows(self, tile: Tile, strip_words: int) -> "_Gathering":
        product, source = self.product, self.node.inputs[0]
        # Read as one line, an image one pixel wide has long runs instead of many short ones.
        window = Strip(product, 1, 1).window if product.depth < _LONG_RUN else product.window
        y, x = window.y, window.x
        joined = x.dilation == 1 and product.groups == 1 and product.depth < _LONG_RUN
        run, across = (x.taps * product.depth, 1) if joined else (product.depth, x.taps)
        edge_bytes = run * y.taps if joined and (x.before or x.after) else 0
        # A group writes all the lines that a tile spans before the next group reads for the first.
        further_lines = -(-(3 * tile.triples - 1) // x.outputs) * (product.groups > 1)
        parameters = {
            "y": y,
            "x": x,
            "line_bytes": x.inputs * product.channels,
            "tap_bytes": x.dilation * product.channels,
            "run": run,
            "runs_across": across,
            "edge_bytes": edge_bytes,
            "depth": product.depth,
            "group_filters": product.filters // product.groups,
            "strip_words": strip_words,
        }
        return _Gathering(
            "triples_convolution",
            parameters,
            [np.full(run, source.type.zero_point, np.int8)],
            image_rows(source, self.node.output, window, block=1 + further_lines),
            4 * (3 * across * y.taps + 1 + y.taps) + 3 * edge_bytes,
            120 + across * (30 + 35 * y.taps),
        )


class _Gathering(NamedTuple):
    """How a driver finds the inputs of a triple."""

    driver: str
    parameters: Record
    constants: list[Array]
    rows: Rows
    scratch_bytes: int  # beside the strip
    accesses: int  # its cost, in loads


def _cycles(machine: Machine, tile: Tile, chunks: _Chunks) -> float:
    """Of one block of filters."""
    step = machine.product_cycles(2 * tile.triples, tile.filters) + 3 / tile.unrolled
    unpack = 5 + 3 * machine.load_cycles * tile.chunked
    output = chunks.count * unpack + requantize.finish_cycles(machine)
    each_filter = 3 * tile.triples * output + 8 * machine.load_cycles
    return chunks.count * chunks.steps * step + tile.filters * each_filter + 12
