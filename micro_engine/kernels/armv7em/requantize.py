"""The ways from a sum to an output: the words that each stores, and its instructions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.fitting import fit, shifts_to_try
from micro_engine.kernels.sums import Sums
from micro_engine.ops.fixed_point import short_mantissa

RAISED_BITS = 8  # a raised accumulator holds its sum times 256


class Words(NamedTuple):
    """For each filter: what its accumulator starts at, and the two words that finish it."""

    start: Array
    first: Array
    second: Array


@dataclass(frozen=True)
class Fitted:
    """Two instructions, where `fitting` finds a line."""

    shift: int

    value_dependent = True
    cycles = 2
    raised_bits = RAISED_BITS  # by which the second word is raised with its accumulator

    def words(
        self, sums: Sums, near: Array | int = 0, spare_bits: int = 0, span: int = 1 << 20
    ) -> Words | None:
        line = fit(sums, self.shift, near, spare_bits, span)
        return Words(*line) if line else None

    def finish(self, value: str, words: Sequence[str], zero_point: str, raised: bool) -> Lines:
        shift = self.shift + RAISED_BITS * raised
        yield f"smmla {value}, {value}, {words[0]}, {words[1]}"
        yield f"ssat {value}, #8, {value}" + (f", asr #{shift}" if shift else "")


@dataclass(frozen=True)
class General:
    """TFLite Micro's two roundings. With `any_scale` it is right for all weights and scales."""

    any_scale: bool  # also for multipliers of 1 or more, which shift left first

    raised_bits = 0

    @property
    def value_dependent(self) -> bool:
        return not self.any_scale

    @property
    def cycles(self) -> int:
        return 8 if self.any_scale else 5

    def words(
        self, sums: Sums, near: Array | int = 0, spare_bits: int = 0, span: int = 1 << 20
    ) -> Words | None:
        if not self.any_scale and (sums.shift > 0).any():
            return None
        return Words(sums.bias, *general_words(sums.mantissa, sums.shift))

    def finish(self, value: str, words: Sequence[str], zero_point: str, raised: bool) -> Lines:
        yield from self.unsaturated(value, words, zero_point, raised)
        yield f"ssat {value}, #8, {value}"

    def unsaturated(self, value: str, words: Sequence[str], zero_point: str, raised: bool) -> Lines:
        multiplier, shifts = words
        if raised:
            yield f"asr {value}, {value}, #{RAISED_BITS}"
        if self.any_scale:  # a shift by a register reads its low byte
            yield f"ror {shifts}, {shifts}, #16"
            yield f"lsl {value}, {value}, {shifts}"
            yield f"ror {shifts}, {shifts}, #16"
        yield from rescale(value, multiplier, shifts, zero_point)

    def finish_in_two(self, values: Sequence[str], words: Sequence[str], zero_point: str) -> Lines:
        """With no third register: the zero point, from its address, replaces the multiplier."""
        steps = [list(self.finish(value, words, words[0], False)) for value in values]
        last_use = next(at for at, line in enumerate(steps[0]) if line.startswith("smmlar")) + 1
        yield from (line for lines in steps for line in lines[:last_use])
        yield f"ldr {words[0]}, {zero_point}"
        yield from (line for lines in steps for line in lines[last_use:])


@dataclass(frozen=True)
class Short:
    """An int16 output. A `wide` layer's 64-bit sum has to fit 32 bits, and is never raised."""

    wide: bool
    rectified: bool
    any_scale: bool = False  # as for `General`, if it is not wide

    value_dependent = True
    cycles = 5
    raised_bits = 0

    def words(
        self, sums: Sums, near: Array | int = 0, spare_bits: int = 0, span: int = 0
    ) -> Words | None:
        if not self.wide:
            return General(self.any_scale).words(sums)
        shift = np.where(sums.weights.any(1) | (sums.bias != 0), sums.shift, -2)
        if (shift > -2).any():
            return None
        return Words(sums.bias, short_mantissa(sums.mantissa) << 16, -1 - shift)

    def finish(self, value: str, words: Sequence[str], zero_point: str, raised: bool) -> Lines:
        if self.wide:
            yield f"smmul {value}, {value}, {words[0]}"
            yield f"asrs {value}, {value}, {words[1]}"
            yield f"adc {value}, {value}, {zero_point}"
        else:
            yield from General(self.any_scale).unsaturated(value, words, zero_point, raised)
        yield f"usat {value}, #15, {value}" if self.rectified else f"ssat {value}, #16, {value}"


ByteForm = Fitted | General
Form = ByteForm | Short


def general_words(mantissa: Array | int, shift: Array | int) -> tuple[Array, Array]:
    """Twice the mantissa less 2^32; and the right shift, with the left one in the upper half."""
    shifts = np.maximum(np.negative(shift), 0) | np.maximum(shift, 0) << 16
    return np.asarray(2 * mantissa - (1 << 32)), np.asarray(shifts)


def rescale(value: str, multiplier: str, shifts: str, addend: str) -> Lines:
    """`fixed_point.rescale` without its left shift, plus `addend`, for any int32.

    Adding `value` makes up the 2^32 that the multiplier lacks. One less for a negative number
    turns rounding up into rounding away from zero, and the bit shifted out last is the rounding.
    A shift of 0 leaves the carry from ADDS, which puts that one back.
    """
    yield f"smmlar {value}, {value}, {multiplier}, {value}"
    yield f"adds {value}, {value}, {value}, asr #31"
    yield f"asrs {value}, {value}, {shifts}"
    yield f"adc {value}, {value}, {addend}"


def forms(sums: Sums) -> list[ByteForm]:
    """Best first. The last is always valid."""
    return [*map(Fitted, shifts_to_try(sums)), General(False), General(True)]


def finish_block(
    form: Form,
    filters: Sequence[Sequence[str]],
    raised: Sequence[bool],
    stream: tuple[str, int],
    spare: Sequence[str],
    zero_point: str,
) -> Lines:
    """Requantises the accumulators of each filter in place.

    Its two words are at `stream`, a register and an offset. `zero_point` is an address.
    """
    if not isinstance(form, Fitted):
        *spare, held = spare
        yield f"ldr {held}, {zero_point}"
        zero_point = held
    (pointer, offset), together = stream, len(spare) // 2
    for first in range(0, len(filters), together):
        batch = range(first, min(first + together, len(filters)))
        for index in range(2 * len(batch)):
            yield f"ldr {spare[index]}, [{pointer}, #{offset + 8 * first + 4 * index}]"
        for place, number in enumerate(batch):
            words = spare[2 * place : 2 * place + 2]
            for value in filters[number]:
                yield from form.finish(value, words, zero_point, raised[number])
