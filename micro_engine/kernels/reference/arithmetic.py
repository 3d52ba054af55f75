"""Elementwise operators on several tensors, with broadcasting."""

from collections.abc import Iterator

from micro_engine.graph import Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.reference import formulas, striding
from micro_engine.kernels.reference.formulas import Expression
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import bounds, is_finite
from micro_engine.ops.arithmetic import DIVISIONS, Elementwise


def binary(node: Node) -> Iterator[Candidate]:
    yield _combine(node, expression(node))


def select(node: Node) -> Iterator[Candidate]:
    yield _combine(node, Expression("select", "chosen ? x : y", {}, 14), ("chosen", "x", "y"))


def expression(node: Node) -> Expression:
    assert isinstance(node.op, Elementwise)
    return _quantized(node, node.op) if node.op.is_rescaled(node.inputs) else _direct(node, node.op)


def _quantized(node: Node, op: Elementwise) -> Expression:
    parameters: dict[str, object] = dict(op.scaling(node.inputs, node.output.type))
    if "x" not in parameters:
        parameters["x_zero"], parameters["y_zero"] = (t.type.zero_point for t in node.inputs)
    if op.function in formulas.RELATIONS:
        formula = f"me_lift(x, &p.x) {formulas.RELATIONS[op.function]} me_lift(y, &p.y)"
    else:
        formula = formulas.QUANTIZED_BINARY[op.function]
    invalid = "y == p.y_zero" if op.function in DIVISIONS else ""
    cycles = 80 if "x" in parameters else 45
    return Expression(f"quantized_{op.function}", formula, parameters, cycles, invalid=invalid)


def _direct(node: Node, op: Elementwise) -> Expression:
    output, kind, invalid = node.output.type, op.function, ""
    if op.function in formulas.RELATIONS:
        formula = f"x {formulas.RELATIONS[op.function]} y"
    elif output.dtype == "float32" and op.skips_nan:
        kind, formula = f"plain_{kind}", formulas.PLAIN_BINARY[op.function]
    elif output.dtype == "float32":
        formula = formulas.FLOAT_BINARY[op.function]
    else:
        formula = formulas.plain(formulas.PLAIN_BINARY[op.function], output)
        invalid = "y == 0" if op.function in DIVISIONS else "y < 0" if op.function == "pow" else ""
    parameters = {}
    if op.activation != "none":
        parameters["low"], parameters["high"] = bounds(op.activation, output, op.finite)
        clamp = "me_limit" if output.dtype == "float32" else "me_clamp"
        kind = f"clamped_{kind}"
        formula = f"{clamp}(({C_TYPES[output.dtype]})({formula}), p.low, p.high)"
    elif is_finite(node):
        kind, formula = f"finite_{kind}", f"me_finite({formula})"
    cycles = 24 + 14 * (op.function in DIVISIONS) + 8 * (bool(parameters) or is_finite(node))
    return Expression(kind, formula, parameters, cycles, invalid=invalid)


def _combine(node: Node, expression: Expression, names: tuple[str, ...] = ("x", "y")) -> Candidate:
    kind, formula, parameters, cycles, _, invalid = expression
    output, types = node.output, [tensor.type for tensor in node.inputs]
    shape = output.shape or (1,)
    strides = [striding.broadcast_strides(t.shape, shape, t.element_bytes) for t in types]
    streamed = [t if t.type.size == output.type.size else None for t in node.inputs]
    flat = all(type_.size in (1, output.type.size) for type_ in types)
    steps = [t.size > 1 if flat else each[-1] > 0 for t, each in zip(types, strides, strict=True)]
    return Candidate.of(
        "reference/combine",
        "_".join([kind, *dict.fromkeys(type_.dtype for type_ in types)]),
        {"length": shape[-1], "flat": int(flat), "steps": tuple(map(int, steps)), **parameters},
        [
            *node.inputs,
            *(striding.table(striding.merged(shape[:-1], each[:-1])) for each in strides),
        ],
        cycles=cycles * output.type.size,
        rows=matching_rows(last_axis_rows(output), streamed, output, reads_first=True),
        operands=tuple(
            (name, C_TYPES[type_.dtype], formulas.promoted(type_))
            for name, type_ in zip(names, types, strict=True)
        ),
        arguments=" ".join([*names, *(f"{name}_axes" for name in names)]).upper(),
        result=C_TYPES[output.dtype],
        formula=formula,
        invalid=invalid,
    )
