"""Elementwise operators and conversions."""

from collections.abc import Iterator

import numpy as np

from layers import Case, Net, filters
from micro_engine import ops
from micro_engine.graph import Operator, Quantization, Tensor, TensorType

IMAGE, CHANNELS = (1, 12, 12, 32), (1, 1, 1, 32)
_QUANTIZATIONS = {  # of the first operand, the second, and the output
    "int8": [(0.03718264, -11), (0.02134759, 20), (0.04905512, -3)],
    "uint8": [(1 / 255, 0)] * 3,
    "int16": [(1.9e-4, 0), (1.1e-4, 0), (2.7e-4, 0)],
}


def _type(dtype: str, shape: tuple[int, ...], role: int) -> TensorType:
    found = _QUANTIZATIONS.get(dtype)
    return TensorType(dtype, shape, found and Quantization.per_tensor(*found[role]))


def _case(
    title: str,
    op: Operator,
    dtype: str,
    *shapes: tuple[int, ...],
    output: str = "",
    has_constant: bool = False,
) -> Case:
    """`output` is the type whose quantisation the result gets, if it is not `dtype`."""
    function = getattr(op, "function", "")
    is_extreme = function == "maximum"
    inputs = [
        Tensor(f"x{role}", _type(dtype, shape, role * (not is_extreme)))
        for role, shape in enumerate(shapes or [IMAGE])
    ]
    if has_constant:
        values = np.random.default_rng(0).integers(0, 60, shapes[1]).astype(dtype)
        inputs[1] = Tensor.constant("constant", values, inputs[1].type.quantization)
    is_given = is_extreme or function == "tanh"  # the operator decides its output's scale
    quantization = None if is_given else _type(output or dtype, (), 2).quantization
    (result,) = (net := Net()).draft.add(op, inputs, name="layer", quantization=quantization)
    return Case(title, net.graph(), result.type.size)


def _epilogues() -> Iterator[Case]:
    """Against the same convolution without them."""
    net, x = Net(), Tensor("x", _type("int8", IMAGE, 0))
    y = net(ops.Conv2D(), x, filters(32, 1, 1, 32), scale=0.02134759, zero_point=20)
    slopes = np.random.default_rng(0).integers(0, 60, 32, np.int8)
    constant = Tensor.constant("slopes", slopes, Quantization.per_tensor(0.00413))
    for title, op, others in [
        ("PReLU", ops.Binary("prelu"), [constant]),
        ("table", ops.Unary("hard_swish"), []),
        ("residual ADD", ops.Add(), [x]),
    ]:
        result = net(op, y, *others, scale=0.04905512, zero_point=-3)
        yield Case(f"{title}, as an epilogue", net.graph(result), y.type.size, without=net.graph(y))


def cases() -> Iterator[Case]:
    add, sub, mul, prelu = ops.Add(), *map(ops.Binary, ("sub", "mul", "prelu"))
    tokens, each_token = (1, 64, 48), (1, 64, 1)
    yield _case("ADD", add, "int8", IMAGE, IMAGE)
    yield _case("ADD with a ReLU above the least int8", ops.Add("relu"), "int8", IMAGE, IMAGE)
    yield _case("ADD of 32 elements", add, "int8", (1, 32), (1, 32))
    yield _case("SUB, a constant for each channel", sub, "int8", IMAGE, (32,), has_constant=True)
    yield _case("SUB, a mean for each token", sub, "int8", tokens, each_token)
    yield _case("MUL", mul, "int8", IMAGE, IMAGE)
    yield _case("MUL, squeeze-and-excite", mul, "int8", IMAGE, CHANNELS)
    yield _case("MAXIMUM", ops.Binary("maximum"), "int8", IMAGE, IMAGE)
    yield _case("squared difference", ops.Binary("squared_difference"), "int8", tokens, each_token)
    yield _case("PReLU, alone", prelu, "int8", IMAGE, (32,), has_constant=True)
    yield _case("table, alone", ops.Unary("hard_swish"), "int8")
    yield from _epilogues()
    yield _case("int16 ADD", add, "int16", IMAGE, IMAGE)
    yield _case("int16 MUL", mul, "int16", IMAGE, IMAGE)
    yield _case("int16 tanh", ops.Unary("tanh"), "int16")
    yield _case("int16 leaky ReLU", ops.Unary("leaky_relu", 0.2), "int16")
    yield _case("float to int8", ops.Quantize("int8"), "float32", output="int8")
    yield _case("int8 to float", ops.Dequantize(), "int8", output="float32")
    yield _case("int16 to int8", ops.Quantize("int8"), "int16", output="int8")
    yield _case("float MUL, squeeze-and-excite", mul, "float32", IMAGE, CHANNELS)
    for function in ("logistic", "tanh", "gelu", "hard_swish"):
        yield _case(f"float {function}", ops.Unary(function), "float32")
