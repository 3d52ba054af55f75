"""From vectors of sums to int8, with TFLite Micro's two roundings."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from micro_engine.graph import Array
from micro_engine.kernels.assembly import Lines
from micro_engine.kernels.blocks import as_bytes
from micro_engine.kernels.nests.stand_ins import helper
from micro_engine.kernels.sums import Sums

LANES = 4
STAND_IN = helper("helium", "requantize")


class Form(Enum):
    """Each value is about the cycles that a vector takes.

    VRSHL rounds halves up, so a negative number is first lowered by one, unless its shift is 0.
    """

    RECTIFIED = 8  # no negative result is kept, and every multiplier is below a half
    SIGNED = 11  # every multiplier is below a half
    ANY = 17

    @property
    def value_dependent(self) -> bool:
        return self is not Form.ANY

    @property
    def shifts_left(self) -> bool:
        return self is Form.ANY


def forms(sums: Sums) -> list[Form]:
    """The best that is valid, and the one that always is."""
    if (_shifts(sums) >= 0).any():
        return [Form.ANY]
    return [Form.RECTIFIED if sums.low >= sums.zero_point else Form.SIGNED, Form.ANY]


def _shifts(sums: Sums) -> Array:
    """A sum that is always 0 may have any."""
    return np.where(sums.weights.any(1) | (sums.bias != 0), sums.shift, -1)


def by_vector(blocks: Array) -> Array:
    """[blocks, vectors, lanes]. Narrowing interleaves vectors, so they take the outputs in turn."""
    return blocks.reshape(len(blocks), LANES, -1).swapaxes(1, 2)


def constants(form: Form, sums: Sums, blocks: Array) -> Array:
    """The bytes that `rescale` reads, for each block of filters."""
    lanes = by_vector(blocks).reshape(-1, LANES)
    shifts = _shifts(sums)[lanes]
    columns = [as_bytes(np.maximum(shifts, 0), "i1")] if form.shifts_left else []
    columns += [as_bytes(sums.mantissa[lanes]), as_bytes(np.minimum(shifts, 0), "i1")]
    return np.hstack(columns).reshape(len(blocks), -1)


def rescale(
    form: Form, values: Sequence[str], spare: Sequence[str], stream: str, zero_point: str
) -> Lines:
    """For vectors whose lanes belong to the same four filters. It needs two spare vectors."""
    first, second = spare
    if form.shifts_left:
        yield f"vldrb.s32 {second}, [{stream}], #4"
        yield from (f"vshl.s32 {value}, {value}, {second}" for value in values)
    yield f"vldrw.32 {first}, [{stream}], #16"
    yield f"vqrdmulh.s32 {values[0]}, {values[0]}, {first}"
    yield f"vldrb.s32 {second}, [{stream}], #4"
    yield from (f"vqrdmulh.s32 {value}, {value}, {first}" for value in values[1:])
    for value in values:
        if form is Form.ANY:
            yield f"vand {first}, {value}, {second}"
        if form is not Form.RECTIFIED:
            yield f"vshr.s32 {first}, {first if form is Form.ANY else value}, #31"
            yield f"vadd.i32 {value}, {value}, {first}"
        yield f"vrshl.s32 {value}, {value}, {second}"
        if form is Form.ANY:  # only here can the sum wrap, as TFLite Micro's does
            yield f"vadd.i32 {value}, {value}, {zero_point}"


def narrow(form: Form, values: Sequence[str], zero_point: str, element: int = 1) -> Lines:
    """Interleaves 1, 2 or 4 vectors into the first, as lanes of 32, 16 or 8 bits.

    With an `element` of two bytes it saturates to int16, and the zero point has to be 0.
    """
    halves = values[: max(len(values) // 2, 1)]
    for index, half in enumerate(halves):
        for end, value in zip("bt", values[index :: len(halves)], strict=False):
            yield f"vqmovn{end}.s32 {half}, {value}"
        if form is not Form.ANY:
            yield f"vqadd.s16 {half}, {half}, {zero_point}"
    for end, half in zip("bt", halves if element == 1 else [], strict=False):
        yield f"vqmovn{end}.s16 {values[0]}, {half}"
