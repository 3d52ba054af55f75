"""Int16 frames times a window, two samples in each word."""

from collections.abc import Iterator

from micro_engine.kernels.isa.generic import window_frames_s16 as generic
from micro_engine.kernels.isa.thumb.assembly import REGISTERS, add_constant, count_off, set_constant
from micro_engine.kernels.isa.thumb.elementwise import saving_used
from micro_engine.kernels.layers.fixed_spectrum import saturations
from micro_engine.kernels.layers.spectrum import Framing
from micro_engine.kernels.prototypes.rowwise import ROWWISE, RowwiseMicrokernel
from micro_engine.kernels.source import Lines, asm_function
from micro_engine.program import Code

_INPUT, _OUTPUT, _ROWS, _WINDOW = REGISTERS[:4]
_X, _W, (_LOW, _LEFT) = REGISTERS[4:8], REGISTERS[8:12], REGISTERS[12:]
_WORDS = 16  # in a turn of the loop


def is_aligned(layer: Framing) -> bool:
    return layer.hop % 2 == 0


def microkernels(layer: Framing) -> Iterator[RowwiseMicrokernel]:
    for saturates in saturations(layer) if layer.length % 2 == 0 else ():
        yield generic.microkernel(layer, _code(layer, saturates), 4.1 + saturates / 2, saturates)


def _code(layer: Framing, saturates: bool) -> Code:
    shift = layer.shift

    def product(x: str, w: str) -> Lines:
        yield from [f"smulbb {_LOW}, {x}, {w}", f"smultt {x}, {x}, {w}"]
        shifted = f", asr #{shift}" * bool(shift)
        if saturates:
            yield from (f"ssat {each}, #16, {each}{shifted}" for each in (_LOW, x))
            yield f"pkhbt {x}, {_LOW}, {x}, lsl #16"
        else:
            yield from [f"lsls {x}, {x}, #{16 - shift}"] * (shift < 16)
            yield f"pkhtb {x}, {x}, {_LOW}{shifted}" if shift else f"pkhbt {x}, {_LOW}, {x}"

    def words(count: int) -> Lines:
        for start in range(0, count, len(_X)):
            group = list(zip(range(4 * start, 4 * count, 4), _X, _W, strict=False))
            for at, x, w in group:
                yield from [f"ldr {x}, [{_INPUT}, #{at}]", f"ldr {w}, [{_WINDOW}, #{at}]"]
            for at, x, w in group:
                yield from [*product(x, w), f"str {x}, [{_OUTPUT}, #{at}]"]
        for pointer in (_INPUT, _WINDOW, _OUTPUT):
            yield from add_constant(pointer, pointer, 4 * count)

    def body() -> Lines:
        turns, rest = divmod(layer.length // 2, _WORDS)
        yield "3:"
        if turns:
            yield from [*set_constant(_LEFT, turns), *count_off(_LEFT, 1, words(_WORDS))]
        yield from words(rest)
        yield from add_constant(_INPUT, _INPUT, 2 * (layer.hop - layer.length))
        yield from add_constant(_WINDOW, _WINDOW, -2 * layer.length)
        yield from [f"subs {_ROWS}, #1", "bne 3b"]

    return asm_function(
        f"{generic.name(layer, saturates)}_dsp",
        ROWWISE,
        f"Multiplies frames of {layer.length} samples, which start {layer.hop} apart, by a window.",
        [
            (_INPUT, "input", "the next samples"),
            (_OUTPUT, "output", "their products"),
            (_ROWS, "rows", "the frames that are left"),
            (_WINDOW, "window", "the next weights"),
            (_X, "x", "pairs of samples"),
            (_W, "w", "pairs of weights"),
            (_LOW, "low", "the product of a pair's first"),
            (_LEFT, "left", "turns of the loop"),
        ],
        saving_used(list(body())),
    )
