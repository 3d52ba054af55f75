"""The squared magnitude of complex int16 numbers: one SMUAD each, whose 32 bits are all right."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.thumb.assembly import REGISTERS, count_off, set_constant
from micro_engine.kernels.isa.thumb.elementwise import saving_used
from micro_engine.kernels.layers.spectrum import Energy
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_INPUT, _OUTPUT, _COUNT = REGISTERS[:3]
_X = REGISTERS[4:12]


def is_aligned(layer: Energy) -> bool:
    return True


def microkernels(layer: Energy) -> Iterator[RowwiseMicrokernel]:
    if layer.input.dtype == "int16":
        yield RowwiseMicrokernel(_code(layer.bins), 3.5 * layer.output.size, reads_first=True)


@cache
def _code(bins: int) -> Code:
    def energies(group: tuple[str, ...]) -> Lines:
        yield f"ldm {_INPUT}!, {{{', '.join(group)}}}"
        for x in group:
            yield from [f"smuad {x}, {x}, {x}", f"str {x}, [{_OUTPUT}], #4"]

    body = [
        *[*set_constant(_X[0], bins), f"mul {_COUNT}, {_COUNT}, {_X[0]}"],
        *count_off(_COUNT, 2 * len(_X), [*energies(_X), *energies(_X)]),
        *count_off(_COUNT, 1, energies(_X[:1])),
    ]
    return asm_function(
        f"energy_s16_k{bins}_dsp",
        ROWWISE,
        f"The squared magnitudes of rows of {bins} complex numbers.",
        [
            (_INPUT, "input", "the next numbers"),
            (_OUTPUT, "output", "their results"),
            (_COUNT, "count", "rows, and then the numbers that are left"),
            (_X, "x", "a number, and then its result"),
        ],
        saving_used(body),
    )
