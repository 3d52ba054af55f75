"""SSD's anchors: float32 [anchors, 4], each a centre and a size as shares of the picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tokenize import TokenError

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Array
from micro_engine.pipeline.files import read_text
from micro_engine.pipeline.picture import Picture

MAX_ANCHORS = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Generator:
    """The options of MediaPipe's SsdAnchorsCalculator, which follows TensorFlow's generator."""

    strides: tuple[int, ...]
    min_scale: float
    max_scale: float
    aspect_ratios: tuple[float, ...]
    interpolated_scale_aspect_ratio: float
    reduce_boxes_in_lowest_layer: bool
    fixed_anchor_size: bool
    anchor_offset: float

    def __post_init__(self) -> None:
        require(0 < len(self.strides) <= 16 and min(self.strides) > 0, "it needs 1 to 16 strides")
        numbers = self.min_scale, self.max_scale, *self.aspect_ratios
        require(
            0 < len(self.aspect_ratios) <= 64 and all(0 < each < 1e3 for each in numbers),
            "scales and aspect ratios must be positive",
        )
        require(0 <= self.anchor_offset <= 1, f"anchor_offset is {self.anchor_offset}")

    def layers(self, picture: Picture, like_mediapipe: bool) -> list[Array]:
        """For each grid, its anchors as x, y, width and height.

        MediaPipe puts neighbouring layers of one stride on one grid. TensorFlow does not, and it
        measures sizes by the picture's shorter side.
        """
        found, sides = [], np.array([picture.width, picture.height])
        numbers = range(len(self.strides))
        for _, group in groupby(numbers, self.strides.__getitem__ if like_mediapipe else None):
            members = list(group)
            sizes = np.concatenate([self._sizes(layer) for layer in members])
            sizes = sizes if like_mediapipe else sizes * sides.min() / sides
            width, height = (-(-side // self.strides[members[0]]) for side in sides.tolist())
            require(width * height * len(sizes) <= MAX_ANCHORS, "the strides give too many anchors")
            anchors = np.ones((height, width, len(sizes), 4))
            anchors[..., 0] = (np.arange(width)[:, None] + self.anchor_offset) / width
            anchors[..., 1] = (np.arange(height)[:, None, None] + self.anchor_offset) / height
            if not self.fixed_anchor_size:
                anchors[..., 2:] = sizes
            found.append(anchors.reshape(-1, 4).astype(np.float32))
        return found

    def _sizes(self, layer: int) -> Array:
        """The width and the height of each anchor in one of the layer's cells."""
        scales = [*np.linspace(self.min_scale, self.max_scale, len(self.strides)), 1.0]
        scale = scales[layer] if self.strides[1:] else (self.min_scale + self.max_scale) / 2
        shapes = [(scale, ratio) for ratio in self.aspect_ratios]
        if self.interpolated_scale_aspect_ratio > 0:
            between = math.sqrt(scale * scales[layer + 1])
            shapes.append((between, self.interpolated_scale_aspect_ratio))
        if layer == 0 and self.reduce_boxes_in_lowest_layer:
            shapes = [(0.1, 1.0), (scale, 2.0), (scale, 0.5)]
        return np.array([(size * ratio**0.5, size / ratio**0.5) for size, ratio in shapes])


def read_anchors(path: Path) -> Array:
    """From a .npy file, or from text with four numbers on each line."""
    try:
        if path.suffix.lower() == ".npy":  # mapped, so that a header's claim allocates nothing
            return checked(np.lib.format.open_memmap(path, "r"))
        lines = (line.replace(",", " ").split() for line in read_text(path).splitlines())
        rows = [[float(word) for word in line] for line in lines if line]
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror or error}") from error
    except (ValueError, EOFError, OverflowError, TokenError) as error:
        raise Error(f"it is not a table of numbers: {error}") from error
    require(all(len(row) == 4 for row in rows), "each line must have four numbers")
    return checked(rows)


def checked(values: Array | Sequence[Sequence[float]]) -> Array:
    table = np.asarray(values)
    require(
        table.dtype.kind in "fiu"
        and table.shape[-1:] == (4,)
        and 0 < table.size <= 4 * MAX_ANCHORS,
        f"they are {table.dtype}{list(table.shape)}, and must be numbers [anchors, 4]",
    )
    table = table.reshape(-1, 4)
    require(
        (np.abs(table[:, :2]) <= 2).all() and ((table[:, 2:] > 0) & (table[:, 2:] < 1e3)).all(),
        "each must be a centre and a positive size, as shares of the picture and not in pixels",
    )
    return table.astype(np.float32)
