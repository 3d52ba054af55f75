"""Small nodes of every operator without subgraphs, in each number type that it takes."""

from contextlib import suppress

import numpy as np

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Node, Quantization, Tensor
from micro_engine.ops import arithmetic, reduction, unary
from micro_engine.ops.recurrent import GATE
from tests.support.families.trees import random_trees
from tests.support.graphs import variable

IMAGE = (1, 5, 4, 3)
QUANTIZATIONS = {
    "float32": None,
    "int8": Quantization.per_tensor(0.03, -7),
    "int16": Quantization.per_tensor(2**-13),
}


def node_of(op, inputs, quantization=None):
    types = op.infer(inputs, quantization)
    return Node("node", op, tuple(inputs), tuple(Tensor("y", type_) for type_ in types))


def _operations(dtype):
    """Each operator with its inputs. Not all of them take `dtype`."""
    rng, own = np.random.default_rng(0), QUANTIZATIONS[dtype]

    def x(*shape):
        return variable(shape or IMAGE, dtype, own and own.scales[0], own and own.zero_points[0])

    def constant(values, dtype):
        return Tensor.constant("constant", np.asarray(values, dtype))

    def filters(*shape):
        weights, bias = rng.integers(-127, 128, shape), rng.integers(-99, 99, shape[0])
        if not own:
            return constant(weights / 256, dtype), constant(bias / 256, dtype)
        stored = Tensor.constant("filters", weights.astype(np.int8), Quantization.per_tensor(2**-8))
        return stored, constant(bias, "int32")

    places = constant([0, 0.5, 1.75, 3, 9], "float32"), constant([0.25, 2, 2.5], "float32")
    yield from ((ops.Unary(function, 0.5), x()) for function in unary.FUNCTIONS)
    yield from ((ops.Binary(function), x(), x(4, 1)) for function in arithmetic.FUNCTIONS)
    for function in reduction.FUNCTIONS:
        yield from ((ops.Reduce(function, axes), x()) for axes in ((1,), (-1,)))
    for pool in (ops.MaxPool2D, ops.AveragePool2D):
        yield pool((2, 2)), x()
        yield pool((3, 2), (1, 2), "same", "relu_n1_to_1"), x()
    yield ops.Add("relu"), x(), x()
    yield ops.BroadcastTo((2, 4, 3)), x(4, 1)
    yield ops.Bucketize(), x(), constant([[-1, 0, 0], [0, 1, 2], [-9, 0.5, 9]], dtype)
    yield ops.Cast("float32" if own else "int32"), variable(IMAGE, dtype)
    yield ops.Concatenate(1), x(), x(1, 2, 4, 3)
    yield ops.ConnectedRegions(4, 0), x(5, 4, 3)
    yield ops.Conv2D((2, 1), (1, 2), "same"), x(), *filters(4, 3, 2, 3)
    yield ops.Conv2D(padding=((2, 0), (0, 1)), activation="relu"), x(), *filters(3, 2, 2, 1)
    yield ops.Conv2D(), x(), *filters(6, 2, 2, 1)
    yield ops.CumulativeSum(1), x()
    yield ops.Dequantize(), x()
    yield ops.Energy(), x(3, 5, 2)
    yield ops.FilterBank(), x(), constant([[0, 1, 0.5], [2, 0, 0]], "float32")
    yield ops.FullyConnected(), x(), *filters(5, 12)
    yield ops.FullyConnected(keep_dims=True), x(), *filters(3, 3)
    yield ops.Gather(1), x(), constant([4, 0, 0], "int32")
    yield ops.L2Normalize(), x()
    yield ops.LogSoftmax(), x()
    yield ops.Lookup(), x(), constant(rng.integers(-128, 128, 256), "int8")
    terms = variable((2, 12), dtype, own and GATE.scales[0])
    yield ops.LstmCell(), terms, terms, x(2, 3)
    yield ops.MatMul(), x(), x(3, 2)
    yield ops.NonMaxSuppression(3, 0.3, 0), variable((1, 9, 4), "float32"), x(1, 2, 9)
    yield ops.Pad(((0, 0), (1, 0), (0, 2), (1, 1)), 100), x()
    yield ops.Quantize("int16" if dtype == "int16" else "int8"), x()
    yield ops.RealFft(8), x(3, 6)
    yield ops.RealFft(8, inverse=True), x(3, 5, 2)
    levels = constant(np.arange(256)[:, None] // 2, dtype)
    yield ops.ReadFrame("rgb565", (0, 1, 4, 3), (2, 5)), variable((1, 5, 4, 2), "uint8"), levels
    yield ops.Relu("relu_0_to_1"), x()
    yield ops.Reshape((20, 3)), x()
    yield ops.Reshape((5, 12)), x()
    yield ops.Resize("nearest"), x(), *places
    yield ops.Resize("bilinear"), x(), *places
    yield ops.Select(), variable((4, 3), "bool"), x(), x(3)
    yield ops.Slice(((0, 1, 1), (4, 0, -2), (0, 4, 1), (1, 3, 1))), x()
    yield ops.Softmax(), x()
    yield ops.TopK(2), x()
    yield ops.Transpose((0, 3, 1, 2)), x()
    trees = random_trees(np.random.default_rng(0), (4, 2), 3, np.eye(2), 2)
    yield ops.TreeEnsemble(2), x(5, 3), *trees.tensors("trees")
    yield ops.UpdateSlice(1), x(), x(1, 2, 4, 3), constant(2, "int32")
    yield ops.WindowFrames(2), x(2, 9), constant([0.5, 1, 0.25], "float32")


def variant_lstm_cell(rng, gates, normalizes):
    """The operator, its inputs and its output's quantisation."""
    factors = [tuple(rng.uniform(0, most, gates).tolist()) for most in (2e-5, 2e-5, 2e-5, 1e-4)]
    op = ops.VariantLstmCell(*factors[: 3 + normalizes], clip=30000 * normalizes)
    inputs = [variable((2, 5 * gates), "int32", 1) for _ in range(2)]
    inputs.append(variable((2, 5), "int16", 2**-12))
    for dtype in ("int16", "int16", "int32"):
        inputs.append(Tensor.constant("constant", rng.integers(-30000, 30000, (gates, 5), dtype)))
    return op, inputs, Quantization.per_tensor(2**-7, 3)


def example_nodes():
    """A quantised operator comes with its input's quantisation, with another, and with its own."""
    for dtype, own in QUANTIZATIONS.items():
        other = Quantization.per_tensor(2**-12 if dtype == "int16" else 0.05)
        for op, *inputs in _operations(dtype):
            nodes = {}
            for quantization in (own, other, None):
                with suppress(me.Error):
                    node = node_of(op, inputs, None if isinstance(op, ops.Cast) else quantization)
                    nodes[node.outputs[0].type] = node
            yield from nodes.values()
    flags = variable(IMAGE, "bool")
    yield node_of(ops.Unary("not"), [flags])
    yield from (node_of(ops.Binary(function), [flags, flags]) for function in arithmetic.LOGIC)
    words, shifts = variable((3, 4), "int32"), variable((3,), "int32")
    yield node_of(ops.AutoScale(), [variable((3, 4), "int16")])
    yield node_of(ops.IntegerLog(64), [words])
    yield node_of(*variant_lstm_cell(np.random.default_rng(0), 4, normalizes=True))
    yield node_of(ops.IntegerSqrt(), [variable((3, 4), "int64"), shifts])
    yield node_of(ops.Pcan(6), [words, words, Tensor.constant("gains", np.arange(125, dtype="i2"))])
    yield node_of(ops.SpectralSubtraction((1, 2), (3, 2), 1, 2), [words, variable((4,), "int32")])
