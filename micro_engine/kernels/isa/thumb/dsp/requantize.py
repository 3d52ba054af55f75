"""The epilogues that take an accumulator to an output: their constants, and their instructions.

An accumulator that is `scaled` holds its value shifted left by that many bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.layers.fitting import fit, shifts_to_try
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.layers.requantization import Requantization, sums_in_32_bits
from micro_engine.kernels.source import Lines, named
from micro_engine.ops.fixed_point import short_mantissa
from micro_engine.ops.product import is_wide


class Constants(NamedTuple):
    """For each filter: its accumulator's first value, and the two words that its epilogue loads."""

    initial: Array
    multiplier: Array
    addend_or_shifts: Array

    @property
    def pairs(self) -> Array:
        return np.stack(self[1:], 1)


@dataclass(frozen=True)
class Fitted:
    """A multiply-add and a saturating shift, for layers where `fitting` proves them exact."""

    shift: int

    name = "the fitted epilogue"
    note = """
    The fitted epilogue is ssat8((high_word(accumulator * multiplier) + addend) >> shift), and is
    exact. The compiler searched for each filter's first accumulator value, multiplier and addend,
    and proved that they give TFLite Micro's output for every input. They hold bias and zero points.
    """
    value_dependent = True
    cycles = 2

    def constants(
        self, requant: Requantization, near: Array | int = 0, spare: int = 0, span: int = 1 << 20
    ) -> Constants | None:
        """None if they are not valid. The other arguments are `fit`'s."""
        line = fit(requant, self.shift, near, spare, span)
        return Constants(*line) if line else None

    def lines(self, value: str, pair: Sequence[str], zero_point: str, scaled: int) -> Lines:
        """Leaves the output in `value`. For a scaled accumulator the addend is scaled too."""
        shift = self.shift + scaled
        yield f"smmla {value}, {value}, {pair[0]}, {pair[1]}"
        yield f"ssat {value}, #8, {value}" + (f", asr #{shift}" if shift else "")

    def in_two_registers(
        self, values: Sequence[str], pair: Sequence[str], address: str, scaled: int = 0
    ) -> Lines:
        """It needs no zero point, so nothing is loaded from `address`."""
        return (line for value in values for line in self.lines(value, pair, "", scaled))


@dataclass(frozen=True)
class TwoRoundings:
    """TFLite Micro's own arithmetic. With `any_scale` it is right for all weights and scales."""

    any_scale: bool  # also for multipliers of 1 or more, which shift left first

    name = "TFLite Micro's two roundings"
    note = """
    For TFLite Micro's two roundings, a Q31 multiplier M is stored as 2 * M - 2^32, so SMMLAR adds
    the accumulator back. ADDS takes 1 off a negative result, so that ASRS and ADC round halves away
    from zero; a shift of 0 leaves the carry that puts it back. ADC also adds the zero point.
    """

    @property
    def value_dependent(self) -> bool:
        return not self.any_scale

    @property
    def cycles(self) -> int:
        return 8 if self.any_scale else 5

    def constants(self, requant: Requantization, **_: object) -> Constants | None:
        if not self.any_scale and (requant.shift > 0).any():
            return None
        return Constants(requant.bias, *rounding_pair(requant.mantissa, requant.shift))

    def lines(self, value: str, pair: Sequence[str], zero_point: str, scaled: int) -> Lines:
        yield from self.unsaturated(value, pair, zero_point, scaled)
        yield f"ssat {value}, #8, {value}"

    def unsaturated(self, value: str, pair: Sequence[str], zero_point: str, scaled: int) -> Lines:
        multiplier, shifts = pair
        if scaled:
            yield f"asr {value}, {value}, #{scaled}"
        if self.any_scale:  # a shift by a register reads its low byte
            yield f"ror {shifts}, {shifts}, #16"
            yield f"lsl {value}, {value}, {shifts}"
            yield f"ror {shifts}, {shifts}, #16"
        yield from rescale(value, multiplier, shifts, zero_point)

    def in_two_registers(
        self, values: Sequence[str], pair: Sequence[str], address: str, scaled: int = 0
    ) -> Lines:
        """With no register for the zero point: it is loaded from `address` over the multiplier."""
        steps = [list(self.lines(value, pair, pair[0], scaled)) for value in values]
        last_use = next(at for at, line in enumerate(steps[0]) if line.startswith("smmlar")) + 1
        yield from (line for lines in steps for line in lines[:last_use])
        yield f"ldr {pair[0]}, {address}"
        yield from (line for lines in steps for line in lines[last_use:])


