"""GEMM by SMLAD for one pixel at a time, by up to eight filters, on int8 input where it lies."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import (
    ACCUMULATORS,
    INPUT,
    SPARE,
    Emitter,
    Tile,
    iterations_of,
)
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE, variants
from micro_engine.kernels.layers.im2col import GemmShape
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines, named
from micro_engine.program import Code

_UNROLLED = 36  # at most: the words of input in a loop's body, times the filters


def microkernels(layer: Gemm) -> Iterator[Microkernel]:
    depth = layer.depth
    if not layer.is_pointwise or depth < 4 or layer.input.dtype != "int8":
        return
    order = input_order(depth)

    def cycles(tile: Tile) -> float:
        word = 5 + tile.filters * (4.25 if tile.overlaid else 5.5)
        loop = 8 * iterations_of(depth // 4, _UNROLLED // tile.filters)[0]
        return -(-layer.filters // tile.filters) * (-(-depth // 4) * word + loop + tile.overhead)

    for variant in variants(layer):
        tile = min((variant.tile(1, filters) for filters in (8, 6, 4)), key=cycles)
        yield Microkernel(
            _code(tile, depth, _unrolled(tile, depth)),
            layer.pixels * (cycles(tile) + tile.summing_cycles(depth // 2)),
            partial(variant.pack, tile, order, layer.filters),
            value_dependent=variant.value_dependent,
            has_pitch=True,
            staging=staging.copying(tile.panel_bytes(layer.filters, order.size // 2)),
        )


def input_order(depth: int) -> Array:
    """A last, partial word is read from `depth - 4`, and the inputs it repeats weigh nothing."""
    whole, tail = np.arange(depth // 4 * 4), np.arange(depth - 4, depth)
    order = np.concatenate([whole, np.where(tail < len(whole), -1, tail)[: 4 * bool(depth % 4)]])
    return order.reshape(-1, 4)[:, SHUFFLE]


@cache
def _unrolled(tile: Tile, depth: int) -> int:
    return unrolling_that_fits(partial(_code, tile, depth), _UNROLLED // tile.filters)


@cache
def _code(tile: Tile, depth: int, unrolled: int) -> Code:
    title = f"gemv_s{8 * tile.output_bytes}_1x{tile.filters}_k{depth}_dsp"
    comment = f"All filters for `count` pixels of {depth} int8. {tile}"
    return WordEmitter(tile, depth, unrolled).function(title, comment, depth)


class WordEmitter(Emitter):
    """It widens each word of input to two words of int16, and takes a step with each."""

    def __init__(self, tile: Tile, depth: int, unrolled: int) -> None:
        """`unrolled` is the most words of input in a loop's body."""
        super().__init__(tile)
        self.depth, self.unrolled = depth, unrolled

    def accumulate(self) -> Lines:
        yield from self.initialize(all_pixels=True)
        yield from self.repeat(self.depth // 4, self.unrolled, 4, self.word, outermost=True)
        if self.depth % 4:
            yield from self.word(self.depth - 4 - self.moved)

    def sum_inputs(self) -> Lines:
        return self.sum_words(GemmShape(1, self.depth, 0, self.depth, 0, 0), are_bytes=True)

    def word(self, offset: int) -> Lines:
        value, even, *free = (*SPARE, *ACCUMULATORS[self.tile.filters :])
        (value,), (even,) = named("x", value), named("x_even", even)
        yield f"ldr {value}, [{INPUT}, #{offset}]"
        # The first SXTB16 goes after the loads of weights, which keeps all loads in one run.
        lines = list(self.step([even], free, False))
        loads = next(index for index, line in enumerate(lines) if not line.startswith("ldr"))
        yield from [*lines[:loads], f"sxtb16 {even}, {value}", *lines[loads:]]
        yield f"sxtb16 {value}, {value}, ror #8"
        yield from self.step([value], [*free, even], False)
