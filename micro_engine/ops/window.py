"""The geometry that convolution and pooling share: a window sliding over an NHWC tensor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from micro_engine.errors import require
from micro_engine.graph import Array, Shape

Pair = tuple[int, int]  # vertical, horizontal
Padding = Literal["same", "valid"] | tuple[Pair, Pair]  # or (top, bottom), (left, right)

MAX_REACH = 1 << 20  # of a stride, a padding or a dilated window; keeps C's indices in an int32


@dataclass(frozen=True)
class Axis:
    """Output `o` reads the inputs `o * stride - before + tap * dilation`, for each tap."""

    inputs: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches beyond the input."""
        return max((self.outputs - 1) * self.stride + self.span - self.before - self.inputs, 0)

    @property
    def is_identity(self) -> bool:
        return self.taps == 1 and self.before == 0 and self.inputs == self.outputs and (
            self.stride == 1 or self.inputs == 1
        )  # fmt: skip

    def tap(self, index: int) -> slice:
        """The indices of the padded input that this tap reads, one for each output."""
        start = index * self.dilation
        return slice(start, start + (self.outputs - 1) * self.stride + 1, self.stride)


def sliding_axis(inputs: int, taps: int, stride: int, dilation: int, padding: str | Pair) -> Axis:
    require(min(taps, stride, dilation) > 0, "window sizes, strides and dilations must be positive")
    span = (taps - 1) * dilation + 1
    if padding == "same":
        total = max((-(-inputs // stride) - 1) * stride + span - inputs, 0)
        before, after = total // 2, total - total // 2
    elif isinstance(padding, str):
        require(padding == "valid", f"padding {padding!r} is neither 'same' nor 'valid'")
        before = after = 0
    else:
        before, after = padding
    require(min(before, after) >= 0, "padding cannot be negative")
    require(max(span, stride, before, after) <= MAX_REACH, f"its window reaches over {MAX_REACH}")
    require(span <= before + inputs + after, f"a window of {span} does not fit a size of {inputs}")
    outputs = (before + inputs + after - span) // stride + 1
    return Axis(inputs, outputs, taps, stride, dilation, before)


@dataclass(frozen=True)
class Window:
    y: Axis
    x: Axis

    @classmethod
    def over(
        cls, shape: Shape, size: Pair, strides: Pair, dilations: Pair, padding: Padding
    ) -> "Window":
        require(len(shape) == 4, f"its input must be NHWC, and has shape {list(shape)}")
        paddings = (padding, padding) if isinstance(padding, str) else padding
        return cls(*map(sliding_axis, shape[1:3], size, strides, dilations, paddings))

    def work(self, products: int) -> int:
        """A bound on the cost of evaluating in NumPy, given the multiplications for each tap."""
        return self.y.span * self.x.span * self.y.stride * self.x.stride * max(products, 1000)

    def taps(self, image: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each tap: its row, its column, and the NHWC array of the pixels that it reads."""
        borders = ((0, 0), (self.y.before, self.y.after), (self.x.before, self.x.after), (0, 0))
        padded = np.pad(image, borders, constant_values=fill)
        for row, column in np.ndindex(self.y.taps, self.x.taps):
            yield row, column, padded[:, self.y.tap(row), self.x.tap(column)]
