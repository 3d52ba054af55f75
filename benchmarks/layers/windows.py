"""Convolutions of unusual shapes and types, pools, and float layers with small weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import micro_engine as me
from layers import Case, Net
from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Port, Quantization, Shape, Tensor, TensorType
from micro_engine.ops.composite import transposed_convolution


def _graph(op: Any, x: Tensor, *constants: Tensor, result: Quantization | None = None) -> me.Graph:
    (net := Net()).draft.add(op, [x, *constants], name="layer", quantization=result)
    return net.graph()


def _input(dtype: str, shape: Shape) -> Tensor:
    scale = {"int8": Quantization.per_tensor(0.02, -128), "int16": Quantization.per_tensor(1e-4)}
    return Tensor("x", TensorType(dtype, shape, scale.get(dtype)))


def _product(title: str, dtype: str, op: Any, shape: Shape, filters: Shape, **options: str) -> Case:
    """The weights are bell-shaped, as trained ones are."""
    rng, x, count = np.random.default_rng(0), _input(dtype, shape), filters[0]
    real = rng.normal(0, 1 / np.sqrt(np.prod(filters[1:])), filters).astype(np.float32)
    weights, bias = Tensor.constant("weights", real), np.zeros(count, np.float32)
    if x.type.quantization:
        scales = np.abs(real).reshape(count, -1).max(1) / 127
        stored = np.rint(real.T / scales).T.astype(np.int8)
        weights = Tensor.constant("weights", stored, Quantization(tuple(scales), (0,) * count, 0))
        bias = rng.integers(-999, 999, count).astype(np.int32 if dtype == "int8" else np.int64)
    graph = _graph(op, x, weights, Tensor.constant("bias", bias), result=x.type.quantization)
    macs = graph.outputs[0].tensor.type.size * real[0].size
    return Case(f"{title}, {dtype}", graph, macs, "MAC", options)


def _convolution(title: str, dtype: str, shape: Shape, filters: Shape, **window: Any) -> Case:
    op = ops.Conv2D(activation="relu", **{"padding": "same", **window})
    return _product(title, dtype, op, (1, *shape), filters)


def _integer_convolutions() -> Iterator[Case]:
    image = 24, 24, 16
    yield _convolution("depthwise 5x5", "int8", image, (16, 5, 5, 1))
    yield _convolution("depthwise 5x5, stride 2", "int8", image, (16, 5, 5, 1), strides=(2, 2))
    yield _convolution("depthwise 5x5, dilation 2", "int8", image, (16, 5, 5, 1), dilations=(2, 2))
    yield _convolution("depthwise 5x5 on 7x7 pixels", "int8", (7, 7, 96), (96, 5, 5, 1))
    yield _convolution("depthwise 7x7", "int8", (14, 14, 32), (32, 7, 7, 1))
    yield _convolution("depthwise 3x3 of 24 channels", "int8", (24, 24, 24), (24, 3, 3, 1))
    yield _convolution("depthwise 3x3, multiplier 2", "int8", (16, 16, 16), (32, 3, 3, 1))
    yield _convolution("depthwise 1x16", "int8", (1, 128, 16), (16, 1, 16, 1))
    yield _convolution("depthwise 1x64, multiplier 4", "int8", (1, 128, 4), (16, 1, 64, 1))
    electrodes = (22, 64, 8), (16, 22, 1, 1)
    yield _convolution("depthwise 22x1, multiplier 2", "int8", *electrodes, padding="valid")
    yield _convolution("convolution 1x64 of one channel", "int8", (4, 128, 1), (8, 1, 64, 1))
    yield _convolution("grouped 3x3, 4 channels each", "int8", (12, 12, 32), (32, 3, 3, 4))
    yield _convolution("grouped 3x3, 16 channels each", "int8", (8, 8, 32), (32, 3, 3, 16))
    yield _convolution(
        "convolution 1x3, dilation 4", "int8", (1, 128, 16), (16, 1, 3, 16), dilations=(1, 4)
    )
    yield _convolution("depthwise 3x3", "int16", (12, 12, 16), (16, 3, 3, 1))
    yield _convolution("convolution 1x9", "int16", (1, 25, 24), (24, 1, 9, 24))
    yield _product("dense 128x64", "int16", ops.FullyConnected(), (1, 128), (64, 128))
    time_filter = _input("int16", (1, 32, 1, 64))
    weights = np.random.default_rng(0).integers(-9999, 9999, (64, 32, 1, 1), np.int16)
    constant = Tensor.constant("weights", weights, Quantization.per_tensor(1e-5))
    result = Quantization.per_tensor(0.05)
    bias = Tensor.constant("bias", np.zeros(64, np.int32))
    graph = _graph(ops.Conv2D(dtype="int8"), time_filter, constant, bias, result=result)
    yield Case("time filter of an SVDF, int16", graph, weights.size, "MAC")


def _transposed_convolutions() -> Iterator[Case]:
    for dtype, size in (("int8", 2), ("int8", 3), ("float32", 3)):
        forward = _product("", dtype, ops.Conv2D(), (1, 8, 8, 32), (16, size, size, 32)).graph
        (x, *constants), draft = forward.nodes[0].inputs, Draft()
        output = transposed_convolution(
            Emitter(draft, "layer"),
            x,
            *constants,
            strides=(2, 2),
            before=(0, 0),
            size=(16, 16),
            quantization=x.type.quantization,
        )
        graph = me.Graph("model", forward.inputs, (Port("y", output),), tuple(draft.nodes))
        title = f"transposed convolution {size}x{size}, stride 2, {dtype}"
        yield Case(title, graph, 64 * constants[0].type.size, "MAC")


def _float_layers() -> Iterator[Case]:
    for title, op, shape, filters in [
        ("convolution 3x3", ops.Conv2D(padding="same"), (1, 8, 8, 8), (16, 3, 3, 8)),
        ("pointwise", ops.Conv2D(), (1, 8, 8, 32), (32, 1, 1, 32)),
        ("depthwise 3x3", ops.Conv2D(padding="same"), (1, 8, 8, 16), (16, 3, 3, 1)),
        ("dense 128x64", ops.FullyConnected(), (1, 128), (64, 128)),
    ]:
        yield _product(title, "float32", op, shape, filters)
        for storage in ("int8",) if "3x3" in title else ("int8", "float16", "bfloat16"):
            named = f"{title} with {storage} weights"
            yield _product(named, "float32", op, shape, filters, weights=storage)


def _pools() -> Iterator[Case]:
    for dtype in ("int8", "int16"):
        for title, kind in (("max", ops.MaxPool2D), ("average", ops.AveragePool2D)):
            x = _input(dtype, (1, 16, 16, 16))
            graph = _graph(kind((3, 3), (2, 2), "same"), x)
            yield Case(f"{title} pool 3x3, {dtype}", graph, 9 * x.type.size // 4, "tap")


def cases() -> Iterator[Case]:
    yield from _integer_convolutions()
    yield from _transposed_convolutions()
    yield from _float_layers()
    yield from _pools()
