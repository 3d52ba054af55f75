"""Functions of one element, and changes of type."""

from collections.abc import Iterator

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.reference import formulas
from micro_engine.kernels.reference.movement import reshape
from micro_engine.kernels.rows import last_axis_rows, matching_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import real_bounds, stored_bounds
from micro_engine.ops.fixed_point import INT32_MAX
from micro_engine.ops.scaling import Rescaling
from micro_engine.ops.transcendental import logistic_table, table_steps


def unary(node: Node) -> Iterator[Candidate]:
    op, source, output = node.op, node.inputs[0].type, node.output.type
    assert isinstance(op, ops.Unary)
    function = op.function
    if source.dtype == "float32":
        yield _map(node, function, formulas.FLOAT_UNARY[function], {"alpha": float(op.alpha)}, 60)
    elif not source.quantization:
        yield _map(node, function, formulas.plain(formulas.PLAIN_UNARY[function], source), {}, 8)
    elif source.dtype == "int8":
        yield _table(node)
    elif function in ("logistic", "tanh"):
        steps = dict(zip(("factor", "shift"), table_steps(source.scale), strict=True))
        table = logistic_table().astype(np.int16)
        yield _map(node, f"quantized_{function}", formulas.INT16_UNARY[function], steps, 35, table)
    elif function == "sqrt":
        scales = {"scale": source.scale, "output_scale": output.scale}
        yield _map(node, "quantized_sqrt", formulas.INT16_UNARY[function], scales, 120)
    elif function in formulas.INT16_UNARY:
        scaling = {**op.rescalings(source, output), "sign": int(np.sign(op.alpha))}
        yield _map(node, f"quantized_{function}", formulas.INT16_UNARY[function], scaling, 40)
    else:
        yield _map(
            node, "interpolate", "me_interpolate(table, x)", {}, 16, op.samples(source, output)
        )


def relu(node: Node) -> Iterator[Candidate]:
    op, source, output = node.op, node.inputs[0].type, node.output.type
    assert isinstance(op, ops.Relu)
    if source.dtype == "float32":
        low, high = real_bounds(op.activation)
        yield _map(node, "clamp", "me_limit(x, p.low, p.high)", {"low": low, "high": high}, 14)
    elif source.dtype == "int8":
        yield _table(node)
    else:
        bounds = stored_bounds(op.activation, output)
        yield _rescale(node, Rescaling.of(op.multiplier(source, output), output, bounds))


def quantize(node: Node) -> Iterator[Candidate]:
    op, source, output = node.op, node.inputs[0].type, node.output.type
    assert isinstance(op, ops.Quantize)
    if source.element_bytes == output.element_bytes == 1:
        yield _table(node)
    elif source.quantization:
        yield _rescale(node, op.rescaling(source, output))
    else:
        low, high = (float(limit - output.zero_point) for limit in output.limits)
        parameters = {
            "scale": output.scale,
            "low": low,
            "high": high,
            "zero_point": output.zero_point,
        }
        rounding = {"away": "me_round_away", "even": "(int32_t)me_round_even"}[op.halves]
        formula = f"{rounding}(me_confine(x / p.scale, p.low, p.high)) + p.zero_point"
        yield _map(node, f"quantize_{op.halves}", formula, parameters, 45)


def dequantize(node: Node) -> Iterator[Candidate]:
    source = node.inputs[0].type
    parameters = {"scale": source.scale, "zero_point": float(source.zero_point)}
    yield _map(node, "dequantize", "((float)x - p.zero_point) * p.scale", parameters, 12)


def cast(node: Node) -> Iterator[Candidate]:
    source, output = node.inputs[0].type, node.output.type
    if source.dtype == output.dtype:
        yield from reshape(node)
    elif "bool" in (source.dtype, output.dtype):
        yield _map(node, "cast", "x != 0 ? 1 : 0", {}, 8)
    elif source.dtype == "float32":
        (low, high), result = output.limits, C_TYPES[output.dtype]
        least, greatest = (
            f"{output.dtype.upper()}_MIN" if low else "0",
            f"{output.dtype.upper()}_MAX",
        )
        formula = f"x >= p.end ? {greatest} : x > p.low ? ({result})x : x == x ? {least} : 0"
        yield _map(node, "cast", formula, {"low": float(low), "end": float(high + 1)}, 16)
    else:
        yield _map(node, "cast", "x", {}, 8)


def _rescale(node: Node, result: Rescaling) -> Candidate:
    zero_point = node.inputs[0].type.zero_point
    formula = "me_store(me_wrapping_add(x, p.offset), &p.result)"
    return _map(
        node, "rescale", formula, {"offset": -max(zero_point, -INT32_MAX), "result": result}, 35
    )


def lookup(node: Node) -> Iterator[Candidate]:
    yield _table(node)


def _table(node: Node) -> Candidate:
    """A table of the operator's reference result for each of the 256 inputs."""
    with np.errstate(all="ignore"):
        every_value = np.arange(256).astype(node.inputs[0].dtype)
        (table,) = node.op.evaluate(node, every_value, *(t.value for t in node.inputs[1:]))
    return _map(node, "table", "table[x & 0xFF]", {}, 8, table)


def _map(
    node: Node, kind: str, formula: str, parameters: Record, cycles: int, table: Array | None = None
) -> Candidate:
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
