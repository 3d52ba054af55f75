"""The loop that Helium's elementwise microkernels share.

A microkernel gives the instructions for one vector. The main loop runs several such chains in
different registers, which the scheduler interleaves. A loop with tail predication does the rest.
"""

from collections.abc import Callable, Iterable, Sequence

from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.assembly import REGISTERS
from micro_engine.kernels.isa.thumb.elementwise import (
    COUNT,
    OUTPUT,
    A,
    B,
    Held,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines

_VECTORS = tuple(f"q{number}" for number in range(8))
_SHORT = 8  # vectors. For fewer, a second loop and its registers take more than they gain.
_WIDTHS = {1: "b", 2: "h", 4: "w"}


class HeldVectors(Held):
    """Constants that have to be in every lane take `vectors`, from the last."""

    def __init__(self, formula: Formula, vectors: Sequence[str]) -> None:
        super().__init__(formula, REGISTERS[4:13])  # the last is their pointer until then
        self.free = list(vectors)
        self.splats: dict[str, str] = {}  # by the core register that each is a copy of

    def splat(self, register: str) -> str:
        if register not in self.splats:
            self.splats[register] = self.free.pop()
        return self.splats[register]


def vector_loop(
    formula: Formula,
    chain: Callable[..., Iterable[str]],
    *notes: str,
    vectors: int = 2,
    lane_bits: int = 32,
    most_chains: int = 4,
    widens: bool = False,
    value_dependent: bool = True,
    clamps: bool = True,
) -> Microkernel:
    """`formula` gives the name and the packed constants, and is the C fallback.

    `chain` takes a `HeldVectors`, and then `vectors` registers of which the first hold the
    operands. It leaves the outputs in the very first. If it `widens` them to larger lanes, tail
    predication would cut the last of those in half, so only its loads and its store are predicated.
    """
    layer, lanes = formula.layer, 128 // lane_bits
    trial = HeldVectors(formula, _VECTORS)
    length = len(list(chain(trial, *_VECTORS[:vectors]))) + len(layer.operands) + 1
    chains = 1 if layer.output.size < _SHORT * lanes else most_chains
    while chains > 1 and chains + 2 * (vectors - 1) > len(trial.free):
        chains //= 2
    working = min(chains * vectors, len(trial.free))
    held = HeldVectors(formula, _VECTORS[: working + len(trial.splats)])

    def loads(own: Sequence[str], suffix: str = "") -> Lines:
        for tensor, pointer, vector in zip(layer.operands, (A, B), own, strict=False):
            size, sign = tensor.type.element_bytes, "us"[tensor.dtype != "uint8"]
            load = f"vldr{_WIDTHS[size]}{suffix}.{sign}{lane_bits}"
            yield f"{load} {vector}, [{pointer}], #{lanes * size}"

    def store(value: str, suffix: str = "") -> str:
        size = layer.output.element_bytes
        return f"vstr{_WIDTHS[size]}{suffix}.{lane_bits} {value}, [{OUTPUT}], #{lanes * size}"

    def registers(index: int) -> list[str]:
        spares = _VECTORS[chains:working] * chains
        return [_VECTORS[index], *spares[index * (vectors - 1) :][: vectors - 1]]

    def side_by_side(count: int) -> Lines:
        """The stores come last, since the scheduler moves no load past one."""
        for own in map(registers, range(count)):
            yield from (*loads(own), *chain(held, *own))
        yield from map(store, _VECTORS[:count])

    def rest() -> Lines:
        if not widens:
            yield f"wlstp.{lane_bits} lr, {COUNT}, 4f"
            yield from ("3:", *side_by_side(1), "letp lr, 3b", "4:")
            return
        own = registers(0)
        yield from (f"cmp {COUNT}, #0", "beq 4f", "3:", f"vctp.{lane_bits} {COUNT}")
        yield from ("vps" + "t" * len(layer.operands), *loads(own, "t"), *chain(held, *own))
        yield from ("vpst", store(own[0], "t"), f"subs {COUNT}, #{lanes}", "bgt 3b", "4:")

    loops = []
    if chains > 1:
        loops += [f"lsr lr, {COUNT}, #{(chains * lanes).bit_length() - 1}"]
        loops += [f"and {COUNT}, {COUNT}, #{chains * lanes - 1}"]
        loops += ["wls lr, lr, 2f", "1:", *side_by_side(chains), "le lr, 1b", "2:"]
    loops += rest()
    splats = [f"vdup.{lane_bits} {vector}, {core}" for core, vector in held.splats.items()]
    unit = "helium_float" if "float32" in layer.dtypes else "helium"
    code = elementwise_function(
        f"{formula.title}_x{chains * lanes}_{unit}",
        formula.comment,
        [*held.registers, (tuple(held.splats.values()), "", "constants, in each lane")],
        [*held.setup, *splats, *loops],
        *notes,
    )
    cycles = layer.output.size / lanes * length * (1.5 if chains > 1 else 2)
    code = or_formula(code, unit, formula)
    return Microkernel(code, cycles, formula.pack, value_dependent=value_dependent, clamps=clamps)


def clamp(held: HeldVectors, value: str, bits: int, low: str, high: str) -> Lines:
    """By the constants of those names. With fewer `bits` than a lane has, only its lowest count."""
    yield f"vmax.s{bits} {value}, {value}, {held.splat(held[low])}"
    yield f"vmin.s{bits} {value}, {value}, {held.splat(held[high])}"


def shift_to_int8(value: str, shift: int) -> Lines:
    """Shifts 32-bit lanes right by 17 to 24 bits, and saturates into the low byte of each.

    It rounds, so callers take a half off first. Binutils 2.40 assembles VQSHRN as VQRSHRN anyway.
    """
    yield f"vshrnb.i32 {value}, {value}, #16"
    yield f"vqrshrnb.s16 {value}, {value}, #{shift - 16}"
