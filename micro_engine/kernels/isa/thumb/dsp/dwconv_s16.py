"""Depthwise convolution of int16, with any window and fan-in: four filters at a time.

An SVDF's time filter is one. Weights are packed as int16, since unpacking each would cost more than
its one multiplication.
"""

from collections.abc import Iterator
from functools import cache, partial

from micro_engine.graph import Array
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp.dwconv_loop import first_pixel, next_pixel
from micro_engine.kernels.isa.thumb.dsp.requantize import (
    Epilogue,
    int16_epilogues,
    requantize_block,
)
from micro_engine.kernels.layers.sliding import Window
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.packing import as_bytes, block_filters, block_steps, pack_blocks
from micro_engine.kernels.prototypes.window import WINDOW
from micro_engine.kernels.source import Lines, asm_function, note, unroll
from micro_engine.program import Code

_FILTERS = 4
_UNROLLED = 8  # taps, times the fan-in


def microkernels(layer: Window) -> Iterator[Microkernel]:
    if layer.function not in ("dwconv", "fan_in") or layer.input.dtype != "int16":
        return
    if layer.filters < _FILTERS:
        return
    blocks, products = -(-layer.filters // _FILTERS), layer.taps * layer.depth
    sizes = layer.taps, layer.depth, layer.filters, layer.stride_bytes
    for epilogue in int16_epilogues(layer):
        yield Microkernel(
            _code(*sizes, layer.output.element_bytes, epilogue),
            layer.pixels * blocks * (10.5 * products + 35 + _FILTERS * epilogue.cycles),
            partial(_pack, layer, epilogue),
            value_dependent=epilogue.value_dependent,
            staging=staging.copying(8 + blocks * (52 + 8 * products)),
        )


def _pack(layer: Window, epilogue: Epilogue) -> Array | None:
    """Its size and the zero point. Then for each four filters: their biases, their weights tap by
    tap, the epilogue's two words each, and the filters that the next block lies further on."""
    requant = layer.requantization
    if not (constants := epilogue.constants(requant)):
        return None
    blocks = block_filters(layer.filters, _FILTERS)
    weights = requant.filters.reshape(-1, layer.taps, layer.depth)[blocks].swapaxes(1, 2)
    return pack_blocks(
        [requant.zero_point],
        as_bytes(constants.initial[blocks]),
        as_bytes(weights, "<i2"),
        as_bytes(constants.pairs[blocks]),
        as_bytes(block_steps(blocks)),
    )


@cache
def _code(
    taps: int, depth: int, filters: int, stride: int, element: int, epilogue: Epilogue
) -> Code:
    stack = Stack("output", "weights", "count", "zero_point")
    indirection, weights, at, *spare = REGISTERS[:10]
    accumulators = REGISTERS[10:]
    tap, *inputs, low, high, beyond, left = spare
    # The last tap is never in the loop, since it loads no pointer for the next.
    straight, iterations, length = unroll(taps - 1, max(_UNROLLED // depth, 1))

    def multiply(number: int, is_last: bool) -> Lines:
        """Loads come in one run, which ends with the next tap's pointer."""
        for first in range(0, _FILTERS * depth, 4):
            yield from [f"adds {tap}, #8"] * (first > 0)
            yield f"ldr {inputs[0]}, [{tap}, {at}]"
            yield f"ldr {inputs[1]}, [{tap}, {beyond}]"
            for index, word in enumerate((low, high)):
                offset = 16 + 2 * (_FILTERS * depth * number + first) + 4 * index
                yield f"ldr {word}, [{weights}, #{offset}]"
            if first + 4 == _FILTERS * depth and not is_last:
                yield f"ldr {tap}, [{indirection}, #{4 * number + 4}]"
            for x, w, channel in zip(inputs, (low, high), (first, first + 2), strict=True):
                bottom, top = accumulators[channel // depth], accumulators[(channel + 1) // depth]
                if bottom == top:
                    yield f"smlad {top}, {x}, {w}, {top}"
                else:
                    yield f"smlabb {bottom}, {x}, {w}, {bottom}"
                    yield f"smlatt {top}, {x}, {w}, {top}"

    def body() -> Lines:
        yield from first_pixel(stack, weights, at)
        yield note("For each pixel, and each block of filters:")
        yield "1:"
        yield f"ldr {tap}, [{indirection}]"
        for number, total in enumerate(accumulators):
            yield f"ldr {total}, [{weights}, #{4 * number}]"
        yield f"add {beyond}, {at}, #4"
        if iterations:
            yield from set_constant(left, iterations)
            yield "2:"
            for number in range(length):
                yield from multiply(number, False)
            yield f"adds {indirection}, #{4 * length}"
            yield f"adds {weights}, #{8 * depth * length}"
            yield f"subs {left}, #1"
            yield "bne 2b"
        for number in range(straight + 1):
            yield from multiply(number, number == straight)
        yield from add_constant(indirection, indirection, -4 * length * iterations)
        pairs_at = 16 + 8 * depth * (straight + 1)
        yield note("Requantise and store:")
        totals, pairs = [[total] for total in accumulators], (weights, pairs_at)
        yield from requantize_block(epilogue, totals, [0] * 4, pairs, spare, stack["zero_point"])
        output, step, size = spare[:3]
        yield f"ldr {output}, {stack['output']}"
        yield f"ldr {step}, [{weights}, #{pairs_at + 32}]"
        for number, total in enumerate(accumulators):
            yield f"str{'bh'[element - 1]} {total}, [{output}, #{element * number}]"
        yield from add_constant(weights, weights, pairs_at + 36)
        yield f"add {output}, {output}, {step}, lsl #{element - 1}"
        yield f"str {output}, {stack['output']}"
        yield f"movs {size}, #{2 * depth}"
        yield f"mla {at}, {step}, {size}, {at}"
        yield f"cmp {step}, #0"
        yield "bgt 1b"
        yield from next_pixel(stack, weights, at, stride, output, filters * element)

    return asm_function(
        f"dwconv_s16_{taps}p4c_dsp",
        WINDOW,
        f"`count` pixels of {filters} filters over {depth} channel{'s' * (depth > 1)} each, four "
        f"at a time. It requantises by {epilogue.name}.",
        [
            (indirection, "indirection", "a pointer to each tap of the first pixel"),
            (weights, "weights", "this block of the packed weights"),
            (at, "offset", "of this pixel and block, from each pointer"),
            (tap, "tap", "this tap's pointer"),
            (inputs, "x", "four inputs"),
            ((low, high), "w", "their weights"),
            (beyond, "offset_4", "the offset plus four"),
            (left, "iterations", "those that are left of the loop over taps"),
            (accumulators, "acc", "the accumulators of four filters"),
        ],
        stack.around(body()),
        epilogue.note,
    )
