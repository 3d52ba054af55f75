"""The instructions of an FFT's butterflies, with their registers.

The FPU computes one butterfly, on real numbers. Helium computes two, with its complex instructions.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from micro_engine.kernels.isa.thumb.vfp.unit import FLOAT, Address, Unit, float_bits
from micro_engine.kernels.layers.butterflies import Step, butterfly, in_registers, on_real_numbers
from micro_engine.kernels.source import Lines

POINT = 2 * FLOAT  # bytes
_BATCH = 4  # legs. The first load of a run takes a cycle more than the others.


class Places(NamedTuple):
    """Where a butterfly finds its operands."""

    inputs: Sequence[Address]  # of each leg
    outputs: Sequence[Address]
    twiddles: str  # a pointer
    factors: Mapping[int, str]  # the register that holds each of `factors_of`
    second_output: int = POINT  # with Helium, the bytes from one butterfly's output to the other's


def factors_of(radix: int) -> list[int]:
    """The bits of the constants by which the butterfly multiplies."""
    steps = butterfly(radix, has_twiddles=False)
    return list(dict.fromkeys(float_bits(step.factor) for step in steps if step.factor))


def instructions(unit: Unit, radix: int, has_twiddles: bool, places: Places) -> Lines:
    free = [each for each in unit.registers if each not in places.factors.values()]
    write: Callable[[Step, Places], Lines]
    if unit.lanes > 1:
        steps, write = list(butterfly(radix, has_twiddles)), _on_vectors
    else:
        steps = _without_stalls(on_real_numbers(butterfly(radix, has_twiddles, _BATCH)))
        write = _on_scalars
    for step in in_registers(steps, free):
        yield from write(step, places)


def _without_stalls(steps: list[Step]) -> list[Step]:
    """A step that reads the result of the arithmetic just before it changes places with the next
    one, if that needs the result of neither."""
    for at in range(1, len(steps) - 1):
        before, step, after = steps[at - 1 : at + 2]
        waits = before.operands and before.result in step.operands
        if waits and not {before.result, step.result} & set(after.operands):
            steps[at : at + 2] = after, step
    return steps


def _at(address: Address, further: int = 0) -> str:
    return f"[{address[0]}, #{address[1] + further}]"


def _on_scalars(step: Step, places: Places) -> Lines:
    result, operands, part = step.result, ", ".join(step.operands), FLOAT * step.part
    match step.action:
        case "load":
            yield f"vldr {result}, {_at(places.inputs[step.leg], part)}"
        case "twiddle":
            yield f"vldr {result}, {_at((places.twiddles, POINT * (step.leg - 1)), part)}"
        case "store":
            yield f"vstr {operands}, {_at(places.outputs[step.leg], part)}"
        case "scale":
            yield f"vmul.f32 {result}, {operands}, {places.factors[float_bits(step.factor)]}"
        case _:
            yield f"v{step.action[:3]}.f32 {result}, {operands}"


def _on_vectors(step: Step, places: Places) -> Lines:
    result, operands = step.result, ", ".join(step.operands)
    match step.action:
        case "load":
            yield f"vldrw.32 {result}, {_at(places.inputs[step.leg])}"
        case "twiddle":
            yield f"vldrw.32 {result}, {_at((places.twiddles, 2 * POINT * (step.leg - 1)))}"
        case "store" if places.second_output == POINT:
            yield f"vstrw.32 {operands}, {_at(places.outputs[step.leg])}"
        case "store":
            for half, further in zip(halves(operands), (0, places.second_output), strict=True):
                yield f"vstr {half}, {_at(places.outputs[step.leg], further)}"
        case "multiply":
            yield from complex_product(result, *step.operands)
        case "add_turned" | "sub_turned":
            yield f"vcadd.f32 {result}, {operands}, #{90 if step.action == 'add_turned' else 270}"
        case "scale" | "scale_add":
            mnemonic = "vmul" if step.action == "scale" else "vfma"
            factor = places.factors[float_bits(step.factor)]
            yield f"{mnemonic}.f32 {result}, {step.operands[0]}, {factor}"
        case _:
            yield f"v{step.action}.f32 {result}, {operands}"


def complex_product(result: str, left: str, right: str) -> Lines:
    yield f"vcmul.f32 {result}, {left}, {right}, #0"
    yield f"vcmla.f32 {result}, {left}, {right}, #90"


def halves(vector: str) -> tuple[str, str]:
    """The registers that hold its first complex number and its second."""
    return f"d{2 * int(vector[1:])}", f"d{2 * int(vector[1:]) + 1}"
