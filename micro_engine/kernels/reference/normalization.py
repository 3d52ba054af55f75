"""A fused normalisation in C: a function that is written for its chain."""

from collections.abc import Callable, Iterator

import numpy as np

from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.normalization import Normalization, Operand, Value, needs_sign
from micro_engine.kernels.layers.sweeps import Access, Sweep, Sweeps
from micro_engine.kernels.prototypes.rowwise import ROWWISE
from micro_engine.kernels.rows import matching_rows
from micro_engine.kernels.source import C_TYPES, c_function
from micro_engine.ops.normalization import FusedNormalization
from micro_engine.program import Code, unique_name

_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "sqrt": "me_sqrt({0})",
    "at_least": "{0} < {1} ? {1} : {0}",
    "at_most": "{0} > {1} ? {1} : {0}",
    "rescale": "me_rescale({0}, {1}, {2})",
    "requantize": "me_clamp(me_wrapping_add(me_rescale({0}, {1}, {2}), {3}), {4}, {5})",
}
_NUMBERS = {
    "rescale": ("mantissa", "shift"),
    "requantize": ("mantissa", "shift", "zero_point", "low", "high"),
}


def normalize(node: Node) -> Iterator[Candidate]:
    """Every number that depends on a scale or a constant is read from a table."""
    assert isinstance(node.op, FusedNormalization)
    layer, source = Normalization(node, node.op), node.inputs[0]
    sweeps = Sweeps(layer.general_result, layer.depth, lanes=1)
    words = sweeps.constants().tolist()

    def from_table(number: float) -> str:
        words.append(bits_of(number) if layer.is_float else number)
        return f"words[{len(words) - 1}]"

    code = function(layer, sweeps, "any", from_table)
    yield Candidate.of(
        "reference/normalize",
        unique_name(f"normalize_{source.dtype}", code.name),
        {"row_bytes": source.type.bytes // layer.rows},
        [source, np.array(words, np.int32)],
        cycles=cycles(layer, sweeps, rescaling=20),
        rows=matching_rows(layer.rows, [source], node.output),
        scratch_bytes=sweeps.scratch_elements * source.type.element_bytes,
        needs=(code,),
        function=code.name,
    )


def _rescaled_down(value: Value, x: str) -> str:
    """Less code than `me_rescale`. No value exceeds 2^30, so adding a half cannot overflow."""
    by, sign = value.detail, f" + ({x} >> 31)" * needs_sign(value)
    steps = f"(me_multiply_q31({x}, {by.mantissa}) + {1 << -by.shift - 1}{sign}) >> {-by.shift}"
    if value.kind == "rescale":
        return steps
    return f"me_clamp(({steps}) + {by.zero_point}, {by.low}, {by.high})"


def bits_of(number: float) -> int:
    return int(np.float32(number).view(np.int32))


def cycles(layer: Normalization, sweeps: Sweeps, rescaling: float, other: float = 2) -> float:
    """An estimate, from the cycles of a rescaling and of any other step or access."""
    total = 0.0
    for sweep in sweeps.sweeps:
        for values, repeats in ((sweep.scalars, 2), (sweep.steps, layer.depth / sweeps.lanes)):
            total += repeats * sum(rescaling if v.kind in _NUMBERS else other for v in values)
        total += 10 + layer.depth / sweeps.lanes * other * (1 + len(sweep.loads + sweep.stores))
    return layer.rows * total


def function(
    layer: Normalization, sweeps: Sweeps, suffix: str, spell: Callable[[float], str] | None = None
) -> Code:
    """A `ROWWISE` function. `spell` gives the C for a number, if that is not to be a literal."""
    element, names = C_TYPES[layer.input.dtype], dict[Value, str]()
    scalar = "float" if layer.is_float else "int32_t"

    def name(operand: Operand) -> str:
        if isinstance(operand, Value):
            return names.setdefault(operand, f"{operand.kind}{len(names)}")
        if spell:
            return spell(operand)
        return (
            f"me_from_bits({bits_of(operand) & 0xFFFFFFFF:#x}u)" if layer.is_float else f"{operand}"
        )

    def statement(value: Value) -> str:
        terms = [*value.operands, *(getattr(value.detail, n) for n in _NUMBERS.get(value.kind, ()))]
        operands = [name(term) for term in terms]
        if value.kind == "sum":
            return f"{name(value)} += {operands[0]};"
        if value.kind == "lookup":
            formula = f"((const int8_t *)constants)[{sweeps.tables[value]} + {operands[0]}]"
        elif value.kind in _NUMBERS and not spell and value.detail.shift < 0:
            formula = _rescaled_down(value, operands[0])
        else:
            operands[0] += f" * {1 << value.detail}" if value.kind == "add" and value.detail else ""
            formula = _FORMULAS[value.kind].format(*operands)
        return f"const {scalar} {name(value)} = {formula};"

    def place(sweep: Sweep, access: Access) -> str:
        count, lanes = sweeps.vectors(sweep, access.buffer), sweeps.lanes
        index = "k" if count == 1 else f"k * {count}"
        index = f"k + k / {lanes} * {lanes * (count - 1)}" if min(lanes, count) > 1 else index
        first = access.index_ * lanes + sweep.channels_at * (access.buffer == "channels")
        pointer = {"input": "in", "output": "out", "scratch": "saved"}.get(access.buffer, "words")
        return f"{pointer}[{index}{f' + {first}' * (first > 0)}]"

    def parts(sweep: Sweep) -> tuple[tuple[str, ...], ...]:
        before = [*map(statement, sweep.scalars), *(f"{scalar} {name(v)} = 0;" for v in sweep.sums)]
        inside = [f"const {scalar} {name(a.value)} = {place(sweep, a)};" for a in sweep.loads]
        inside += map(statement, sweep.steps)
        inside += (f"{place(sweep, a)} = ({element}){name(a.value)};" for a in sweep.stores)
        return tuple(before), tuple(inside)

    kind = "f32" if layer.is_float else "s8"
    return c_function(
        "reference/normalize_rows",
        f"normalize_{kind}_k{layer.depth}_{suffix}",
        ROWWISE,
        element=element,
        scalar=scalar,
        depth=layer.depth,
        sweeps=tuple(map(parts, sweeps.sweeps)),
    )
