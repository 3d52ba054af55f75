"""Quantises floats on the scalar FPU, with a multiplication where that is proved exact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from micro_engine import ops
from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.elementwise import (
    CONSTANTS,
    COUNT,
    OUTPUT,
    A,
    Held,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.layers.elementwise import Unary
from micro_engine.kernels.layers.reciprocal import NOTE, Reciprocal, fit_reciprocal
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines, note

_ROUNDING_NOTE = """
The Cortex-M4 has no conversion that rounds halves away from zero. Twice the quotient is truncated
instead. For a byte, that number times 1025 is a little further from zero than it times 1024, so
adding 1024 and shifting by 11 rounds a half outwards on both sides.
"""
_UNROLLED = 6
_INPUTS = tuple(f"s{number}" for number in range(_UNROLLED))
_QUOTIENTS = tuple(f"s{number}" for number in range(_UNROLLED, 2 * _UNROLLED))
_HIGH, _LOW, _LEAST = "s12", "s13", "s14"
_VALUE = "r1"


def microkernels(layer: Unary) -> Iterator[Microkernel]:
    op = layer.node.op
    if isinstance(op, ops.Quantize) and layer.input.dtype == "float32":
        if reciprocal := fit_reciprocal(layer):
            yield _microkernel(layer, op.halves == "away", reciprocal)
        yield _microkernel(layer, op.halves == "away", None)


def _microkernel(layer: Unary, is_away: bool, reciprocal: Reciprocal | None) -> Microkernel:
    """Without a reciprocal it divides."""
    output, plain = layer.output, Formula.of(layer)
    is_byte, half_up = output.element_bytes == 1, 2 * output.zero_point + 1
    more = {"addend": half_up << 10 * is_byte if is_away else output.zero_point}
    if reciprocal:
        more |= {f"reciprocal_{name}": bits for name, bits in reciprocal._asdict().items()}
    formula = replace(plain, constants={**plain.constants, **more})
    held, is_fused = Held(formula, ("r4", "lr")), bool(reciprocal and reciprocal.low)
    saturate = f"{'us'[output.dtype != 'uint8']}sat {_VALUE}, #{8 * output.element_bytes}, {_VALUE}"

    def quotients(pairs: Sequence[tuple[str, str]]) -> Lines:
        first = "vmul" if reciprocal else "vdiv"
        yield from (f"{first}.f32 {q}, {x}, {_LOW if is_fused else _HIGH}" for x, q in pairs)
        yield from (f"vfma.f32 {q}, {x}, {_HIGH}" for x, q in pairs if is_fused)

    def store(values: Sequence[str]) -> Lines:
        fixed = f"vcvt.s{16 if is_byte else 32}.f32 {{0}}, {{0}}, #1"
        yield from map((fixed if is_away else "vcvtr.s32.f32 {0}, {0}").format, values)
        for value in values:
            yield f"vmov {_VALUE}, {value}"
            if not is_away:
                yield from (f"qadd {_VALUE}, {_VALUE}, {held['addend']}", saturate)
            elif is_byte:
                yield f"smlabb {_VALUE}, {_VALUE}, {held.literal('factor', 1025)}, {held['addend']}"
                yield f"{saturate}, asr #11"
            else:
                yield f"ssat {_VALUE}, #20, {_VALUE}"
                yield f"add {_VALUE}, {_VALUE}, {_VALUE}, asr #31"
                yield from (f"add {_VALUE}, {held['addend']}", f"{saturate}, asr #1")
            yield f"str{'hb'[is_byte]} {_VALUE}, [{OUTPUT}], #{output.element_bytes}"

    def loops() -> Lines:
        yield from ("b 2f", "1:", f"vldm {A}, {{{', '.join(_INPUTS)}}}")
        yield note("A conversion would take NaN to 0, so that is left to the second loop.")
        for pair in zip(_INPUTS[::2], _INPUTS[1::2], strict=True):
            yield from (f"vcmp.f32 {pair[0]}, {pair[1]}", "vmrs APSR_nzcv, fpscr", "bvs 3f")
        yield from quotients(list(zip(_INPUTS, _QUOTIENTS, strict=True)))
        yield from (*store(_QUOTIENTS), f"adds {A}, #{4 * _UNROLLED}")
        yield from ("2:", f"subs {COUNT}, #{_UNROLLED}", "bge 1b")
        yield from ("3:", f"adds {COUNT}, #{_UNROLLED}", "beq 5f")
        x, q = _INPUTS[0], _QUOTIENTS[0]
        yield from ("4:", f"vldm {A}!, {{{x}}}", *quotients([(x, q)]), f"vcmp.f32 {x}, {x}")
        yield from ("vmrs APSR_nzcv, fpscr", "it vs", f"vmovvs.f32 {q}, {_LEAST}", *store([q]))
        yield from (f"subs {COUNT}, #1", "bne 4b", "5:")

    floats = {_HIGH: "reciprocal_high" if reciprocal else "scale", _LEAST: "low"}
    floats |= {_LOW: "reciprocal_low"} if is_fused else {}
    body = list(loops())
    setup = [f"vldr {at}, [{CONSTANTS}, #{held.offset(name)}]" for at, name in floats.items()]
    code = elementwise_function(
        f"{formula.title}_x{_UNROLLED}_vfp",
        "Quantises floats. NaN gives the least output.",
        [
            (_VALUE, "value", "an output"),
            *held.registers,
            *((register, name, "a constant") for register, name in floats.items()),
        ],
        [*setup, *held.setup, *body],
        NOTE if reciprocal else "",
        _ROUNDING_NOTE if is_away else "",
    )
    cycles = output.size * (10 + 3 * is_fused if reciprocal else 23)
    code = or_formula(code, "vfp", formula)
    return Microkernel(code, cycles, formula.pack, value_dependent=bool(reciprocal), clamps=True)
