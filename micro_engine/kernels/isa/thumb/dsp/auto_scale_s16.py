"""The two loops of `AutoScale`, two samples in each word."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, count_off
from micro_engine.kernels.isa.thumb.elementwise import saving_used
from micro_engine.kernels.layers.microfrontend import Scaling
from micro_engine.kernels.prototypes.microfrontend import MAGNITUDES, SHIFT_LEFT, Scaler
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_X = REGISTERS[4:12]
_WORDS = 2 * len(_X)  # in a turn of a loop


def is_aligned(layer: Scaling) -> bool:
    return layer.input.shape[-1] % 2 == 0


def microkernels(layer: Scaling) -> Iterator[Scaler]:
    yield Scaler(_magnitudes(), 4.6 * layer.input.size + 60 * layer.rows, shift_left=_shift_left())


@cache
def _magnitudes() -> Code:
    source, count, bits, zero, negated = *REGISTERS[:4], "r12"

    def words(number: int, suffix: str = "", size: int = 4) -> Lines:
        for start in range(0, number, len(_X)):
            group = list(zip(range(start, number), _X, strict=False))
            yield from (f"ldr{suffix} {x}, [{source}, #{size * at}]" for at, x in group)
            for _, x in group:
                yield from [f"ssub16 {negated}, {zero}, {x}", f"sel {x}, {negated}, {x}"]
                yield f"orrs {bits}, {x}"
        yield f"adds {source}, #{size * number}"

    body = [
        *(f"movs {each}, #0" for each in (bits, zero)),
        *count_off(count, 2 * _WORDS, words(_WORDS)),
        *count_off(count, 1, words(1, "h", 2)),
        *[f"orr {bits}, {bits}, {bits}, lsr #16", f"uxth r0, {bits}"],
    ]
    registers = [
        (source, "input", "the next samples"),
        (count, "count", "those that are left"),
        (bits, "bits", "of the even and the odd samples so far"),
        (zero, "zero", ""),
        (negated, "negated", "a pair"),
    ]
    return asm_function(
        "magnitudes_s16_dsp",
        MAGNITUDES,
        MAGNITUDES.contract,
        [*registers, (_X, "x", "pairs of samples")],
        saving_used(body),
    )


@cache
def _shift_left() -> Code:
    source, output, count, shift, kept = *REGISTERS[:4], "r12"

    def words(number: int, suffix: str = "", size: int = 4) -> Lines:
        for start in range(0, number, len(_X)):
            group = list(zip(range(start, number), _X, strict=False))
            yield from (f"ldr{suffix} {x}, [{source}, #{size * at}]" for at, x in group)
            for at, x in group:
                yield from [f"and {x}, {x}, {kept}", f"lsls {x}, {shift}"]
                yield f"str{suffix} {x}, [{output}, #{size * at}]"
        yield from (f"adds {each}, #{size * number}" for each in (source, output))

    body = [
        *[f"movw {kept}, #65535", f"lsr {kept}, {kept}, {shift}"],
        f"orr {kept}, {kept}, {kept}, lsl #16",
        *count_off(count, 2 * _WORDS, words(_WORDS)),
        *count_off(count, 1, words(1, "h", 2)),
    ]
    registers = [
        (source, "input", "the next samples"),
        (output, "output", "their place"),
        (count, "count", "those that are left"),
        (shift, "shift", ""),
        (kept, "kept", "the bits that stay within their sample"),
    ]
    return asm_function(
        "shift_left_s16_dsp",
        SHIFT_LEFT,
        "Shifts each sample left.",
        [*registers, (_X, "x", "pairs of samples")],
        saving_used(body),
    )
