"""Layers with an elementwise one after them, and paddings before one."""

from dataclasses import replace

import numpy as np

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor
from micro_engine.lowering.fusion import fuse_elementwise
from tests.support.graphs import Sketch, variable
from tests.support.layers import add_product, source


def add_table(sketch, rng, x):
    table = Tensor.constant("table", rng.integers(-128, 128, 256, np.int8))
    return sketch.add(ops.Lookup(), x, table, scale=0.1)


def add_prelu(sketch, rng, x):
    slopes = rng.integers(-127, 128, x.shape[-1:], np.int8)
    constant = Tensor.constant("slopes", slopes, Quantization.per_tensor(0.004))
    return sketch.add(ops.Binary("prelu"), x, constant, scale=0.04, zero_point=-30)


def add_residual(sketch, rng, x):
    return sketch.add(ops.Add("relu6"), source(rng, x.shape), x, scale=0.06, zero_point=-90)


def add_gate(sketch, rng, x):
    return sketch.add(ops.Binary("mul"), x, source(rng, x.shape), scale=0.1)


EPILOGUES = add_table, add_prelu, add_residual, add_gate
LAYERS = (
    (ops.Conv2D, (1, 4, 5, 3), (6, 3, 3, 3), {"padding": "same"}),
    (ops.Conv2D, (1, 3, 3, 8), (12, 1, 1, 8), {}),
    (ops.Conv2D, (1, 1, 9, 8), (8, 1, 3, 1), {}),
    (ops.FullyConnected, (1, 48), (5, 48), {}),
)


def graph(rng):
    sketch = Sketch()
    for epilogue, (kind, shape, filters, window) in zip(EPILOGUES, LAYERS[::-1], strict=True):
        y = add_product(sketch, rng, kind, source(rng, shape), filters, "signed", **window)
        epilogue(sketch, rng, y)
    add_table(sketch, rng, add_residual(sketch, rng, add_gate(sketch, rng, source(rng, (3, 21)))))
    for dtype, scale, channels in (("int8", 0.1, 24), ("int16", 0.1, 3), ("float32", None, 200)):
        for amounts, function in (((0, 4), "add"), ((3, 2), "sub")):
            narrow = variable((1, 3, 9, channels), dtype, scale, 5 * (dtype == "int8"))
            wide = sketch.add(ops.Pad(((0, 0),) * 3 + (amounts,)), narrow)
            operands = wide, variable(wide.shape, dtype, scale and 0.07)
            op = ops.Add("relu") if function == "add" else ops.Binary(function)
            sketch.add(op, *operands[:: 1 if function == "add" else -1], scale=scale and 0.2)
    return sketch.graph()


def fused(whole, target):
    return replace(whole, nodes=fuse_elementwise(whole.nodes, whole.results, target))