@dataclass(frozen=True)
class ToInt16:
    """An int16 output. If `wide`, the reference accumulates in 64 bits; that must fit 32 here."""

    wide: bool
    rectified: bool
    any_scale: bool  # as for `TwoRoundings`, if it is not wide

    name = "TFLite Micro's rounding to int16"
    note = ""
    value_dependent = True
    cycles = 5

    def constants(self, requant: Requantization, **_: object) -> Constants | None:
        if not self.wide:
            return TwoRoundings(self.any_scale).constants(requant)
        shift = np.where(requant.filters.any(1) | (requant.bias != 0), requant.shift, -2)
        if (shift > -2).any():
            return None
        return Constants(requant.bias, short_mantissa(requant.mantissa) << 16, -1 - shift)

    def lines(self, value: str, pair: Sequence[str], zero_point: str, scaled: int) -> Lines:
        if self.wide:  # which is never scaled
            yield f"smmul {value}, {value}, {pair[0]}"
            yield f"asrs {value}, {value}, {pair[1]}"
            yield f"adc {value}, {value}, {zero_point}"
        else:
            yield from TwoRoundings(self.any_scale).unsaturated(value, pair, zero_point, scaled)
        yield f"usat {value}, #15, {value}" if self.rectified else f"ssat {value}, #16, {value}"


@dataclass(frozen=True)
class ToInt32:
    """The accumulators are the outputs."""

    name = "nothing"
    note = ""
    value_dependent = False
    cycles = 0

    def constants(self, requant: Requantization, **_: object) -> Constants | None:
        return Constants(requant.bias, *np.zeros((2, len(requant.bias)), int))

    def lines(self, value: str, pair: Sequence[str], zero_point: str, scaled: int) -> Lines:
        yield from [f"asr {value}, {value}, #{scaled}"] * bool(scaled)


Int8Epilogue = Fitted | TwoRoundings
Epilogue = Int8Epilogue | ToInt16 | ToInt32


def epilogues(requant: Requantization) -> list[Int8Epilogue]:
    """Best first. The last is always valid."""
    return [*map(Fitted, shifts_to_try(requant)), TwoRoundings(False), TwoRoundings(True)]


def int16_epilogues(layer: Layer) -> list[Epilogue]:
    """For a layer with an int16 input or output, if accumulators of 32 bits can serve it."""
    wide = is_wide(layer.node.inputs)
    if not sums_in_32_bits(layer.node):
        return []
    if layer.output.dtype == "int8":
        return [] if wide else [TwoRoundings(False), TwoRoundings(True)]
    if layer.bounds not in ((-32768, 32767), (0, 32767)):  # which SSAT and USAT cannot apply
        return []
    return [ToInt16(wide, layer.bounds[0] == 0, bool((layer.requantization.shift > 0).any()))]


def rounding_pair(mantissa: Array | int, shift: Array | int) -> tuple[Array, Array]:
    """Twice the mantissa less 2^32; and the right shift, with the left one in the upper half.

    A multiplier of 0 becomes a half shifted by 31, which gives 0 for anything below 2^30.
    """
    mantissa, shift = np.where(mantissa, mantissa, 1 << 30), np.where(mantissa, shift, -31)
    shifts = np.maximum(np.negative(shift), 0) | np.maximum(shift, 0) << 16
    return np.asarray(2 * mantissa - (1 << 32)), np.asarray(shifts)


def rescale(value: str, multiplier: str, shifts: str, addend: str) -> Lines:
    """`fixed_point.rescale` without its left shift, plus `addend`. See `TwoRoundings.note`."""
    yield f"smmlar {value}, {value}, {multiplier}, {value}"
    yield f"adds {value}, {value}, {value}, asr #31"
    yield f"asrs {value}, {value}, {shifts}"
    yield f"adc {value}, {value}, {addend}"


def requantize_block(
    epilogue: Epilogue,
    filters: Sequence[Sequence[str]],
    scaled: Sequence[int],
    pairs: tuple[str, int],
    spare: Sequence[str],
    zero_point: str,
) -> Lines:
    """Requantises the accumulators of each filter in place.

    The filters' constants are at `pairs`, a register and an offset. `zero_point` is an address.
    """
    if not isinstance(epilogue, Fitted):
        spare, (held,) = spare[:-1], named("zero_point", spare[-1])
        yield f"ldr {held}, {zero_point}"
        zero_point = held
    second = "addend" if isinstance(epilogue, Fitted) else "shifts"
    held_pairs = list(
        zip(named("multiplier", *spare[::2]), named(second, *spare[1::2]), strict=False)
    )
    pointer, offset = pairs
    for first in range(0, len(filters), len(held_pairs)):
        batch = list(zip(range(first, len(filters)), held_pairs, strict=False))
        for number, pair in batch:
            yield f"ldr {pair[0]}, [{pointer}, #{offset + 8 * number}]"
            yield f"ldr {pair[1]}, [{pointer}, #{offset + 8 * number + 4}]"
        for number, pair in batch:
            for value in filters[number]:
                yield from epilogue.lines(value, pair, zero_point, scaled[number])
