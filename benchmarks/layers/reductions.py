"""Softmax, reductions, normalisations, resizing and products of two activations."""

from collections.abc import Iterator

import numpy as np

import micro_engine as me
from layers import Case, Net
from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, TensorType


def _quantization(dtype: str, scale: float, zero_point: int = 3) -> Quantization | None:
    if dtype == "int16":
        return Quantization.per_tensor(scale / 256)
    return Quantization.per_tensor(scale, zero_point) if dtype == "int8" else None


class _Chain(Net):
    """Nodes of one type, which read `input` unless they are given others."""

    def __init__(self, dtype: str, *shape: int) -> None:
        super().__init__()
        self.dtype = dtype
        self.input = Tensor("x", TensorType(dtype, shape, _quantization(dtype, 0.0376)))

    def add(self, op: object, *inputs: Tensor, scale: float = 0, zero_point: int = -2) -> Tensor:
        quantization = _quantization(self.dtype, scale, zero_point) if scale else None
        name = f"node_{len(self.draft.nodes)}"
        return self.draft.add(op, inputs or [self.input], name=name, quantization=quantization)[0]

    def constant(self, values: np.ndarray) -> Tensor:
        if self.dtype == "float32":
            return Tensor.constant("constant", values.astype(np.float32))
        scale = float(np.abs(values).max()) / 127
        stored = np.rint(values / scale).astype(np.int8)
        return Tensor.constant("constant", stored, Quantization.per_tensor(scale))


def _matrix_products() -> Iterator[Case]:
    for dtype, rows, depth, transposed in [
        ("int8", 16, 12, True),
        ("int8", 32, 32, False),
        ("int8", 64, 16, True),
        ("int8", 48, 64, True),
        ("int16", 32, 32, False),
        ("float32", 16, 12, True),
        ("float32", 32, 32, False),
    ]:
        chain = _Chain(dtype, 2, rows, depth)
        chain.add(ops.MatMul(transposed), chain.input, Tensor("y", chain.input.type), scale=0.7)
        title = f"matrix product {rows}x{depth}x{rows}, {dtype}"
        yield Case(title, chain.graph(), 2 * rows * depth * rows, "MAC")


def _resizes() -> Iterator[Case]:
    doubled, aligned = (np.arange(32) + 0.5) / 2 - 0.5, np.linspace(0, 15, 32)
    for title, method, dtype, places in [
        ("bilinear resize by 2", "bilinear", "int8", doubled),
        ("bilinear resize with aligned corners", "bilinear", "int8", aligned),
        ("bilinear resize by 2", "bilinear", "int16", doubled),
        ("bilinear resize by 2", "bilinear", "float32", doubled),
        ("nearest resize by 2", "nearest", "int8", np.arange(32) / 2),
    ]:
        chain, axis = _Chain(dtype, 1, 16, 16, 16), Tensor.constant("at", places.astype(np.float32))
        output = chain.add(ops.Resize(method), chain.input, axis, axis)
        yield Case(f"{title}, {dtype}", chain.graph(), output.type.size)


def _softmaxes() -> Iterator[Case]:
    for dtype, depth in [("int8", 3), ("int8", 16), ("int8", 64), ("int16", 16), ("float32", 16)]:
        chain = _Chain(dtype, 64, depth)
        chain.add(ops.Softmax())
        yield Case(f"softmax of {depth}, {dtype}", chain.graph(), 64 * depth)


def _reductions() -> Iterator[Case]:
    for title, function, dtype, shape, axes in [
        ("argmax of 3 classes", "argmax", "int8", (1, 16, 16, 3), (3,)),
        ("argmax of 21 classes", "argmax", "int8", (1, 16, 16, 21), (3,)),
        ("mean of an image", "mean", "int8", (1, 12, 12, 32), (1, 2)),
        ("mean of an image", "mean", "float32", (1, 12, 12, 32), (1, 2)),
        ("mean of 32 channels", "mean", "int8", (1, 12, 12, 32), (3,)),
        ("maximum over time", "max", "int8", (1, 100, 32), (1,)),
    ]:
        chain = _Chain(dtype, *shape)
        chain.add(ops.Reduce(function, axes), scale=0.01 * (function == "mean"))
        yield Case(f"reduction: {title}, {dtype}", chain.graph(), chain.input.type.size)


def _normalization(dtype: str, depth: int, centers: bool) -> me.Graph:
    """As Keras writes it, with the scales that normally distributed values are given."""
    chain, rng = _Chain(dtype, 16, depth), np.random.default_rng(0)
    add, x, mean = chain.add, chain.input, ops.Reduce("mean", (-1,), keep_dims=True)
    if centers:
        center = add(mean, scale=0.0058)
        squares = add(ops.Binary("squared_difference"), x, center, scale=0.086, zero_point=-128)
        x = add(ops.Binary("sub"), x, center, scale=0.0367)
    else:
        squares = add(ops.Binary("mul"), x, x, scale=0.086, zero_point=-128)
    variance = add(mean, squares, scale=0.0147, zero_point=-128)
    epsilon = chain.constant(np.array(0.001))
    variance = add(ops.Add(), variance, epsilon, scale=0.0147, zero_point=-128)
    inverse = add(ops.Unary("rsqrt"), variance, scale=0.0143, zero_point=-128)
    gamma, beta = (chain.constant(rng.normal(middle, 0.2, depth)) for middle in (1, 0))
    x = add(ops.Binary("mul"), x, add(ops.Binary("mul"), inverse, gamma, scale=0.034), scale=0.031)
    if centers:
        add(ops.Add(), x, beta, scale=0.03)
    return chain.graph()


def _normalizations() -> Iterator[Case]:
    for dtype, depth in [("int8", 24), ("int8", 96), ("float32", 24)]:
        graph = _normalization(dtype, depth, centers=True)
        yield Case(f"layer normalisation of {depth}, {dtype}", graph, 16 * depth)
    yield Case("RMS normalisation of 96, int8", _normalization("int8", 96, centers=False), 16 * 96)


def cases() -> Iterator[Case]:
    yield from _normalizations()
    yield from _softmaxes()
    yield from _reductions()
    yield from _resizes()
    yield from _matrix_products()
