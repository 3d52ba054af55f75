"""Functions of one element, and changes of type."""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Node, TensorType
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.layers.elementwise import byte_table, is_lookup
from micro_engine.kernels.reference import formulas
from micro_engine.kernels.reference.formulas import Expression
from micro_engine.kernels.reference.movement import reshape
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import real_bounds, stored_bounds
from micro_engine.ops.fixed_point import INT32_MAX
from micro_engine.ops.scaling import Rescaling
from micro_engine.ops.transcendental import logistic_table, table_steps

_CHEAP = ("abs", "leaky_relu", "neg", "square")  # float functions of an instruction or two


def unary(node: Node) -> Iterator[Candidate]:
    yield _map(node, expression(node))


def cast(node: Node) -> Iterator[Candidate]:
    yield from reshape(node) if node.inputs[0].dtype == node.output.dtype else unary(node)


def bucketize(node: Node) -> Iterator[Candidate]:
    (source, thresholds), output = node.inputs, node.output
    (channels, count), rows = thresholds.shape, last_axis_rows(output)
    yield Candidate.of(
        "reference/bucketize",
        f"bucketize_{source.dtype}",
        {"length": output.type.size // rows, "count": count, "pitch": count * (channels > 1)},
        node.inputs,
        cycles=output.type.size * (15 + 12 * count.bit_length()),
        rows=matching_rows(rows, [source], output, reads_first=True),
        element=C_TYPES[source.dtype],
    )


def expression(node: Node) -> Expression:
    op, source, output = node.op, node.inputs[0].type, node.output.type
    if isinstance(op, ops.Cast):
        return _cast(source, output)
    if is_lookup(node):
        return Expression("table", "table[x & 0xFF]", {}, 8, byte_table(node))
    if isinstance(op, ops.Unary):
        return _function(op, source, output)
    if isinstance(op, ops.Relu):
        return _relu(op, source, output)
    if isinstance(op, ops.Quantize):
        return _quantize(op, source, output)
    parameters = {"scale": source.scale, "zero_point": float(source.zero_point)}
    return Expression("dequantize", "((float)x - p.zero_point) * p.scale", parameters, 12)


def _function(op: ops.Unary, source: TensorType, output: TensorType) -> Expression:
    function = op.function
    if source.dtype == "float32":
        formula, cycles = formulas.FLOAT_UNARY[function], 10 if function in _CHEAP else 110
        parameters = {"alpha": float(op.alpha)} if "p.alpha" in formula else {}
        return Expression(function, formula, parameters, cycles)
    if not source.quantization:
        return Expression(function, formulas.plain(formulas.PLAIN_UNARY[function], source), {}, 8)
    if function not in formulas.INT16_UNARY:
        samples = op.samples(source, output)
        return Expression("interpolate", "me_interpolate(table, x)", {}, 16, samples)
    kind, formula = f"quantized_{function}", formulas.INT16_UNARY[function]
    if function in ("logistic", "tanh"):
        steps = dict(zip(("factor", "shift"), table_steps(source.scale), strict=True))
        return Expression(kind, formula, steps, 35, logistic_table().astype(np.int16))
    if function == "sqrt":
        return Expression(kind, formula, {"scale": source.scale, "output_scale": output.scale}, 120)
    scaling = {**op.rescalings(source, output), "sign": int(np.sign(op.alpha))}
    return Expression(kind, formula, scaling, 40)


def _relu(op: ops.Relu, source: TensorType, output: TensorType) -> Expression:
    if source.dtype == "float32":
        low, high = real_bounds(op.activation, op.finite)
        return Expression("clamp", "me_limit(x, p.low, p.high)", {"low": low, "high": high}, 14)
    bounds = stored_bounds(op.activation, output)
    return _rescale(source, Rescaling.of(op.multiplier(source, output), output, bounds))


def _quantize(op: ops.Quantize, source: TensorType, output: TensorType) -> Expression:
    if source.quantization:
        return _rescale(source, op.rescaling(source, output))
    low, high = (float(limit - output.zero_point) for limit in output.limits)
    parameters = {"scale": output.scale, "low": low, "high": high, "zero_point": output.zero_point}
    rounding = {"away": "me_round_away", "even": "(int32_t)me_round_even"}[op.halves]
    formula = f"{rounding}(me_confine(x / p.scale, p.low, p.high)) + p.zero_point"
    return Expression(f"quantize_{op.halves}", formula, parameters, 45)


def _cast(source: TensorType, output: TensorType) -> Expression:
    if "bool" in (source.dtype, output.dtype):
        return Expression("cast", "x != 0 ? 1 : 0", {}, 8)
    if source.dtype == "float16":
        return Expression("cast", "me_from_float16(x)", {}, 16)
    if output.dtype == "float16":
        return Expression("cast", "me_to_float16(x)", {}, 28)
    if source.dtype != "float32" or output.dtype == "float64":
        return Expression("cast", "x", {}, 8)
    (low, high), result, macro = output.limits, C_TYPES[output.dtype], output.dtype.upper()
    least = f"{macro}_MIN" if low else "0"
    formula = f"x >= p.end ? {macro}_MAX : x > p.low ? ({result})x : x == x ? {least} : 0"
    return Expression("cast", formula, {"low": float(low), "end": float(high + 1)}, 16)


def _rescale(source: TensorType, result: Rescaling) -> Expression:
    parameters = {"offset": -max(source.zero_point, -INT32_MAX), "result": result}
    return Expression(
        "rescale", "me_store(me_wrapping_add(x, p.offset), &p.result)", parameters, 35
    )


def _map(node: Node, expression: Expression) -> Candidate:
    kind, formula, parameters, cycles, table, _ = expression
    source, output = node.inputs[0], node.output
    rows = matching_rows(last_axis_rows(output), [source], output, reads_first=True)
    return Candidate.of(
        "reference/map",
        "_".join(dict.fromkeys([kind, source.dtype, output.dtype])),
        {"length": output.type.size // rows.count, **parameters},
        [source] if table is None else [source, table],
        cycles=cycles * output.type.size,
        rows=rows,
        element=C_TYPES[source.dtype],
        promoted=formulas.promoted(source.type),
        result=C_TYPES[output.dtype],
        table=None if table is None else C_TYPES[table.dtype.name],
        formula=formula,
    )
