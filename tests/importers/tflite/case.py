"""A file with one operator, random in all but its form, and the answer that it should give."""

import zlib
from pathlib import Path

import numpy as np

from micro_engine.importers.tflite import import_tflite
from micro_engine.options import Options
from tests.support import oracles
from tests.support.graphs import random_values
from tests.support.tflite_files import TfliteFile

SCHEMES = ("float32", "int8", "int16", "int32", "int64", "bool")
QUANTIZED = ("int8", "int16")


def load(file, shapes=None):
    return import_tflite(file.bytes(), Path("model"), Options(input_shapes=shapes or {}), {}).graph


class Case:
    """Tensors have the type of `scheme` unless they are given another.

    With `real`, the same case is written in float32, with the values that those stand for.
    """

    def __init__(self, kind, scheme, seed=0, real=False):
        self.kind, self.scheme, self.seed, self.real = kind, scheme, seed, real
        self.rng = np.random.default_rng([zlib.crc32(f"{kind} {scheme}".encode()), seed])
        self.file, self.values = TfliteFile(), []
        self.oracles = [self._tflite_micro, self._litert]
        self.shared = self.quantization(4)  # for operators that cannot change it

    def __str__(self):
        return f"{self.kind} on {self.scheme}, case {self.seed}"

    def pick(self, *options):
        """Successive cases go through all options."""
        return options[self.seed % len(options)]

    def any(self, *options):
        return options[self.rng.integers(len(options))]

    def quantization(self, reach, dtype=None, zero_point=None):
        """One under which values reach about that far from 0."""
        dtype = dtype or self.scheme
        if dtype not in (*QUANTIZED, "uint8"):
            return {}
        point = {"int8": self.rng.integers(-30, 30), "uint8": self.rng.integers(99, 150)}
        scale = reach * self.rng.uniform(0.7, 1.3) / (32768 if dtype == "int16" else 128)
        return {
            "scale": scale,
            "zero_point": point.get(dtype, 0) if zero_point is None else zero_point,
        }

    def draw(self, shape, dtype, quantization, positive=False, nonzero=False):
        zero = quantization.get("zero_point", 0)
        if dtype in ("int32", "int64"):
            values = np.asarray(self.rng.integers(-9, 10, shape), dtype)
        else:
            values = random_values(self.rng, dtype, shape)
            values = np.asarray(values * 3) if dtype == "float32" else values
        if positive and quantization:
            top = np.iinfo(dtype).max
            return np.asarray(self.rng.integers(zero + 1 + top // 64, top, shape), dtype)
        values = np.asarray(abs(values)) if positive else values
        return (
            np.where(values == zero, zero + 1, values).astype(dtype)
            if nonzero or positive
            else values
        )

    def input(self, *shape, dtype=None, quantization=None, values=None, **kinds):
        typed, dtype = dtype is not None, dtype or self.scheme
        quantization = self.quantization(4, dtype) if quantization is None else quantization
        if values is None:
            values = self.draw(shape, dtype, quantization, **kinds)
        values = np.asarray(values, dtype)
        if self.real and not typed:
            values, quantization = _real(values, quantization), {}
        self.values.append(values)
        return self.file.input(values.shape, values.dtype.name, **quantization)

    def same(self, *shape):
        return self.input(*shape, quantization=self.shared)

    def constant(self, values, **quantization):
        if self.real:
            return self.file.constant(_real(values, quantization))
        return self.file.constant(values, **quantization)

    def ints(self, values, dtype="int32"):
        return self.file.constant(np.asarray(values, dtype))

    def scale(self, index):
        found = self.file.subgraph.tensors[index].quantization
        return found.scale if found else np.ones(1)

    def layer(self, source, *shape, axis=0, per_channel=True, bias=True, narrow=False):
        """Filters for `source` and their bias, or -1."""
        count, spread = shape[axis], 2 / np.sqrt(np.prod(shape) / shape[axis])
        if self.scheme not in QUANTIZED:
            filters = self.constant(self.draw(shape, self.scheme, {}) * np.float32(spread))
            return filters, self.constant(self.draw((count,), "float32", {})) if bias else -1
        scales = spread / 127 * self.rng.uniform(0.5, 1, count if per_channel else 1)
        filters = self.constant(
            self.rng.integers(-127, 128, shape, np.int8), scale=scales, axis=axis
        )
        scales = scales.astype(np.float32) * self.scale(source)
        dtype = np.int64 if self.scheme == "int16" and not narrow else np.int32
        values = (self.rng.uniform(-1, 1, count) / scales).astype(dtype)
        return filters, self.constant(values, scale=scales) if bias else -1

    def write(self, inputs, table=None, *, out=None, dtype=None, outputs=1, **options):
        """`out` is the output's quantisation, or how far it reaches, or None for `shared`."""
        typed, dtype = dtype is not None, dtype or self.scheme
        if not isinstance(out, dict):
            out = (
                (self.shared if not typed else {}) if out is None else self.quantization(out, dtype)
            )
        self.output_quantization = out
        if self.real and not typed:
            dtype, out = "float32", {}
        while inputs[-1] == -1 and len(inputs) < 5:
            inputs = inputs[:-1]
        results = [self.file.output((), dtype, **out) for _ in range(outputs)]
        self.file.operator(self.kind, inputs, results, table and f"{table}Options", **options)

    def answers(self, graph):
        """Those of the first oracle that can run it, or None. It is told our shapes."""
        subgraph = self.file.subgraph
        for index, port in zip(subgraph.outputs, graph.outputs, strict=True):
            subgraph.tensors[index].shape = list(port.tensor.shape)
        for oracle in self.oracles:
            try:
                return oracle()
            except (RuntimeError, ValueError):
                continue
        return None

    def without_tflite_micro(self):
        self.oracles = self.oracles[1:]

    def without_oracles(self):
        self.oracles = [] if not self.real else self.oracles

    def _tflite_micro(self):
        count = len(self.file.subgraph.outputs)
        return oracles.tflite_micro(self.file.bytes(), [self.values], count)[0]

    def _litert(self):
        return oracles.litert_reference(self.file.bytes(), [self.values])[0]


def _real(values, quantization):
    shape = [-1 if axis == quantization.get("axis", 0) else 1 for axis in range(np.ndim(values))]
    scale = np.reshape(np.float32(quantization.get("scale", 1)), shape)
    return np.asarray((np.float64(values) - quantization.get("zero_point", 0)) * scale, np.float32)
