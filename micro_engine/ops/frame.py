"""From a camera's frame to a model's picture, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Node, Quantization, Tensor, TensorType
from micro_engine.ops.operands import (
    COMPUTED,
    expect_choice,
    expect_constant,
    expect_dtype,
    expect_inputs,
    moved,
)
from micro_engine.ops.pixels import PIXEL_BYTES, YUV_FORMATS, Format, YuvRange, decode
from micro_engine.ops.traits import Primitive
from micro_engine.ops.window import Pair

Method = Literal["nearest", "bilinear", "area"]
Channels = Literal["rgb", "bgr", "gray"]

# Within these, a weighted sum of pixels fits in a uint32.
MAX_FRAME_SIDE, MAX_PICTURE_SIDE = 4096, 2048


class Sampling(NamedTuple):
    """Along one axis, output i is the mean of the pixels from `starts[i]` on, by `weights[i]`."""

    starts: Array
    weights: Array  # integers, with the same sum for every output

    @classmethod
    def of(cls, method: Method, start: int, extent: int, count: int) -> "Sampling":
        """`count` outputs from the `extent` pixels at `start`."""
        output, pixel = np.arange(count)[:, None], np.arange(extent)
        centre = (2 * output + 1) * extent  # in 1 / (2 count) of a pixel
        if method == "nearest":
            dense = (pixel == centre // (2 * count)).astype(np.int64)
        elif method == "bilinear":
            place = np.clip(centre - count, 0, (extent - 1) * 2 * count)
            dense = np.maximum(2 * count - np.abs(pixel * 2 * count - place), 0)
        else:  # the length that a pixel shares with the output, in 1 / count of a pixel
            end = np.minimum((pixel + 1) * count, (output + 1) * extent)
            dense = np.maximum(end - np.maximum(pixel * count, output * extent), 0)
        taps = np.count_nonzero(dense, axis=1).max()
        firsts = np.minimum((dense > 0).argmax(1), extent - taps)
        weights = np.take_along_axis(dense, firsts[:, None] + np.arange(taps), 1)
        return cls(start + firsts, weights // np.gcd.reduce(weights, None))

    @property
    def taps(self) -> int:
        return int(self.weights.shape[1])

    @property
    def total(self) -> int:
        return int(self.weights[0].sum())

    def sums(self, pixels: Array) -> Array:
        """The weighted sums along the first axis of [lines, columns, channels]."""
        taps = enumerate(self.weights.T)
        return np.asarray(sum(pixels[self.starts + k] * w[:, None, None] for k, w in taps))


@dataclass(frozen=True)
class ReadFrame(Primitive):
    """Inputs: a uint8 frame of [1, height, width, bytes a pixel], and a table of [256, channels].

    The `crop` of x, y, width and height is decoded to 8 bits a channel, and resized to `size`: each
    pixel is the exact weighted mean, with halves rounded up. It gets a `border` of the grey `fill`.
    The table, which may have one column for all channels, gives the output's elements.
    """

    format: Format
    crop: tuple[int, int, int, int]
    size: Pair
    resize: Method = "nearest"
    channels: Channels = "rgb"
    border: tuple[Pair, Pair] = ((0, 0), (0, 0))
    fill: int = 0
    yuv_range: YuvRange = "limited"

    def infer(
        self, inputs: Sequence[Tensor], quantization: Quantization | None
    ) -> tuple[TensorType, ...]:
        expect_inputs(inputs, 2)
        frame, table = inputs
        expect_dtype(frame, "uint8")
        expect_constant(table)
        expect_dtype(table, *COMPUTED)
        for field, kind in {"format": Format, "resize": Method, "channels": Channels}.items():
            expect_choice(field, getattr(self, field), get_args(kind))
        expect_choice("yuv_range", self.yuv_range, get_args(YuvRange))
        require(
            frame.type.rank == 4 and frame.shape[::3] == (1, PIXEL_BYTES[self.format]),
            f"{frame.type} is not a frame of {self.format}",
        )
        height, width = frame.shape[1:3]
        require(
            width % 2 == 0 or self.format not in YUV_FORMATS,
            f"a frame of {self.format} has an even width, and this has {width}",
        )
        check_crop(self.crop, width, height)
        require(0 <= self.fill <= 255, f"fill is {self.fill}, and must be 0 to 255")
        require(min(self.size) > 0 <= min(map(min, self.border)), "a size is not positive")
        sides = [size + sum(pair) for size, pair in zip(self.size, self.border, strict=True)]
        require(
            max(sides) <= MAX_PICTURE_SIDE,
            f"a side of the model's picture is above the limit of {MAX_PICTURE_SIDE}",
        )
        depth = 1 if self.channels == "gray" else 3
        require(table.shape in ((256, 1), (256, depth)), f"its table is {table.type}")
        return (moved(table, (1, *sides, depth), quantization),)

    @property
    def samplings(self) -> tuple[Sampling, Sampling]:
        """Of the lines, and of the columns."""
        x, y, width, height = self.crop
        lines = Sampling.of(self.resize, y, height, self.size[0])
        return lines, Sampling.of(self.resize, x, width, self.size[1])

    def evaluate(self, node: Node, *values: Array) -> tuple[Array, ...]:
        (frame,), table = values
        lines, columns = self.samplings
        pixels = decode(frame, self.format, self.yuv_range, self.channels == "gray")
        pixels = pixels[..., ::-1] if self.channels == "bgr" else pixels
        sums = columns.sums(lines.sums(pixels).swapaxes(0, 1)).swapaxes(0, 1)
        total = lines.total * columns.total
        pixels = np.pad(
            (sums + total // 2) // total, (*self.border, (0, 0)), constant_values=self.fill
        )
        return (table[pixels, np.arange(table.shape[1])][None],)


def check_crop(crop: tuple[int, int, int, int], width: int, height: int) -> None:
    """Refuses a crop that is not within a frame of that size, and a frame past the limit."""
    require(
        0 < min(width, height) <= max(width, height) <= MAX_FRAME_SIDE,
        f"a frame of {width} by {height} is outside the limits of 1 to {MAX_FRAME_SIDE} a side",
    )
    x, y, wide, high = crop
    require(
        0 <= x < x + wide <= width and 0 <= y < y + high <= height,
        f"the crop {list(crop)} of x, y, width and height is not within a frame of "
        f"{width} by {height}",
    )
