"""Rules for the fused layers that ONNX Runtime's optimiser saves. Each is taken apart again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Quantization, Tensor
from micro_engine.importers.onnx import elementwise, layers
from micro_engine.importers.onnx.context import NodeContext, Rule
from micro_engine.ops import composite
from micro_engine.ops.operands import expect_choice, expect_dtype
from micro_engine.ops.product import MAX_FILTERS

# Each activation's attributes, in the order in which FusedConv lists their values.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activate(context: NodeContext, name: str, x: Tensor, attributes: dict[str, float]) -> Tensor:
    node = replace(context.node, kind=name, attributes=attributes)
    # In opset 6, Clip has its bounds as attributes.
    own = replace(context, node=node, inputs=(x,), opset=6, attributes_read=set())
    result = elementwise.RULES[name](own)
    assert isinstance(result, Tensor)
    return result


def _activation(context: NodeContext) -> str:
    if name := context.attribute("activation", ""):
        expect_choice("activation", name, _ACTIVATIONS)
    return name


def convolution(context: NodeContext) -> Tensor:
    """FusedConv adds its input Z before the activation."""
    result, name = layers.convolution(context), _activation(context)
    if addend := context.optional(3):
        result = context.binary("add", result, addend)
    values, names = context.listed("activation_params", float, ()), _ACTIVATIONS.get(name, ())
    if name == "HardSwish" and np.allclose(values[:2] or 0, (1 / 6, 0.5)):
        values = values[2:]  # those of the HardSigmoid within it
    require(len(values) == len(names), f"its activation takes {len(names)} activation_params")
    return (
        _activate(context, name, result, dict(zip(names, values, strict=True))) if name else result
    )


def gemm(context: NodeContext) -> Tensor:
    result, name = layers.gemm(context), _activation(context)
    given = {key: context.given(f"activation_{key}", float) for key in _ACTIVATIONS.get(name, ())}
    attributes = {key: value for key, value in given.items() if value is not None}
    return _activate(context, name, result, attributes) if name else result


def matmul(context: NodeContext) -> Tensor:
    """FusedMatMul. `transBatch` moves an operand's first axis to before its last."""

    def operand(index: int, letter: str) -> Tensor:
        x = context.input(index)
        order = list(range(x.type.rank))
        if context.attribute(f"transBatch{letter}", 0):
            require(x.type.rank > 2, f"{x.type} has no batch to transpose")
            order = [*order[1:-1], 0, order[-1]]
        if context.attribute(f"trans{letter}", 0):
            order[-2:] = order[-2:][::-1]
        return context.transpose(x, order)

    result = layers.product(context, operand(0, "A"), operand(1, "B"))
    alpha = context.attribute("alpha", 1.0)
    return result if alpha == 1 else context.binary("mul", result, alpha)


def _unpacked(packed: Array, bits: int, shape: Sequence[int]) -> Array:
    """Numbers of `bits`, the first in a byte's lowest bits. Each row begins with a new byte."""
    rows, count = shape
    require(
        packed.dtype == np.uint8 and packed.size == rows * -(-count * bits // 8),
        f"{packed.size} values of {packed.dtype} are not {rows} rows of {count} times {bits} bits",
    )
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(fields.reshape(rows, -1)[:, :count], np.int16)


def block_matmul(context: NodeContext) -> Tensor:
    """MatMulNBits. Its weights stay bytes if each block can be a filter of a grouped convolution,
    with a scale of its own. The groups' results are then summed."""
    context.ignore("accuracy_level")  # it permits a product in fewer bits than float32 has
    x, emit, bits = context.input(0), context.emit, context.attribute("bits", 4)
    depth, count, size = (context.required(name, int) for name in ("K", "N", "block_size"))
    expect_dtype(x, "float32")
    expect_dtype(context.input(2), "float32")
    require(bits in (2, 4, 8) and min(depth, count, size) > 0, "its sizes or its bits are invalid")
    require(x.shape[-1:] == (depth,), f"{x.type} does not have the depth {depth}")
    require(not context.optional(4), "an order of groups, g_idx, is not supported")
    require(not context.attribute("weight_prepacked", 0), "its weights are packed for a GPU")
    blocks, scales = -(-depth // size), context.value(2)
    stored = _unpacked(context.value(1), bits, (count * blocks, size))
    points = context.value(3) if context.optional(3) else np.full(len(stored), 1 << bits - 1)
    if points.dtype == np.uint8:
        points = _unpacked(points, bits, (count, blocks))
    require(scales.size == points.size == len(stored), "it needs a scale for each block")
    steps = (stored - points.reshape(-1, 1)) * np.sign(scales.reshape(-1, 1))
    scales, are_bytes = np.abs(scales).ravel(), np.array_equal(steps, steps.astype(np.int8))
    if are_bytes and len(stored) <= MAX_FILTERS:
        own = Quantization(tuple(scales.reshape(count, -1).T.flat), (0,) * len(scales), 0)
        weights = steps.reshape(count, blocks, size).swapaxes(0, 1).reshape(-1, 1, 1, size)
        rows = emit(ops.Reshape((1, -1, 1, depth)), x)
        if spare := blocks * size - depth:
            rows = emit(ops.Pad(((0, 0), (0, 0), (0, 0), (0, spare))), rows)
        parts = emit(ops.Conv2D(), rows, emit.constant(weights, "int8", own))
        result = emit(ops.Reduce("sum", (1,)), emit(ops.Reshape((-1, blocks, count)), parts))
        result = composite.reshape(emit, result, (*x.shape[:-1], count))
    else:
        real = (steps * scales[:, None]).reshape(count, -1)[:, :depth]
        result = layers.product(context, x, emit.constant(real, "float32"), transposed=True)
    return context.binary("add", result, bias) if (bias := context.optional(5)) else result


RULES: dict[str, Rule] = {
    "com.microsoft.FusedConv": convolution,
    "com.microsoft.FusedGemm": gemm,
    "com.microsoft.FusedMatMul": matmul,
    "com.microsoft.MatMulNBits": block_matmul,
    "com.microsoft.TransposeMatMul": matmul,
}
