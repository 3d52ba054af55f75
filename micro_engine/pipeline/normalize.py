"""The step `normalize`: (raw - mean) / std, by channel."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Array, Graph, TensorType
from micro_engine.pipeline.splicing import Inlet
from micro_engine.pipeline.step import Before

ByChannel = float | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Normalize(Before):
    mean: ByChannel = 0.0
    std: ByChannel = 1.0
    dtype: Literal["float32", "int8", "uint8", "int16", "int32"] = "float32"
    axis: int | None = None  # of the channels

    def attach(self, inlet: Inlet) -> Graph:
        mean, std = self._operand("mean", inlet), self._operand("std", inlet)
        require(std.all(), "std has a zero")
        emit, real = inlet.emit, inlet.open(TensorType(self.dtype, inlet.type.shape))
        if self.dtype != "float32":
            real = emit(ops.Cast("float32"), real)
        if mean.any():
            real = emit(ops.Binary("sub"), real, emit.constant(mean, "float32"))
        if (std != 1).any():
            real = emit(ops.Binary("div"), real, emit.constant(std, "float32"))
        return inlet.deliver(inlet.stored(real))

    def _operand(self, key: str, inlet: Inlet) -> Array:
        """The channels are the last fitting axis but time. In a flat input they take turns."""
        with np.errstate(over="ignore"):
            values = np.array(getattr(self, key), np.float32, ndmin=1)
        require(values.size and np.isfinite(values).all(), f"{key} must have finite numbers")
        if values.size == 1:
            return values
        wanted, time = inlet.type, inlet.sensor and inlet.sensor.time_axis
        shape, axes = wanted.shape, [axis for axis in range(wanted.rank) if axis != time]
        fitting = [axis for axis in axes if shape[axis] == values.size]
        fitting = [axis for axis in fitting if self.axis in (None, axis, axis - wanted.rank)]
        if fitting:
            return values.reshape(-1, *[1] * (wanted.rank - 1 - fitting[-1]))
        require(
            self.axis is None
            and inlet.whole.size in inlet.whole.shape
            and wanted.size % values.size == 0,
            f"{key} has the shape [{values.size}], and the model's input is {wanted}",
        )
        return np.resize(values, shape)
