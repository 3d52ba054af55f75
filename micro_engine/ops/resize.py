"""Resampling an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.fixed_point import rounding_shift
from micro_engine.ops.operands import (
    COMPUTED,
    expect_choice,
    expect_constant,
    expect_dtype,
    expect_inputs,
    moved,
)
from micro_engine.ops.traits import OutputScale, Primitive, Traits

FRACTION_BITS = 10  # of the weights with which integers are blended
MAX_SIDE = 1 << 20

Method = Literal["nearest", "bilinear", "bilinear_in_float32"]


def check_resized(dtype: str, shape: Sequence[int]) -> None:
    """Refuses a result past the limits. Importers call this before they list its coordinates."""
    TensorType(dtype, tuple(shape))
    require(max(shape, default=0) <= MAX_SIDE, f"a side is above the limit of {MAX_SIDE}")


@dataclass(frozen=True)
class Resize(Primitive):
    """Inputs: an NHWC image, and where in it each output line and each output column lies.

    The coordinates are float32 constants, in which importers express options such as aligned
    corners and half-pixel centres. They are clamped to the image, and "nearest" rounds them down.
    "bilinear" blends integers in fixed point; "bilinear_in_float32" blends uint8 as LiteRT does.
    """

    method: Method = "nearest"

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 3)
        expect_choice("method", self.method, get_args(Method))
        image, lines, columns = inputs
        blended = ("uint8",) if self.is_in_float32 else ("float32", "int8", "uint8", "int16")
        expect_dtype(image, *(COMPUTED if self.method == "nearest" else blended))
        require(image.type.rank == 4 and image.type.size, f"{image.type} is not an NHWC image")
        for places in (lines, columns):
            expect_constant(places)
            expect_dtype(places, "float32")
            require(np.isfinite(places.value).all(), f"{places.name!r} is not finite")
        shape = (image.shape[0], lines.type.size, columns.type.size, image.shape[3])
        return (moved(image, shape, quantization),)

    @property
    def is_in_float32(self) -> bool:
        return self.method == "bilinear_in_float32"

    def distances(self, node: Node, axis: int) -> Array:
        """From each index of `taps` to its output, which may lie up to a pixel off the image."""
        places = np.clip(node.inputs[axis].value.ravel(), -1, node.inputs[0].shape[axis])
        return np.asarray(places - self.taps(node, axis)[0], np.float32)

    def taps(self, node: Node, axis: int) -> tuple[Array, Array]:
        """For axis 1 or 2: the input index at or before each output, and the next one's weight."""
        places = np.clip(node.inputs[axis].value.ravel(), 0, node.inputs[0].shape[axis] - 1)
        index = places.astype(np.int32)
        weight = (places - index).astype(np.float32)
        if node.output.dtype == "float32" or self.is_in_float32:
            return index, weight
        return index, np.rint(weight * (1 << FRACTION_BITS)).astype(np.int32)

    def traits(self, node: Node) -> Traits:
        return Traits(
            data_count=1,
            channelwise=True,
            monotone=True,
            moves_data=self.method == "nearest",
            output_scale=OutputScale.KEPT,
        )

    def work(self, node: Node) -> float:
        """Blending along the columns comes first, and keeps all of the input's lines."""
        batch, lines, _, channels = node.inputs[0].shape
        return batch * lines * node.output.shape[2] * channels * (self.method != "nearest")

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        image, floating = values[0], node.output.dtype == "float32"
        if self.method == "nearest":
            return (image[:, self.taps(node, 1)[0][:, None], self.taps(node, 2)[0]],)
        if self.is_in_float32:
            return (self._blend_in_float32(node, image),)
        image, one = (image, 1) if floating else (image.astype(np.int64), 1 << FRACTION_BITS)
        for axis in (2, 1):
            index, weight = self.taps(node, axis)
            first, second = image.take(index, axis), image.take(index + (weight > 0), axis)
            weight = weight.reshape(-1, *[1] * (3 - axis))
            image = first * (one - weight) + second * weight
        image = image if floating else rounding_shift(image, 2 * FRACTION_BITS)
        return (image.astype(node.output.dtype),)

    def _blend_in_float32(self, node: Node, image: Array) -> Array:
        def neighbours(axis: int) -> list[tuple[Array, Array]]:
            (index, weight), distance = self.taps(node, axis), self.distances(node, axis)
            distance = distance.reshape(-1, *[1] * (3 - axis))
            return [(index, 1 - distance), (index + (weight > 0), distance)]

        terms = (
            image.take(lines, 1).take(columns, 2) * down * across
            for columns, across in neighbours(2)
            for lines, down in neighbours(1)
        )
        return np.asarray(sum(terms) + 0.5).astype(np.uint8)
