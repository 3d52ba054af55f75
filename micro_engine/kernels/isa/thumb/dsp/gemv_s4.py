"""One pixel by four or eight filters, by SMLAD on four-bit weights as they come from flash."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import (
    ACCUMULATORS,
    INPUT,
    SPARE,
    WEIGHTS,
    Tile,
    iterations_of,
)
from micro_engine.kernels.isa.thumb.dsp.gemv_s8 import input_order
from micro_engine.kernels.isa.thumb.dsp.gemv_s8_shared import alike, pack_constants
from micro_engine.kernels.isa.thumb.dsp.requantize import Fitted, requantize_block
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE, variants
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.microkernel import FourBitGemv
from micro_engine.kernels.packing import as_bytes, block_filters
from micro_engine.kernels.prototypes.gemm import GEMV
from micro_engine.kernels.source import Lines, asm_function, named, note, unroll
from micro_engine.program import Code

_NOTE = """
A GEMV on four-bit weights takes two inputs a step: int16 in turn, or int8 as SXTB16 leaves them.
For each input it has a halfword with the weights of four filters, a to d, whose sums are A to D:

    (a + 8) + 16 * (b + 8) + 256 * (c + 8) + 4096 * d

The accumulators start at what takes those eights off again, a multiple of the sum of the inputs.
All sums may wrap, and subtractions separate them at the end. There are two ways:
  nested  SMLAD on the word, and on it without d, without c and without b, sums A + 16 * B +
          256 * C + 4096 * D, and so on down to A. The compiler has checked that A to D fit 20 bits.
  paired  SMLAD on each byte and on its low nibble sums A + 16 * B and A, and C + 16 * D and C. That
          takes one more instruction, and the compiler has checked that A to D fit 28 bits.

