"""Convolution, depthwise convolution, dense layers and matrix multiplication."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from micro_engine import ops
from micro_engine.graph import Array, Node
from micro_engine.kernels.candidate import Candidate, Operand, Packed
from micro_engine.kernels.packing import two_to_a_byte
from micro_engine.kernels.parameters import Record
from micro_engine.kernels.reference import striding
from micro_engine.kernels.rows import matching_rows, window_rows
from micro_engine.kernels.source import C_TYPES
from micro_engine.ops.activation import bounds
from micro_engine.ops.fixed_point import short_mantissa
from micro_engine.ops.product import biases, is_wide, multipliers
from micro_engine.ops.scaling import Rescaling
from micro_engine.program import Rows

# Cycles for each output and for each tap of its window, beside those of the multiply-accumulates.
_OVERHEADS = {"convolution": (150, 62), "depthwise": (100, 7), "dense": (70, 0)}


def convolution(node: Node, has_nibbles: bool = False) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.Conv2D)
    source, filters = node.inputs[0], node.inputs[1].value
    window = node.op.window(node.inputs)
    channels, depth = source.shape[3], filters.shape[3]
    rows = window_rows(source, node.output, window.y)
    sizes = {"y": window.y, "x": window.x, "channels": channels}
    if depth == 1 and len(filters) == channels:
        yield _candidate(node, "depthwise", sizes, filters.transpose(1, 2, 0, 3), rows)
    else:
        group = len(filters) * depth // channels
        sizes |= {"depth": depth, "filters": len(filters), "group_filters": group}
        yield _candidate(node, "convolution", sizes, filters, rows, has_nibbles)


def dense(node: Node, has_nibbles: bool = False) -> Iterator[Candidate]:
    source, filters = node.inputs[0], node.inputs[1].value
    units, depth = filters.shape
    rows = matching_rows(source.type.size // depth, [source], node.output)
    yield _candidate(node, "dense", {"depth": depth, "filters": units}, filters, rows, has_nibbles)


def on_nibbles(node: Node) -> Iterator[Candidate]:
    """For a layer with four-bit weights that is not depthwise. They are stored two to a byte."""
    return (convolution if isinstance(node.op, ops.Conv2D) else dense)(node, has_nibbles=True)


def matmul(node: Node) -> Iterator[Candidate]:
    assert isinstance(node.op, ops.MatMul)
    (left, right), output = node.inputs, node.output.type
    depth, columns, rows = left.shape[-1], output.shape[-1], output.shape[:-1]
    parameters: dict[str, object] = {
        "depth": depth,
        "columns": columns,
        "depth_step": 1 if node.op.transposed else columns,
        "column_step": depth if node.op.transposed else 1,
    }
    if output.quantization:
        result = Rescaling.of(node.op.multiplier(node.inputs, output), output)
        if output.dtype == "int16":
            result = replace(result, mantissa=int(short_mantissa(result.mantissa)))
        parameters |= {
            "zero_points": (left.type.zero_point, right.type.zero_point),
            "result": result,
        }
    strides = (
        striding.broadcast_strides(left.shape[:-1], rows, depth * left.type.element_bytes),
        striding.broadcast_strides((*right.shape[:-2], 1), rows, depth * columns),
    )
    count = output.size // columns
    yield Candidate.of(
        "reference/matmul",
        "_".join(dict.fromkeys(["matmul", left.dtype, right.dtype])),
        parameters,
        [left, right, *(striding.table(striding.merged(rows, each)) for each in strides)],
        cycles=output.size * (8 * depth + 50),
        rows=matching_rows(count, [left] if left.type.size == count * depth else [], node.output),
        element=C_TYPES[left.dtype],
        weight=C_TYPES[right.dtype],
    )


def _candidate(
    node: Node, kind: str, sizes: Record, filters: Array, rows: Rows, has_nibbles: bool = False
) -> Candidate:
    assert isinstance(node.op, ops.Conv2D | ops.FullyConnected)
    source, output, stored = node.inputs[0].type, node.output.type, node.inputs[1].type
    low, high = bounds(node.op.activation, output, node.op.finite)
    parameters = {**sizes, "low": low, "high": high}
    accumulator, channels = _channels(node)
    weight, decode = stored.dtype, None
    if output.quantization:
        parameters |= {"input_zero_point": source.zero_point, "zero_point": output.zero_point}
    elif not stored.quantization and stored.element_bytes == 2:
        weight = "float16" if stored.dtype == "float16" else "bfloat16"
        filters, decode = filters.view(np.int16), f"me_from_{weight}"
    operand: Operand = filters
    if has_nibbles:
        weight, pack = "int4", partial(two_to_a_byte, filters.ravel())
        operand = Packed(pack, stored.size // 2, passes=1, is_shared=True, layout="s4")
    types = [source.dtype, weight, output.dtype, *["wide"] * (accumulator == "int64")]
    each_mac = {"float16": 17, "int4": 14}.get(weight, 8 if output.quantization else 10)
    macs, (each_output, each_tap) = stored.size // stored.shape[0], _OVERHEADS[kind]
    return Candidate.of(
        f"reference/{kind}",
        "_".join([kind, *(types[:1] if len(set(types)) == 1 else types)]),
        parameters,
        [node.inputs[0], operand, channels],
        cycles=output.size * (each_output + each_tap * macs // stored.shape[-1] + each_mac * macs),
        rows=rows,
        element=C_TYPES[source.dtype],
        weight="uint16_t" if decode else "uint8_t" if has_nibbles else C_TYPES[weight],
        result=C_TYPES[output.dtype],
        accumulator=accumulator,
        decode=decode,
        has_nibbles=has_nibbles,
    )


def _channels(node: Node) -> tuple[str, Array]:
    """The kind of accumulator, and each filter's constants laid out as that kind's C struct."""
    bias, found = biases(node), node.inputs[1].type.quantization
    if not found:
        return "float", bias
    if not node.output.type.quantization:
        return "scaled", np.stack(np.broadcast_arrays(bias, found.scales), 1).astype(np.float32)
    mantissas, shifts = multipliers(node.op, node.inputs, node.output.type)
    if is_wide(node.inputs):
        return "int64", np.stack([bias, short_mantissa(mantissas) | shifts << 32], 1)
    return "int32", np.stack([bias, mantissas, shifts], 1).astype(np.int32)
