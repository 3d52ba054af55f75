"""Int8 convolution three taps wide, by Winograd's F(4, 3): half the multiplications, and exact."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.code_size import unrolling_that_fits
from micro_engine.kernels.isa.thumb import staging
from micro_engine.kernels.isa.thumb.assembly import Stack, add_constant, set_constant
from micro_engine.kernels.isa.thumb.dsp import im2col, requantize, winograd_transforms
from micro_engine.kernels.isa.thumb.dsp.gemm_loop import (
    ACCUMULATORS,
    DISTANCE,
    HEADER_WORDS,
    INPUT,
    OUTPUT,
    SLOTS,
    SPARE,
    WEIGHTS,
    Emitter,
    Tile,
)
from micro_engine.kernels.isa.thumb.dsp.requantize import Constants, Fitted, Int8Epilogue
from micro_engine.kernels.isa.thumb.dsp.smlad_weights import SHUFFLE
from micro_engine.kernels.isa.thumb.dsp.unpack_s4 import unpacker
from micro_engine.kernels.isa.thumb.dsp.winograd_transforms import (
    FILTERS,
    INPUT_STEP_BYTES,
    NOTE,
    PIXELS,
    POINTS,
    WEIGHT_STEP_BYTES,
)
from micro_engine.kernels.layers.im2col import Im2col
from micro_engine.kernels.layers.requantization import Requantization
from micro_engine.kernels.layers.sliding import Gemm
from micro_engine.kernels.microkernel import Im2colGemm, Staging, WinogradMicrokernel
from micro_engine.kernels.packing import as_bytes, block_steps, pack_blocks, panel_blocks
from micro_engine.kernels.source import Lines, named, note
from micro_engine.program import Code

_GAIN = 24  # the transforms, scaled to integers, give this many times the accumulator
_SCALED_BITS = 3  # the 8 that is left of it after an exact division by 3
_INVERSE_OF_3 = pow(3, -1, 1 << 32)
_MOST_CHANNELS, _MOST_FILTERS = 400, 1360  # within reach of immediate offsets
_UNROLLED_STEPS = 9
_BEFORE, _AFTER = FILTERS, 2 * FILTERS + 1  # the words of a block around its weights
_POINT_BYTES = 4 * len(ACCUMULATORS)


def microkernels(layer: Gemm) -> Iterator[Im2colGemm]:
    x = layer.x
    if (
        layer.has_dtype("int8")
        and (x.taps, x.stride, x.dilation, layer.groups) == (3, 1, 1, 1)
        and x.outputs >= PIXELS
        and not Im2col(layer, PIXELS).is_one_line
        and layer.depth in range(4, _MOST_CHANNELS + 1, 4)
        and FILTERS <= layer.filters <= layer.output_pixel_bytes <= _MOST_FILTERS
    ):
        constants = cache(partial(_constants, layer.requantization))
        yield Im2colGemm(
            lambda buffer: (
                _on_buffer(buffer, epilogue, partial(constants, epilogue))
                for epilogue in requantize.epilogues(layer.requantization)[:-1]
            ),
            PIXELS,
            im2col.widen(shuffled=True),
            im2col.fill(counts_bytes=False),
            copy_cycles=1.7,
            widening=2,
            block=FILTERS,
            staged_widening=4,
            has_pitch=True,
        )


def _on_buffer(
    buffer: Im2col, epilogue: Int8Epilogue, constants: "partial[Constants | None]"
) -> WinogradMicrokernel:
    layer, segment_bytes = buffer.layer, buffer.layer.depth // 2 * INPUT_STEP_BYTES
    steps, tile_bytes = layer.y.taps * layer.depth // 2, buffer.height * segment_bytes
    length, blocks = _loop_length(steps, epilogue), -(-layer.filters // FILTERS)
    tiles = layer.pixels // buffer.line_pixels * -(-buffer.line_pixels // PIXELS)
    point, four_outputs = 16 * steps + 8 * steps // length + 14, 32 + 4 * epilogue.cycles
    in_panel = -(-buffer.panel // FILTERS)
    constant_bytes = 4 * (HEADER_WORDS + in_panel * (_BEFORE + _AFTER))
    return WinogradMicrokernel(
        _code(steps, length, layer.output_pixel_bytes, tile_bytes, epilogue),
        tiles * blocks * (POINTS * point + 2 * FILTERS * four_outputs + 40),
        lambda: (found := constants()) and _pack(layer, found, buffer.panel),
        tile=PIXELS,
        value_dependent=True,
        staging=Staging(
            _stage(steps),
            constant_bytes + in_panel * steps * WEIGHT_STEP_BYTES,
            blocks * (steps * winograd_transforms.WEIGHT_STEP_CYCLES + 40),
            is_needed=True,
            step_bytes=WEIGHT_STEP_BYTES,
        ),
        unpacker=unpacker(),
        panel_bytes=constant_bytes + in_panel * FILTERS * layer.taps * layer.depth,
        counts_tiles=True,
        transform=winograd_transforms.transform_input(layer.depth, tile_bytes),
        transformed_bytes=segment_bytes,
        transform_cycles=layer.depth // 2 * winograd_transforms.INPUT_STEP_CYCLES + 20,
    )


def _constants(requant: Requantization, epilogue: Int8Epilogue) -> Constants | None:
    """Sums are taken modulo 2^32, so only the final, scaled accumulator has to fit."""
    found = epilogue.constants(requant, spare=_SCALED_BITS)
    if not found or not requant.stays_within(found.initial, 32 - _SCALED_BITS).all():
        return None
    second = found.addend_or_shifts << _SCALED_BITS * isinstance(epilogue, Fitted)
    return Constants(_GAIN * found.initial, found.multiplier, second)


def _pack(layer: Gemm, constants: Constants, panel: int) -> Array:
    requant, lines = layer.requantization, layer.y.taps
    channels = np.arange(layer.depth).reshape(-1, 4)[:, SHUFFLE].reshape(-1, 2)
    weights = requant.filters.reshape(layer.filters, lines, 3, -1)[..., channels]

    def one_panel(blocks: Array) -> Array:
        # [block, pair, filter, line, tap, step, channel] to the order of `transform_weights`.
        ordered = weights[blocks.reshape(-1, 2, 2)].transpose(0, 3, 5, 1, 4, 6, 2)
        return pack_blocks(
            [layer.output_pixel_bytes, requant.zero_point],
            as_bytes(constants.initial[blocks]),
            as_bytes(ordered, "i1"),
            as_bytes(constants.pairs[blocks]),
            as_bytes(block_steps(blocks)),
        )

    return np.concatenate([*map(one_panel, panel_blocks(layer.filters, FILTERS, panel))])


@cache
def _stage(steps: int) -> Code:
    return staging.expanding(
        f"stage_s8_winograd_k{6 * steps}_dsp",
        "Takes a panel's weights to the Winograd domain, as int16.",
        lambda _: winograd_transforms.transform_weights(),
        header=HEADER_WORDS,
        before=_BEFORE,
        steps=steps,
        unrolled=1,
        after=_AFTER,
    )


@cache
def _loop_length(steps: int, epilogue: Int8Epilogue) -> int:
    """The longest that divides `steps`, and fits the cache."""
    most = unrolling_that_fits(lambda n: _code(steps, n, 256, 4096, epilogue), _UNROLLED_STEPS)
    return next(length for length in range(most, 0, -1) if steps % length == 0)


@cache
def _code(steps: int, length: int, pitch: int, tile_bytes: int, epilogue: Int8Epilogue) -> Code:
    return _Emitter(steps, length, pitch, epilogue).function(
        f"gemm_s8_winograd_{PIXELS}x{FILTERS}_k{6 * steps}_dsp",
        f"A panel's filters for `count` tiles of {PIXELS}. It requantises by {epilogue.name}.",
        tile_bytes,
        NOTE,
    )


class _Emitter(Emitter):
    """For each point it takes the steps of a 2x4 GEMM, whose two rows are the tile's two halves."""

    accumulator_roles = "running sums over the points: filter by filter, one for each half"
    stack = Stack(*SLOTS, array_bytes=POINTS * _POINT_BYTES)

    def __init__(self, steps: int, length: int, pitch: int, epilogue: Int8Epilogue) -> None:
        super().__init__(Tile(2, FILTERS, FILTERS, False, epilogue))
        self.steps, self.length, self.pitch, self.epilogue = steps, length, pitch, epilogue
        self.end = steps * INPUT_STEP_BYTES

    def accumulate(self) -> Lines:
        (point,), (sums,) = named("point", SPARE[0]), named("sums", SPARE[1])
        yield from self.initialize(all_pixels=True)
        yield note(f"For each point, {self.steps} steps:")
        yield "3:"
        for step in range(self.length):
            yield from self._step(step)
        yield f"ldr {point}, {self.stack['end']}"
        yield from add_constant(INPUT, INPUT, self.length * INPUT_STEP_BYTES)
        yield from add_constant(WEIGHTS, WEIGHTS, self.length * WEIGHT_STEP_BYTES)
        yield f"subs {point}, {INPUT}, {point}"
        yield "blo 3b"
        yield note("The input has passed the end by 8 bytes for each earlier point. Keep the sums:")
        yield f"add {sums}, sp, {point}, lsl #2"
        yield f"stm {sums}, {{{', '.join(ACCUMULATORS)}}}"
        yield from add_constant(INPUT, INPUT, 8 - self.steps * INPUT_STEP_BYTES)
        yield from add_constant(WEIGHTS, WEIGHTS, 16 - self.steps * WEIGHT_STEP_BYTES)
        yield f"cmp {point}, #{8 * (POINTS - 1)}"
        yield "bne 3b"
        yield from add_constant(
            WEIGHTS, WEIGHTS, self.offset + (self.steps - 1) * WEIGHT_STEP_BYTES
        )
        self.moved, self.offset = INPUT_STEP_BYTES, 0

    def _step(self, step: int) -> Lines:
        inputs, words = named("x", *SPARE[:2]), named("w", *SPARE[2:])
        for half, value in enumerate(inputs):
            yield f"ldr {value}, [{INPUT}, #{step * INPUT_STEP_BYTES + 4 * half}]"
        for first in range(0, FILTERS, len(words)):
            for number, word in enumerate(words, first):
                offset = self.offset + step * WEIGHT_STEP_BYTES + 4 * number
                yield f"ldr {word}, [{WEIGHTS}, #{offset}]"
            for word, totals in zip(words, self.tile.accumulators[first:], strict=False):
                for total, value in zip(totals, inputs, strict=True):
                    yield f"smlad {total}, {value}, {word}, {total}"

    def store(self) -> Lines:
        """Loops over the halves and the filters, since eight copies would outgrow the cache."""
        (sums,), (left,) = named("sums", SPARE[1]), named("left", ACCUMULATORS[-1])
        (inverse,) = named("inverse_of_3", ACCUMULATORS[-2])
        pair, values = (
            named("constant", *ACCUMULATORS[4:6]),
            named("s", *SPARE[2:], *ACCUMULATORS[:4]),
        )
        yield f"ldr {OUTPUT}, {self.stack['output']}"
        yield from set_constant(inverse, _INVERSE_OF_3)
        yield f"mov {sums}, sp"
        yield f"mov {left}, #{2 * FILTERS}"
        yield note("For each half of the tile, and each filter:")
        yield "4:"
        for point, value in enumerate(values):
            yield f"ldr {value}, [{sums}, #{point * _POINT_BYTES}]"
        yield f"ldr {pair[0]}, [{WEIGHTS}]"
        yield f"ldr {pair[1]}, [{WEIGHTS}, #4]"
        lines, outputs = winograd_transforms.transform_output(values)
        yield from lines
        yield from (f"mul {value}, {value}, {inverse}" for value in outputs)
        zero_point = self.stack["zero_point"]
        yield from self.epilogue.in_two_registers(outputs, pair, zero_point, _SCALED_BITS)
        for pixel, value in enumerate(outputs):
            yield f"strb {value}, [{OUTPUT}, #{pixel * self.pitch}]"
        yield from (f"adds {OUTPUT}, #1", f"adds {sums}, #8", f"adds {WEIGHTS}, #8")
        yield f"sub {left}, #1"
        yield f"tst {left}, #{FILTERS - 1}"
        yield "bne 4b"
        yield from add_constant(OUTPUT, OUTPUT, 4 * self.pitch - FILTERS)
        yield from (f"add {sums}, sp, #4", f"subs {WEIGHTS}, #{8 * FILTERS}")
        yield f"cmp {left}, #0"
        yield "bne 4b"
        self.offset += 8 * FILTERS
        yield f"ldr {OUTPUT}, {self.stack['output']}"
        yield self.next_word(DISTANCE)

    def next_tile(self) -> Lines:
        return add_constant(OUTPUT, OUTPUT, PIXELS * self.pitch)