The constants open with the output's zero point. Then each block has each filter's bias, the
distance to the next block's outputs, and the epilogue's two words for each run of filters that have
one scale.
"""
_UNROLLED = 40  # at most: the groups of four inputs in a loop's body, times the filters
_STACK = Stack("zero_point", "input", "output", "constants", "end", "excess")


class _Shape(NamedTuple):
    """All that the code depends on."""

    tile: Tile
    depth: int
    element: int  # the bytes of an input
    run: int  # of filters that have one scale
    is_nested: bool


def microkernels(layer: FourBitGemm) -> Iterator[FourBitGemv]:
    """Fewer than three filters would leave half of each word empty."""
    if layer.panels > 1 or layer.filters < 3:
        return
    requant, words, element = layer.requantization, -(-layer.k // 4), layer.input.element_bytes
    greatest = np.abs(requant.weights).sum(1).max() << 8 * element - 1  # that any sum can be
    if greatest >> 27:
        return
    # The shape alone decides the blocks, so that all steps of an RNN pack their weights alike.
    block = min((8, 4), key=lambda n: -(-layer.filters // n) * (4 + 4.25 * n))
    blocks, is_nested = block_filters(layer.filters, block), not greatest >> 19
    for variant in (each for each in variants(layer) if not each.overlaid):
        tile = Tile(1, block, min(layer.filters, block), False, variant.epilogue)
        run = 1 if isinstance(tile.epilogue, Fitted) else alike(requant, blocks)
        shape = _Shape(tile, layer.k, element, run, is_nested)
        loop = 8 * iterations_of(words, _unrolled(shape))[0]
        steps = words * (4 + block * (4.25 if is_nested else 5))
        each_block = steps + loop + tile.overhead + block * (3 if run == 1 else 1)
        yield FourBitGemv(
            _code(shape, _unrolled(shape)),
            layer.pixels * (40 + 4 * words + len(blocks) * each_block),
            partial(_pack, requant, blocks, element),
            value_dependent=variant.value_dependent,
            has_pitch=True,
            pack_constants=partial(pack_constants, variant, tile, blocks, run),
            constant_bytes=layer.filters * (4 + 8 // run),
            layout="s4_dsp",
        )


def _pack(requant: Requantization, blocks: Array, element: int) -> Array:
    """For each block, step and four filters, a word."""
    order = input_order(requant.filters.shape[1])
    # SXTB16 shuffles only int8. SHUFFLE is its own inverse, so this puts int16 back in order.
    order = (order if element == 1 else order[:, SHUFFLE]).reshape(-1, 2)
    weights = np.pad(requant.weights, ((0, 0), (0, 1)))[blocks.reshape(len(blocks), -1, 4)]
    a, b, c, d = np.moveaxis(weights, 2, 0)
    halves = a + 8 + 16 * (b + 8) + 256 * (c + 8) + 4096 * d
    return as_bytes(halves[:, :, order].swapaxes(1, 2), "<i2").ravel()


@cache
def _unrolled(shape: _Shape) -> int:
    return unrolling_that_fits(partial(_code, shape), _UNROLLED // shape.tile.filters)


@cache
def _code(shape: _Shape, unrolled: int) -> Code:
    tile, depth = shape.tile, shape.depth
    accumulators, way = ACCUMULATORS[: tile.filters], "nested" if shape.is_nested else "paired"

    def body() -> Lines:
        yield from ("ldr r4, [r2], #4", f"str r4, {_STACK['zero_point']}")
        for register, name in (("r2", "constants"), ("r3", "output"), (INPUT, "input")):
            yield f"str {register}, {_STACK[name]}"
        yield from add_constant("r3", INPUT, depth // 4 * 4 * shape.element)
        yield f"str r3, {_STACK['end']}"
        yield from _excess(depth, shape.element, end="r3")
        yield note("For each block of filters, start the accumulators and take every k:")
        yield "2:"
        yield f"ldr {INPUT}, {_STACK['input']}"
        yield from _start(accumulators, shape.is_nested)
        yield from _steps(shape, unrolled)
        yield from _epilogue(shape, accumulators)
        yield "bgt 2b"

    registers = [
        (INPUT, "input", "the next inputs; after a block's last, its constants"),
        (WEIGHTS, "weights", "the next weights"),
        ((*SPARE, *ACCUMULATORS[tile.filters :]), "tmp", "temporaries: x is input, w is weights"),
        (accumulators, "acc", "accumulators"),
    ]
    return asm_function(
        f"gemv_s4_1x{tile.filters}_k{depth}_dsp",
        GEMV,
        f"All filters for {depth} int{8 * shape.element}, to int{8 * tile.output_bytes}. "
        f"Its sums are {way}, and it requantises by {tile.epilogue.name}.",
        registers,
        _STACK.around(body()),
        _NOTE,
        tile.epilogue.note,
    )


def _excess(depth: int, element: int, end: str) -> Lines:
    """Over the same inputs as the steps. USADA8 adds up bytes, once each has 128 added, and SMLAD
    halfwords, with a factor of 1."""
    (total,), (other,) = named("total", ACCUMULATORS[0]), named("other", ACCUMULATORS[1])
    straight, iterations, length = unroll(depth // 4, 4 // element)

    def add(first: int, words: int) -> Lines:
        values = named("x", *ACCUMULATORS[2:])[:words]
        yield from (f"ldr {x}, [{INPUT}, #{first + 4 * n}]" for n, x in enumerate(values))
        for x in values:
            yield from [f"eor {x}, #0x80808080"] * (element == 1)
            yield f"{'usada8' if element == 1 else 'smlad'} {total}, {x}, {other}, {total}"

    yield note("The excess is -8 times the sum of the inputs:")
    yield from (f"mov {total}, #0", f"mov {other}, #{0 if element == 1 else '0x00010001'}")
    yield from add(0, straight * element)
    yield from add_constant(INPUT, INPUT, 4 * straight * element)
    if iterations:
        yield from ("1:", *add(0, length * element), f"adds {INPUT}, #{4 * length * element}")
        yield from (f"cmp {INPUT}, {end}", "bne 1b")
    yield from add((depth % 4 - 4) * element, element) if depth % 4 else ()
    yield from set_constant(other, 8 * 128 * 4 * -(-depth // 4) if element == 1 else 0)
    yield from (f"sub {total}, {other}, {total}, lsl #3", f"str {total}, {_STACK['excess']}")


def _start(accumulators: Sequence[str], is_nested: bool) -> Lines:
    a, b, c, d, *others = accumulators
    yield from (f"ldr {a}, {_STACK['excess']}", f"add {b}, {a}, {a}, lsl #4")
    yield f"add {c}, {b}, {a}, lsl #8" if is_nested else f"mov {c}, {a}"
    yield f"mov {d}, {c}"
    yield from (f"mov {to}, {first}" for to, first in zip(others, accumulators, strict=False))


def _steps(shape: _Shape, unrolled: int) -> Lines:
    """If the inputs do not fill the iterations, the first is entered part of the way through."""
    depth, stride, weight_bytes = shape.depth, 4 * shape.element, 2 * shape.tile.filters
    iterations, length = iterations_of(depth // 4, unrolled)
    if skipped := iterations * length - depth // 4:
        yield from add_constant(INPUT, INPUT, -stride * skipped)
        yield from add_constant(WEIGHTS, WEIGHTS, -weight_bytes * skipped)
        yield "b 5f"
    yield from ["3:"] * (iterations > 1)
    for index in range(length):
        yield from ["5:"] * (index == skipped > 0)
        yield from _four_inputs(shape, stride * index, weight_bytes * index)
    yield from (f"adds {INPUT}, #{stride * length}", f"adds {WEIGHTS}, #{weight_bytes * length}")
    if iterations > 1:
        yield from (f"ldr {SPARE[0]}, {_STACK['end']}", f"cmp {INPUT}, {SPARE[0]}", "bne 3b")
    if depth % 4:
        yield from (
            *_four_inputs(shape, (depth % 4 - 4) * shape.element, 0),
            f"adds {WEIGHTS}, #{weight_bytes}",
        )


def _four_inputs(shape: _Shape, input_at: int, weights_at: int) -> Lines:
    """Two steps."""
    later, earlier = named("x", *SPARE[:2])
    spare, firsts = named("w", *SPARE[2:]), range(0, shape.tile.filters, 4)
    words = [(x, ACCUMULATORS[first : first + 4]) for x in (earlier, later) for first in firsts]
    together = 2 if shape.is_nested else 1  # the loads in a run
    for index, x in enumerate((earlier, later)[-shape.element :]):
        yield f"ldr {x}, [{INPUT}, #{input_at + 4 * index}]"
    for first in range(0, len(words), together):
        for index, word in enumerate(spare[:together], first):
            yield f"ldr {word}, [{WEIGHTS}, #{weights_at + 4 * index}]"
        if not first and shape.element == 1:
            yield from (f"sxtb16 {earlier}, {later}", f"sxtb16 {later}, {later}, ror #8")
        for (x, (a, b, c, d)), word in zip(words[first : first + together], spare, strict=False):
            upper = word if shape.is_nested else spare[1]
            yield from [f"sxtb16 {upper}, {word}, ror #8"] * (not shape.is_nested)
            yield f"smlad {d}, {x}, {upper}, {d}"
            yield f"bic {word}, #0xF000F000" if shape.is_nested else f"and {upper}, #0x000F000F"
            yield f"smlad {c}, {x}, {upper}, {c}"
            yield from (f"and {word}, #0x00FF00FF", f"smlad {b}, {x}, {word}, {b}")
            yield from (f"and {word}, #0x000F000F", f"smlad {a}, {x}, {word}, {a}")


def _epilogue(shape: _Shape, accumulators: Sequence[str]) -> Lines:
    """Leaves the flags "greater" unless this was the last block."""
    tile, (constants,), biases = shape.tile, named("constants", INPUT), named("bias", *SPARE)
    (output,), (distance,) = named("output", "r2"), named("distance", "r3")
    scaled = (0, 4, 8, 12) if shape.is_nested else (0, 4, 0, 4)
    yield note("Separate the sums, and add the biases:")
    yield f"ldr {constants}, {_STACK['constants']}"
    for first in range(0, tile.filters, 4):
        yield f"ldm {constants}!, {{{', '.join(biases)}}}"
        for index in reversed(range(4)):
            total, bias = accumulators[first + index], biases[index]
            if bits := scaled[index]:
                yield f"sub {total}, {total}, {accumulators[first + index - 1]}"
            yield f"add {total}, {bias}, {total}" + f", asr #{bits}" * (bits > 0)
    yield note("Requantise and store. The distance is positive, except after the last block:")
    values = accumulators[: tile.stored]
    runs = [values[first : first + shape.run] for first in range(0, tile.stored, shape.run)]
    pairs, zero_point = (constants, 4), _STACK["zero_point"]
    yield from requantize_block(tile.epilogue, runs, [0] * len(runs), pairs, SPARE, zero_point)
    yield f"ldr {output}, {_STACK['output']}"
    yield f"ldr {distance}, [{constants}], #{4 + 8 * tile.filters // shape.run}"
    yield f"str {constants}, {_STACK['constants']}"
    for number, value in enumerate(values):
        yield f"{tile.store} {value}, [{output}, #{number * tile.output_bytes}]"
    yield from (f"add {output}, {distance}", f"str {output}, {_STACK['output']}")
    yield f"cmp {distance}, #0"
