"""One pixel at a time: dense layers, and convolution with the least scratch.

Each weight is used once, so it is the weights that share a multiplication, as they lie in flash.
A word holds those of four filters, each raised by 128. The input is multiplied by the word, by its
middle half and by its upper half, and the three totals give all four sums if those fit 24 bits.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array, Node
from micro_engine.kernels.assembly import function
from micro_engine.kernels.blocks import as_bytes, stream
from micro_engine.kernels.candidate import Candidate, c_code
from micro_engine.kernels.drivers import offer_with_loops
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.scalar.machine import Machine
from micro_engine.kernels.scalar.requantize import exact_function, exact_words
from micro_engine.kernels.strips import Loops, Product, Strip, offer_strip
from micro_engine.kernels.sums import Sums, is_int8
from micro_engine.program import Code

CHUNK = 508  # products whose sum always fits 24 bits; a multiple of _UNROLLED
_UNROLLED = 4


def candidates(machine: Machine, node: Node) -> Iterator[Candidate]:
    if not is_int8(node) or (product := Product.of(node)).groups > 1:
        return
    sums, strip = Sums.of(node), Strip(product, pixels=1, element_bytes=1)
    pitch = strip.length if product.is_pointwise else strip.pitch
    depth = strip.segments * pitch

    def cycles(block: int) -> float:
        each = depth * machine.dense_cycles(block) + (40 + 35 * block) * machine.load_cycles
        return product.pixels * -(-product.filters // block) * each

    block = min(machine.dense_blocks, key=cycles)
    loop, weights = _loop(machine, block, depth), partial(_pack, sums, block, strip.length, pitch)
    if product.is_pointwise:
        yield offer_with_loops(
            "dense",
            {"depth": depth, "filters": product.filters, "low": sums.low, "high": sums.high},
            [node.inputs[0], weights],
            [loop],
            cost=cycles(block),
            rows=matching_rows(product.pixels, [node.inputs[0]], node.output),
        )
    else:
        load, fill = (c_code(f"scalar/{name}", name) for name in ("load_bytes", "fill_bytes"))
        cost = cycles(block) + product.pixels * depth * 4 * machine.load_cycles
        loops = Loops(load, fill, None, loop, tile=1)
        yield offer_strip(node, strip, loops, weights, cost=cost, value_dependent=False)


def _pack(sums: Sums, block: int, length: int, pitch: int) -> Array:
    """For each block: its weights, input by input, and its exact words. Each run of `length`
    weights is filled up to `pitch`."""
    filters = len(sums.weights)
    lacking = (0, -filters % block)
    runs = np.pad(sums.weights.reshape(filters, -1, length), (lacking, (0, 0), (0, pitch - length)))
    weights = runs.reshape(len(runs) // block, block, -1).swapaxes(1, 2) + 128
    words = np.pad(exact_words(sums, sums.bias), (lacking, (0, 0))).reshape(len(weights), -1)
    return stream((filters, weights.shape[1]), as_bytes(weights, "u1"), as_bytes(words))


def _loop(machine: Machine, block: int, depth: int) -> Code:
    """Only the first chunk can be of a length that is no multiple of the unrolling."""
    first, exact = _totals(machine, block, depth % _UNROLLED), exact_function(machine)
    later = _totals(machine, block, 0) if depth > CHUNK else first
    return c_code(
        "scalar/dense_rows",
        f"rows_{first.name}{'_chunked' * (first != later)}",
        (first, later, exact),
        block=block,
        chunk=CHUNK,
        first=first.name,
        later=later.name,
        requantize=exact.name,
    )


@cache
def _totals(machine: Machine, block: int, straight: int) -> Code:
    return function(
        f"total_{block}_filters",
        "const int8_t *input, const uint32_t *weights, uint32_t *totals, int32_t depth",
        "The sum of the inputs, and then three totals for each word of weights.",
        machine.dense(block, straight, _UNROLLED),
    )
