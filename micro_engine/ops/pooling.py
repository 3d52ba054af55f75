"""Average and max pooling. Both ignore padding: it is neither averaged nor compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.activation import Activation, bounds
from micro_engine.ops.operands import expect_choice, expect_dtype, expect_inputs, moved
from micro_engine.ops.traits import OutputScale, Primitive, Traits
from micro_engine.ops.window import Padding, Pair, Window


@dataclass(frozen=True)
class Pool2D(Primitive):
    size: Pair = (2, 2)
    strides: Pair | None = None  # None: the size
    padding: Padding = "valid"
    activation: Activation = "none"
    finite: bool = False

    def window(self, inputs: Sequence[Tensor]) -> Window:
        strides = self.strides or self.size
        return Window.over(inputs[0].shape, self.size, strides, (1, 1), self.padding)

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 1)
        expect_dtype(inputs[0], "int8", "int16", "float32")
        window = self.window(inputs)
        require(
            all(max(axis.before, axis.after) < axis.taps for axis in (window.y, window.x)),
            "a window would hold nothing but padding",
        )
        require(
            inputs[0].dtype == "float32"
            or min(window.y.taps, window.y.inputs) * min(window.x.taps, window.x.inputs)
            < 1 << (32 - 8 * inputs[0].type.element_bytes),
            "its window is too large for a sum in 32 bits",
        )
        batch, _, _, channels = inputs[0].shape
        output = moved(
            inputs[0], (batch, window.y.outputs, window.x.outputs, channels), quantization
        )
        bounds(self.activation, output)
        return (output,)

    def traits(self, node: Node) -> Traits:
        return Traits(
            channelwise=True,
            monotone=True,
            has_activation=True,
            window=self.window(node.inputs),
            output_scale=OutputScale.KEPT,
        )

    def work(self, node: Node) -> int:
        return self.window(node.inputs).work(node.output.type.size)

    def _store(self, node: Node, pooled: Array) -> tuple[Array, ...]:
        output = node.output.type
        return (
            np.clip(pooled, *bounds(self.activation, output, self.finite)).astype(output.dtype),
        )


@dataclass(frozen=True)
class MaxPool2D(Pool2D):
    def traits(self, node: Node) -> Traits:
        return replace(super().traits(node), min_max=True)

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        greatest = np.full(node.output.shape, -np.inf)
        for _, _, seen in self.window(node.inputs).taps(values[0].astype(np.float64), -np.inf):
            greatest = np.fmax(greatest, seen)
        return self._store(node, greatest)


@dataclass(frozen=True)
class AveragePool2D(Pool2D):
    halves: Literal["away", "up"] = "away"  # how a mean of int8 midway between two steps is rounded

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        types = super().infer(inputs, quantization)
        expect_choice("halves", self.halves, ("away", "up")[: 1 + (inputs[0].dtype == "int8")])
        return types

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        window, image = self.window(node.inputs), values[0].astype(np.float64)
        sums = np.asarray(sum(seen for _, _, seen in window.taps(image, 0)))
        counts = sum(seen for _, _, seen in window.taps(np.ones_like(image[..., :1]), 0))
        if node.output.dtype == "float32":
            return self._store(node, sums / counts)
        # The stored values are averaged as they are.
        if self.halves == "up":
            return self._store(node, (sums + counts // 2) // counts)
        return self._store(node, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
