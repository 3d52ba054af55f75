"""`gemv_s8`'s steps, on weights that are packed apart from the biases and the scales."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import (
    ACCUMULATORS,
    INPUT,
    NOTE,
    OVERLAID_BITS,
    SPARE,
    WEIGHTS,
    Tile,
    iterations_of,
)
from micro_engine.kernels.isa.thumb.dsp.gemv_s8 import WordEmitter, input_order
from micro_engine.kernels.isa.thumb.dsp.requantize import Fitted, requantize_block
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import Variant, variants
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Gemv
from micro_engine.kernels.packing import as_bytes, block_filters, block_steps
from micro_engine.kernels.prototypes.gemm import GEMV
from micro_engine.kernels.source import Lines, asm_function, named, note
from micro_engine.program import Code

_NOTE = """
A GEMV's weights have only the steps of each block. Its constants open with the output's zero point.
Then each block has each accumulator's first value, the distance to the next block's outputs, and
the epilogue's two words for each run of filters that have one scale, as the gates of an LSTM have.
"""
_UNROLLED = 7  # at most: the words of input in a loop's body, whose weights a write-back can pass


def microkernels(layer: Gemm) -> Iterator[Gemv]:
    if not layer.is_few_vectors or layer.depth < 4 or layer.input.dtype != "int8":
        return
    if layer.has_nine_bits or layer.output.dtype == "int32":
        return
    words = -(-layer.depth // 4)
    # The shape alone decides the blocks, so that all steps of an RNN pack their weights alike.
    most = min((8, 6, 4), key=lambda n: -(-layer.filters // n) * (words * (5 + 4.25 * n) + 8 * n))
    for variant in variants(layer):
        tile = variant.tile(1, most)
        blocks = block_filters(layer.filters, tile.filters)
        run = 1 if isinstance(tile.epilogue, Fitted) else alike(layer.requantization, blocks)
        unrolled = _unrolled(tile, layer.depth, run)
        steps = words * (5 + tile.filters * (4.25 if tile.overlaid else 5.5))
        loop = 6 * iterations_of(layer.depth // 4, unrolled)[0] * (layer.depth // 4 > unrolled)
        yield Gemv(
            _code(tile, layer.depth, run, unrolled),
            layer.pixels
            * len(blocks)
            * (steps + loop + tile.overhead - 2 * tile.filters * (run > 1)),
            partial(variant.weights, blocks, input_order(layer.depth)),
            value_dependent=True,
            pack_constants=partial(pack_constants, variant, tile, blocks, run),
            constant_bytes=layer.filters * (4 + 8 // run),
        )


def alike(requant: Requantization, blocks: Array) -> int:
    """The longest runs into which every block divides, such that each run has one scale."""
    scales, block = np.stack([requant.mantissa, requant.shift], 1)[blocks], blocks.shape[1]
    runs = (run for run in range(block, 0, -1) if block % run == 0)
    return next(run for run in runs if not np.ptp(scales.reshape(-1, run, 2), axis=1).any())


def pack_constants(variant: Variant, tile: Tile, blocks: Array, run: int) -> Array | None:
    if not (both := variant.constants(blocks)):
        return None
    initial, pairs = both[0], both[1].reshape(len(blocks), -1, 8)[:, ::run]
    steps = as_bytes(block_steps(blocks) * tile.output_bytes)
    body = np.hstack([initial, steps, pairs.reshape(len(blocks), -1)])
    return np.hstack([as_bytes([variant.layer.requantization.zero_point])[0], body.ravel()])


@cache
def _unrolled(tile: Tile, depth: int, run: int) -> int:
    return unrolling_that_fits(partial(_code, tile, depth, run), _UNROLLED)


@cache
def _code(tile: Tile, depth: int, run: int, unrolled: int) -> Code:
    stack = Stack("zero_point", "input", "output", "constants", "end")
    (constants,), accumulators = named("constants", INPUT), ACCUMULATORS[: tile.filters]
    iterations, length = iterations_of(depth // 4, unrolled)

    def epilogue() -> Lines:
        values = accumulators[: tile.stored]
        scaled = [OVERLAID_BITS * tile.overlaid * (number % 2) for number in range(tile.stored)]
        yield from (f"sub {values[n]}, {values[n - 1]}" for n in range(tile.stored) if scaled[n])
        if run > 1:  # the values of a run are to be alike
            yield from (f"asr {values[n]}, #{bits}" for n, bits in enumerate(scaled) if bits)
        runs = [values[first : first + run] for first in range(0, tile.stored, run)]
        yield f"ldr {constants}, {stack['constants']}"
        pairs, zero_point = (constants, 4), stack["zero_point"]
        bits = scaled if run == 1 else [0] * len(runs)
        yield from requantize_block(tile.epilogue, runs, bits, pairs, SPARE, zero_point)

    def body() -> Lines:
        (output,), (distance,) = named("output", "r2"), named("distance", "r3")
        yield from ["ldr r4, [r2], #4", f"str r4, {stack['zero_point']}"]
        yield from [f"str r3, {stack['output']}", f"subs {INPUT}, #4", f"subs {WEIGHTS}, #4"]
        yield f"str {INPUT}, {stack['input']}"
        if iterations > 1:
            yield from add_constant("r3", INPUT, depth // 4 * 4)
            yield f"str r3, {stack['end']}"
        yield f"mov {constants}, r2"
        yield note("For each block of filters, start the accumulators and take every k:")
        yield "2:"
        yield f"ldm {constants}!, {{{', '.join(accumulators)}}}"
        yield f"str {constants}, {stack['constants']}"
        yield f"ldr {INPUT}, {stack['input']}"
        yield from _steps(tile, depth, iterations, length, stack["end"])
        yield note("Requantise and store. The distance is positive, except after the last block:")
        yield from epilogue()
        yield f"ldr {output}, {stack['output']}"
        yield f"ldr {distance}, [{constants}], #{4 + 8 * tile.filters // run}"
        for number, value in enumerate(accumulators[: tile.stored]):
            size = tile.output_bytes
            yield f"str{'bh'[size - 1]} {value}, [{output}, #{number * size}]"
        yield from [f"add {output}, {distance}", f"str {output}, {stack['output']}"]
        yield from [f"cmp {distance}, #0", "bgt 2b"]

    registers = [
        (INPUT, "input", "a word before the next input; between blocks, the next constants"),
        (WEIGHTS, "weights", "a word before the next weights"),
        ((*SPARE, *ACCUMULATORS[tile.filters :]), "tmp", "temporaries: x is input, w is weights"),
        (accumulators, "acc", "accumulators"),
    ]
    title = f"gemv_s{8 * tile.output_bytes}_1x{tile.filters}_k{depth}_shared_dsp"
    comment, notes = f"All filters for {depth} int8. {tile}", (NOTE, _NOTE, tile.epilogue.note)
    return asm_function(title, GEMV, comment, registers, stack.around(body()), *notes)


def _steps(tile: Tile, depth: int, iterations: int, length: int, end: str) -> Lines:
    """Each pointer stays a word behind, so that an iteration's last load can write it back."""
    emitter = WordEmitter(tile, depth, length)

    def words(*offsets: int) -> list[list[str]]:
        emitter.offset = 4
        found = [list(emitter.word(4 + offset)) for offset in offsets]
        _write_back(found[-1], WEIGHTS)
        return found

    body, skipped = words(*range(0, 4 * length, 4)), iterations * length - depth // 4
    if iterations > 1:
        # The input's load goes last in its run, since nothing pipelines behind a write-back.
        last = body[-1]
        first_run = next(index for index, line in enumerate(last) if not line.startswith("ldr"))
        last.insert(first_run - 1, last.pop(0))
        _write_back(last, INPUT)
        if skipped:  # the first iteration is entered part of the way through
            yield from add_constant(INPUT, INPUT, -4 * skipped)
            yield from add_constant(WEIGHTS, WEIGHTS, -4 * tile.filters * skipped)
            yield "b 5f"
            body[skipped].insert(0, "5:")
        body[0].insert(0, "3:")
        last += [f"ldr {SPARE[0]}, {end}", f"cmp {INPUT}, {SPARE[0]}", "bne 3b"]
    yield from (line for word in body for line in word)
    if depth % 4:
        yield from words(depth % 4 - 4 if iterations > 1 else depth - 4)[0]


def _write_back(lines: list[str], pointer: str) -> None:
    """Makes the last load through `pointer` leave it at the word that it loads."""
    lines[max(index for index, line in enumerate(lines) if f"[{pointer}," in line)] += "!"
