"""Int8 depthwise convolution with any window or multiplier: two taps of four channels at once."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.assembly import (
    MAX_OFFSET,
    REGISTERS,
    Stack,
    add_constant,
    set_constant,
)
from micro_engine.kernels.isa.thumb.dsp.dwconv_loop import first_pixel, next_pixel
from micro_engine.kernels.isa.thumb.dsp.requantize import Epilogue, epilogues, requantize_block
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, block_steps, pack_blocks
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, note, unroll
from micro_engine.program import Code

_UNROLLED_PAIRS = 10  # at most
_DRIVER_BYTES = 200  # of the code that fills the indirection buffer between two calls


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function not in ("dwconv", "fan_out") or not layer.takes_int8_to("int8"):
        return
    if layer.channels < 4 or 3 * layer.multiplier > MAX_OFFSET:
        return
    pairs, blocks = -(-layer.taps // 2), -(-layer.channels // 4) * layer.multiplier
    pair_bytes = 16 if layer.has_nine_bits else 8
    sizes = layer.taps, layer.channels, layer.multiplier, layer.stride_bytes, pair_bytes
    for epilogue in epilogues(layer.requantization):
        write = partial(_code, *sizes, epilogue)
        unrolled = unrolling_that_fits(write, _UNROLLED_PAIRS, _DRIVER_BYTES)
        block = 21 * pairs + 9 * unroll(layer.taps // 2, unrolled)[1] + 30 + 4 * epilogue.cycles
        yield Microkernel(
            write(unrolled),
            layer.pixels * blocks * block,
            partial(_pack, layer, epilogue),
            value_dependent=epilogue.value_dependent,
            staging=staging.copying(
                8 + blocks * (52 + 4 * (layer.multiplier > 1) + pair_bytes * pairs)
            ),
        )


def _pack(layer: Window, epilogue: Epilogue) -> Array | None:
    """Its size and the zero point. Then for each four channels: their accumulators' first values,
    two words for each pair of taps, the epilogue's two words each, and the step to the next.

    With a multiplier, a block has one filter of each channel, and ends with the input's step too.
    Nine-bit weights are int16, so a pair of taps has a word for each channel.
    """
    requant, multiplier = layer.requantization, layer.multiplier
    if not (constants := epilogue.constants(requant)):
        return None
    channels = block_filters(layer.channels, 4)
    blocks = (multiplier * channels[:, None] + np.arange(multiplier)[:, None]).reshape(-1, 4)
    weights = np.pad(requant.filters, ((0, 0), (requant.filters.shape[1] % 2, 0)))[blocks]
    # [block, half, channel, pair, tap] to the order in which PKHBT leaves the inputs.
    order = (0, 3, 1, 2, 4) if layer.has_nine_bits else (0, 3, 1, 4, 2)
    weights = weights.reshape(len(blocks), 2, 2, -1, 2).transpose(order)
    return pack_blocks(
        [requant.zero_point],
        as_bytes(constants.initial[blocks]),
        as_bytes(weights, layer.dtypes[1]),
        as_bytes(constants.pairs[blocks]),
        as_bytes(block_steps(blocks)),
        *[as_bytes(block_steps(blocks // multiplier))] * (multiplier > 1),
    )


@cache
def _code(
    taps: int,
    channels: int,
    multiplier: int,
    stride: int,
    pair_bytes: int,
    epilogue: Epilogue,
    unrolled: int,
) -> Code:
    stack = Stack("output", "weights", "count", "zero_point", "iterations")
    indirection, weights, at, *spare = REGISTERS[:10]
    accumulators = REGISTERS[10:]
    first, second, low, high, x, y, w = spare
    straight, iterations, length = unroll(taps // 2, unrolled)

    def pair(number: int, entries: Sequence[int]) -> Lines:
        for value, entry in zip((first, second), entries, strict=True):
            yield f"ldr {value}, [{indirection}, #{4 * entry}]"
        if pair_bytes == 16:
            yield from pair_of_int16(16 + 16 * number)
            return
        yield f"ldr {low}, [{weights}, #{16 + 8 * number}]"
        yield f"ldr {high}, [{weights}, #{20 + 8 * number}]"
        yield f"ldr {first}, [{first}, {at}]"
        yield f"ldr {second}, [{second}, {at}]"
        yield f"pkhbt {x}, {first}, {second}, lsl #16"
        yield f"pkhtb {second}, {second}, {first}, asr #16"
        for values, word, totals in ((x, low, accumulators[:2]), (second, high, accumulators[2:])):
            for rotation, total in zip(("", ", ror #8"), totals, strict=True):
                yield f"sxtb16 {y}, {values}{rotation}"
                yield f"sxtb16 {w}, {word}{rotation}"
                yield f"smlad {total}, {y}, {w}, {total}"

    def pair_of_int16(offset: int) -> Lines:
        words = low, high, w, y
        yield from (f"ldr {word}, [{weights}, #{offset + 4 * n}]" for n, word in enumerate(words))
        yield f"ldr {first}, [{first}, {at}]"
        yield f"ldr {second}, [{second}, {at}]"
        yield f"pkhbt {x}, {first}, {second}, lsl #16"
        yield f"pkhtb {second}, {second}, {first}, asr #16"
        for number, (word, total) in enumerate(zip(words, accumulators, strict=True)):
            yield f"sxtb16 {first}, {(x, second)[number // 2]}{', ror #8' * (number % 2)}"
            yield f"smlad {total}, {first}, {word}, {total}"

    def body() -> Lines:
        yield from first_pixel(stack, weights, at)
        yield note("For each pixel, and each block of channels:")
        yield "1:"
        for number, total in enumerate(accumulators):
            yield f"ldr {total}, [{weights}, #{4 * number}]"
        # An odd tap goes first, paired with itself at a weight of zero.
        odd = taps % 2
        once = straight + odd
        for number in range(once):
            yield from pair(number, (max(2 * number - odd, 0), 2 * number + 1 - odd))
        if iterations:
            yield from set_constant(first, iterations)
            yield f"str {first}, {stack['iterations']}"
            yield "2:"
            for number in range(once, once + length):
                yield from pair(number, (2 * number - odd, 2 * number + 1 - odd))
            yield from add_constant(indirection, indirection, 8 * length)
            yield from add_constant(weights, weights, pair_bytes * length)
            yield from stack.count_down("iterations", first, 2)
            yield from add_constant(indirection, indirection, -8 * length * iterations)
        pairs_at = 16 + pair_bytes * once
        filters, pairs = [[total] for total in accumulators], (weights, pairs_at)
        yield note("Requantise and store:")
        zero_point = stack["zero_point"]
        yield from requantize_block(epilogue, filters, [0] * 4, pairs, spare, zero_point)
        output, step, input_step = first, second, low if multiplier > 1 else second
        yield f"ldr {output}, {stack['output']}"
        yield f"ldr {step}, [{weights}, #{pairs_at + 32}]"
        if multiplier > 1:
            yield f"ldr {input_step}, [{weights}, #{pairs_at + 36}]"
        yield from add_constant(weights, weights, pairs_at + 36 + 4 * (multiplier > 1))
        for number, total in enumerate(accumulators):
            yield f"strb {total}, [{output}, #{number * multiplier}]"
        yield f"add {output}, {step}"
        yield f"str {output}, {stack['output']}"
        yield f"add {at}, {input_step}"
        yield f"cmp {step}, #0"
        yield "bgt 1b"
        yield from next_pixel(stack, weights, at, stride, output, channels * multiplier)

    return asm_function(
        f"dwconv_s8_{taps}p4c_dsp",
        WINDOW,
        f"`count` pixels of {channels} channels, four at a time. PKHBT and PKHTB put each "
        f"channel's inputs from two taps together for SMLAD. It requantises by {epilogue.name}.",
        [
            (indirection, "indirection", "a pointer to each tap of the first pixel"),
            (weights, "weights", "this block of the packed weights"),
            (at, "offset", "of this pixel and block, from each pointer"),
            (
                spare,
                "tmp",
                "two taps, two words of weights, and their halves; the epilogue's words",
            ),
            (accumulators, "acc", "the accumulators of four channels"),
        ],
        stack.around(body()),
        epilogue.note,
    )
