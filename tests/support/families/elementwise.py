"""Elementwise operators and conversions."""

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from tests.support.graphs import Sketch, random_values, variable
from tests.support.layers import pick, source

# One of each way in which the driver finds an operand, with runs that are short, long and ragged.
BROADCASTS = [
    ((3, 5, 20), (20,)),
    ((7,), (2, 13, 7)),
    ((4, 9), ()),
    ((11, 1), (11, 30)),
    ((5, 1), (6,)),
    ((2, 3, 4, 5), (2, 1, 1, 5)),
    ((2, 1, 3, 1, 2), (3, 1, 2, 2)),
    ((2, 1), (2, 300)),
    ((2, 270), (1, 270)),
]
FUNCTIONS = ("add", "sub", "mul", "minimum", "maximum", "squared_difference", "prelu")
SHAPES = ((3, 5), (3, 47))  # for the short form of each loop, and for the unrolled one


def operand(rng, dtype, shape):
    if dtype == "int8":
        return variable(shape, scale=rng.uniform(0.01, 0.03), zero_point=rng.integers(-128, 128))
    return variable(shape, dtype, rng.uniform(1e-4, 2e-4) if dtype == "int16" else None)


def constant(rng, like):
    values = random_values(rng, like.dtype, like.shape)
    return Tensor.constant("constant", values, like.type.quantization)


def add_binary(sketch, rng, function, a, b, activation="none"):
    op = ops.Add(activation) if function == "add" else ops.Binary(function, activation)
    if function in ("minimum", "maximum"):
        return sketch.add(op, a, variable(b.shape, a.dtype, *_quantization(a)))
    scale = {"int8": rng.uniform(0.03, 0.06), "int16": rng.uniform(2e-4, 4e-4)}.get(a.dtype)
    return sketch.add(op, a, b, scale=scale, zero_point=rng.integers(-90, 90) * (a.dtype == "int8"))


def _quantization(tensor):
    return (tensor.type.scale, tensor.type.zero_point) if tensor.type.quantization else ()


def _arithmetic(sketch, rng, dtype):
    for index, function in enumerate(FUNCTIONS):
        for shape in SHAPES if function in ("add", "mul") else [SHAPES[index % 2]]:
            a, b = (operand(rng, dtype, shape) for _ in range(2))
            add_binary(sketch, rng, function, a, b, pick(rng, "none", "none", "relu", "relu6"))
    for shapes in BROADCASTS if dtype == "int8" else BROADCASTS[1::2]:
        a, b = (operand(rng, dtype, shape) for shape in shapes)
        add_binary(sketch, rng, pick(rng, "sub", "mul"), a, pick(rng, b, constant(rng, b)))


def _prelus(sketch, rng):
    for shape in [(1, 3, 8, 5), (1, 2, 11, 8), (1, 3), (7, 2)]:
        slopes = Quantization.per_tensor(0.006, rng.integers(-60, 60))
        alpha = Tensor.constant("alpha", random_values(rng, "int8", shape[-1:]), slopes)
        sketch.add(ops.Binary("prelu"), source(rng, shape), alpha, scale=0.015, zero_point=-30)
    alpha = Tensor.constant("alpha", random_values(rng, "int8", (6,)), slopes)
    sketch.add(ops.Binary("prelu"), operand(rng, "int16", (5, 6)), alpha, scale=1e-4)


def _functions(sketch, rng):
    for index, function in enumerate(("logistic", "tanh", "leaky_relu", "abs", "gelu")):
        scale = 2.0**-15 if index < 2 else 1.3e-4
        sketch.add(ops.Unary(function, 0.2), operand(rng, "int16", SHAPES[index % 2]), scale=scale)
    sketch.add(ops.Relu(), operand(rng, "int16", SHAPES[1]), scale=1e-4)
    for shape in (SHAPES[1], (1, 11)):
        sketch.add(ops.Unary("tanh"), source(rng, shape))
    for function in ("add", "mul"):  # in one row, and with an activation that is narrower than int8
        for shape, activation in (((13,), "none"), ((1, 21), "relu"), ((3, 25), "relu_n1_to_1")):
            add_binary(sketch, rng, function, *(source(rng, shape) for _ in "ab"), activation)
    for index, function in enumerate(("logistic", "hard_swish", "elu", "leaky_relu", "abs")):
        sketch.add(ops.Unary(function, 0.2), variable(SHAPES[index % 2], "float32"))
    sketch.add(ops.Relu("relu6"), variable(SHAPES[0], "float32"))


def _conversions(sketch, rng):
    for scale in (0.01, 0.0101):  # only the first just flips a bit
        sketch.add(
            ops.Quantize("int8"), variable(SHAPES[1], "uint8", 0.01, 130), scale=scale, zero_point=2
        )
    for index, (dtype, scale) in enumerate((("int8", 0.02), ("uint8", 2**-6), ("int16", 1e-4))):
        shape, zero_point = SHAPES[index % 2], 100 * (dtype != "int16")
        floats, stored = variable(shape, "float32"), variable(shape, dtype, scale, zero_point)
        sketch.add(ops.Quantize(dtype), floats, scale=scale, zero_point=zero_point)
        sketch.add(ops.Dequantize(), stored)
        other = "int8" if dtype == "int16" else "int16"
        sketch.add(ops.Quantize(other), stored, scale=scale * np.exp2(7.7 if index == 2 else -7.7))


def graphs(rng):
    sketch = Sketch()
    for dtype in ("int8", "int16", "float32"):
        _arithmetic(sketch, rng, dtype)
    for add in (_prelus, _functions, _conversions):
        add(sketch, rng)
    return [sketch.graph()]
