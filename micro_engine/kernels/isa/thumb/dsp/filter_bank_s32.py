"""An integer filter bank without negative weights, by UMLAL.

Bands are a few bins wide, so the bits of a band's count choose straight runs of 1, 2 and 4 bins,
and only whole eights take a loop.
"""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic import filter_bank_s32 as generic
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, Stack, add_constant
from micro_engine.kernels.layers.fixed_spectrum import has_unsigned_weights
from micro_engine.kernels.layers.spectrum import Bank
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_INPUT, _OUTPUT, _COUNT, _TABLE, _BINS, _LOW, _HIGH = REGISTERS[:7]
_ENERGIES, _WEIGHTS, _END = REGISTERS[7:10], REGISTERS[10:13], REGISTERS[13]


def is_aligned(layer: Bank) -> bool:
    return True


def microkernels(layer: Bank) -> Iterator[RowwiseMicrokernel]:
    if has_unsigned_weights(layer):
        yield generic.microkernel(layer, _code(layer), 24, 3.6)


def _products(count: int) -> Lines:
    for start in range(0, count, len(_ENERGIES)):
        group = list(zip(range(start, count), _ENERGIES, _WEIGHTS, strict=False))
        for at, energy, weight in group:
            yield from [
                f"ldr {energy}, [{_BINS}, #{4 * at}]",
                f"ldrh {weight}, [{_TABLE}, #{2 * at}]",
            ]
        yield from (f"umlal {_LOW}, {_HIGH}, {energy}, {weight}" for _, energy, weight in group)
    yield from [f"add {_BINS}, #{4 * count}", f"add {_TABLE}, #{2 * count}"]


def _code(layer: Bank) -> Code:
    frame = Stack("rows", "table")

    def body() -> Lines:
        yield from [f"str r2, {frame['rows']}", f"str {_TABLE}, {frame['table']}", "1:"]
        yield f"ldr {_TABLE}, {frame['table']}"
        yield from [*add_constant(_END, _OUTPUT, 8 * len(layer.bands)), "2:"]
        yield from [f"ldrh {_COUNT}, [{_TABLE}, #2]", f"ldrh {_BINS}, [{_TABLE}], #4"]
        yield from [f"add {_BINS}, {_INPUT}", f"movs {_LOW}, #0", f"movs {_HIGH}, #0"]
        for count in (1, 2, 4):
            yield from [f"lsrs {_COUNT}, {_COUNT}, #1", "bcc 3f", *_products(count), "3:"]
        yield from ["beq 5f", "4:", *_products(8), f"subs {_COUNT}, #1", "bne 4b", "5:"]
        yield from (f"str {each}, [{_OUTPUT}], #4" for each in (_LOW, _HIGH))
        yield from [f"cmp {_OUTPUT}, {_END}", "bne 2b"]
        yield from add_constant(_INPUT, _INPUT, 4 * layer.bins)
        yield from frame.count_down("rows", _COUNT, 1)

    return asm_function(
        f"{generic.name(layer)}_dsp",
        ROWWISE,
        f"Sums rows of {layer.bins} energies into {len(layer.bands)} bands.",
        [
            (_INPUT, "input", "this row"),
            (_OUTPUT, "output", "the next band"),
            (_COUNT, "count", "of its bins"),
            (_TABLE, "table", "its first bin and count, and then its weights"),
            (_BINS, "bins", "its next energy"),
            ((_LOW, _HIGH), "sum", "the low and the high word"),
            (_ENERGIES, "energy", ""),
            (_WEIGHTS, "weight", ""),
            (_END, "end", "of this row's bands"),
        ],
        frame.around(body()),
    )
