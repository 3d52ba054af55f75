"""Float arithmetic, and the functions that take a few instructions."""

import math
from collections.abc import Callable, Iterable, Iterator

from micro_engine import ops
from micro_engine.kernels.isa.generic.formula import Formula
from micro_engine.kernels.isa.thumb.assembly import count_off
from micro_engine.kernels.isa.thumb.elementwise import (
    COUNT,
    OUTPUT,
    A,
    B,
    elementwise_function,
    or_formula,
)
from micro_engine.kernels.isa.thumb.helium.vector_loop import HeldVectors, vector_loop
from micro_engine.kernels.isa.thumb.vfp.unit import Unit, float_bits
from micro_engine.kernels.layers.elementwise import Elementwise
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.source import Lines
from micro_engine.ops.activation import FLOAT_MAX

_BINARY = ("add", "sub", "mul", "squared_difference", "minimum", "maximum", "prelu")
_ON_VECTORS = (*_BINARY, "hard_swish", "leaky_relu", "relu", "square")
_ON_SCALARS = (*_ON_VECTORS, "abs", "div", "neg", "rsqrt", "sqrt")
_DIVISION_CYCLES = 14


def microkernels(layer: Elementwise, unit: Unit) -> Iterator[Microkernel]:
    if layer.has_dtype("float32"):
        if unit.lanes == 1 and layer.function in _ON_SCALARS:
            yield _on_scalars(layer, unit)
        elif unit.lanes > 1 and layer.function in _ON_VECTORS:
            yield _on_vectors(layer, unit)


def _steps(
    layer: Elementwise, unit: Unit, x: str, y: str, constant: Callable[[str, float], str]
) -> Iterator[Iterable[str]]:
    """From the operands to an output in `x`. Other elements' steps may come between any two."""
    op = layer.node.op
    match layer.function:
        case "add" | "sub" | "mul" | "div":
            yield [f"v{layer.function}.f32 {x}, {x}, {y}"]
        case "abs" | "neg" | "sqrt":
            yield [f"v{layer.function}.f32 {x}, {x}"]
        case "rsqrt":
            yield from ([f"vsqrt.f32 {x}, {x}"], [f"vdiv.f32 {x}, {constant('one', 1)}, {x}"])
        case "square" | "squared_difference":
            yield [f"vsub.f32 {x}, {x}, {y}"] * (len(layer.operands) - 1)
            yield [f"vmul.f32 {x}, {x}, {x}"]
        case "minimum" | "maximum":
            left, right = (x, y) if layer.function == "minimum" else (y, x)
            if isinstance(op, ops.Binary) and op.skips_nan:
                yield unit.replace_unless_greater(right, left, x, y)
            else:
                yield from (unit.replace_if_greater(left, right, x, y), unit.replace_if_nan(x, y))
        case "prelu" | "leaky_relu":
            slope = constant("alpha", op.alpha) if isinstance(op, ops.Unary) else y
            yield [f"vmul.f32 {y}, {x}, {slope}"]
            yield unit.replace_if_greater(constant("zero", 0), x, x, y)
        case "hard_swish":
            yield [f"vadd.f32 {y}, {x}, {constant('three', 3)}"]
            yield [f"vmul.f32 {y}, {y}, {constant('sixth', 1 / 6)}"]
            if unit.lanes == 1:  # a conversion to a fraction saturates, at 0 and just below 1
                yield from ([f"vcvt.{to} {y}, {y}, #32"] for to in ("u32.f32", "f32.u32"))
            else:
                yield [f"vmaxnm.f32 {y}, {y}, {constant('zero', 0)}"]
                yield [f"vmin.s32 {y}, {y}, {constant('one', 1)}"]  # such floats sort as integers
            yield [f"vmul.f32 {x}, {x}, {y}"]
    low, high = layer.real_bounds
    if _clamps_together(layer, unit):
        return
    if math.isfinite(low):
        bound = constant("low" if low else "zero", low)
        if layer.function in ("add", "sub", "mul"):
            yield unit.raise_to(x, bound, low)
        else:
            yield unit.replace_if_greater(bound, x, x, bound)
    if math.isfinite(high):
        yield unit.replace_if_greater(x, bound := constant("high", high), x, bound)


def _clamps_together(layer: Elementwise, unit: Unit) -> bool:
    """Whether several elements at once are clamped by `Unit.activate`, after their steps."""
    return unit.lanes == 1 and layer.real_bounds[1] == FLOAT_MAX


def _on_vectors(layer: Elementwise, unit: Unit) -> Microkernel:
    def chain(held: HeldVectors, x: str, y: str) -> Lines:
        def constant(name: str, number: float) -> str:
            return held.splat(held.literal(name, float_bits(number)))

        return (line for step in _steps(layer, unit, x, y, constant) for line in step)

    return vector_loop(Formula.of(layer), chain, value_dependent=False)


def _on_scalars(layer: Elementwise, unit: Unit) -> Microkernel:
    """Several elements go step by step together, so no instruction waits for the one before it."""
    formula, width = Formula.of(layer), 4 if layer.is_short else 8
    held: dict[str, tuple[str, float]] = {}

    def constant(name: str, number: float) -> str:
        return held.setdefault(name, (unit.registers[2 * width + len(held)], number))[0]

    def arithmetic(count: int) -> Lines:
        pairs = zip(unit.registers[:count], unit.registers[width:], strict=False)
        together = zip(*(_steps(layer, unit, x, y, constant) for x, y in pairs), strict=True)
        return (line for steps in together for step in steps for line in step)

    def elements(count: int) -> Lines:
        for pointer, first, _ in zip((A, B), (0, width), layer.operands, strict=False):
            yield from unit.load(unit.registers[first : first + count], pointer)
        values = unit.registers[:count]
        yield from arithmetic(count)
        if _clamps_together(layer, unit):
            yield from unit.activate(values, layer.real_bounds, unit.registers[width:][:2])
        yield from unit.store(values, OUTPUT)

    loops = [line for count in (width, 1) for line in count_off(COUNT, count, elements(count))]
    setup = [line for register, number in held.values() for line in unit.splat(register, number)]
    registers = [(register, name, f"{number:g}") for name, (register, number) in held.items()]
    title = f"{formula.title}_x{width}_{unit.name}"
    code = elementwise_function(title, formula.comment, registers, [*setup, *loops])
    work = sum(_DIVISION_CYCLES if line[:4] in ("vdiv", "vsqr") else 1 for line in arithmetic(1))
    if _clamps_together(layer, unit):
        work += 1 + 6 // width + 3 * (layer.real_bounds[0] == 0)
    cycles = layer.output.size * (work + 1.2 * len(layer.operands) + 1.7)
    return Microkernel(or_formula(code, unit.name, formula), cycles, formula.pack)
