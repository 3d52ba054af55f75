"""The inner loop of `generic/gemv_s4` in Thumb, where a compiler runs out of registers."""

from collections.abc import Iterator
from functools import cache

from micro_engine.kernels.isa.generic.gemv_s4 import CHUNK, Assembly, gemv
from micro_engine.kernels.isa.swar.armv6m import Armv6m
from micro_engine.kernels.isa.swar.armv7m import Armv7m
from micro_engine.kernels.isa.swar.requantize import exact_constants, exact_function
from micro_engine.kernels.layers.four_bits import FourBitGemm
from micro_engine.kernels.microkernel import FourBitGemv
from micro_engine.kernels.source import Lines, Prototype, asm_function, note
from micro_engine.program import Code

_PARAMETERS = "const int8_t *input, const uint32_t *weights, uint32_t *sums, int32_t depth"
_INPUT, _WEIGHTS, _MASK, _INDEX, _VALUE, _SPARE, *_WORDS = (f"r{number}" for number in range(8))
_LANES, _END, _SUMS = Armv6m.accumulators, "r12", "lr"


def microkernels(layer: FourBitGemm, machine: Armv6m) -> Iterator[FourBitGemv]:
    if layer.panels == 1 and layer.input.dtype == "int8":
        requant, assembly = layer.requantization, Assembly(machine.name, _code(machine))
        if layer.output.dtype == "int8":
            constants = exact_constants(requant, requant.bias)
            assembly = assembly._replace(requantize=exact_function(machine), channels=constants)
        yield gemv(layer, assembly)


def _steps(machine: Armv6m, count: int) -> Lines:
    """Leaves the flags "equal" at the end of a chunk."""
    words = _WORDS[:count]
    yield f"ldm {_WEIGHTS}!, {{{', '.join(words)}}}"
    for word in words:
        yield f"ldrsb {_VALUE}, [{_INPUT}, {_INDEX}]"
        for number in reversed(range(4)):
            if isinstance(machine, Armv7m):
                yield f"and {_SPARE}, {_MASK}, {word}" + f", lsr #{4 * number}" * (number > 0)
                yield f"mla {_LANES[number]}, {_SPARE}, {_VALUE}, {_LANES[number]}"
                continue
            pair = _SPARE if number else word
            yield from [f"lsrs {pair}, {word}, #{4 * number}"] * (number > 0)
            yield from (f"ands {pair}, {_MASK}", f"muls {pair}, {_VALUE}, {pair}")
            yield f"add {_LANES[number]}, {pair}"
        yield f"adds {_INDEX}, #1"


def _start() -> Lines:
    yield from (f"lsls {_SPARE}, {_MASK}, #1", f"bics {_SPARE}, {_MASK}")
    yield f"lsls {_SPARE}, {_SPARE}, #11 /* 2^15 in each lane */"
    yield from (f"mov {lanes}, {_SPARE}" for lanes in _LANES)


@cache
def _code(machine: Armv6m) -> Code:
    sums, total = _WORDS

    def body() -> Lines:
        yield from (f"mov {_SUMS}, r2", f"adds {_SPARE}, {_INPUT}, r3", f"mov {_END}, {_SPARE}")
        yield from machine.constant(_MASK, 0x000F000F)
        yield note("A first chunk that is not whole takes single steps:")
        yield from (f"movs {_SPARE}, #{CHUNK - 1}", f"ands {_INDEX}, {_SPARE}", "beq 2f")
        yield from (f"adds {_INPUT}, {_INDEX}", f"negs {_INDEX}, {_INDEX}", *_start())
        yield from ("1:", *_steps(machine, 1), "bne 1b", "b 4f")
        yield note("For each whole chunk:")
        yield from ("2:", f"adds {_INPUT}, #{CHUNK}", f"subs {_INDEX}, #{CHUNK}", *_start())
        yield from ("3:", *_steps(machine, 2), *_steps(machine, 2), "bne 3b")
        yield note("Add each lane to its sum:")
        yield from ("4:", f"mov {sums}, {_SUMS}")
        for number, lanes in enumerate(_LANES):
            yield from (f"mov {_SPARE}, {lanes}", f"uxth {_VALUE}, {_SPARE}")
            yield f"lsrs {_SPARE}, {_SPARE}, #16"
            for lane, at in ((_VALUE, 4 * number), (_SPARE, 4 * number + 16)):
                yield from (f"ldr {total}, [{sums}, #{at}]", f"adds {total}, {lane}")
                yield f"str {total}, [{sums}, #{at}]"
        yield from machine.branch("unequal", _INPUT, _END, "2b")

    return asm_function(
        f"sums_s4_1x8_{machine.name}",
        Prototype("sums_fn", _PARAMETERS, ""),
        f"Adds to eight sums the inputs times their nibbles, and 2^15 for each chunk of {CHUNK}.",
        [
            (_INPUT, "", "the end of this chunk's inputs"),
            (_WEIGHTS, "", "the next weights"),
            (_MASK, "", "the low nibble of each lane"),
            (_INDEX, "", "minus the inputs that are left of this chunk"),
            (_LANES, "", "each has the lanes of two filters, four apart"),
            (_END, "", "the end of all inputs"),
            (_SUMS, "", "the address of the sums"),
        ],
        machine.frame(0, body()),
    )
