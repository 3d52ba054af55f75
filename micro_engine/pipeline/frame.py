"""The step `frame`: from a camera's bytes to the model's picture."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Graph, Quantization, Tensor, TensorType
from micro_engine.ops.frame import Method, check_crop
from micro_engine.ops.pixels import PIXEL_BYTES, Format, YuvRange
from micro_engine.ops.window import Pair
from micro_engine.pipeline.picture import Picture, picture_of
from micro_engine.pipeline.splicing import Inlet
from micro_engine.pipeline.step import Before

Rectangle = tuple[int, int, int, int]  # x, y, width, height


@dataclass(frozen=True, kw_only=True)
class Frame(Before):
    format: Format
    width: int
    height: int
    crop: Rectangle | None = None
    fit: Literal["crop", "letterbox", "stretch"] | None = None
    resize: Method = "nearest"
    pixel_range: tuple[float, float] | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"  # of the model's input
    fill: int = 0  # the grey of a letterbox
    yuv_range: YuvRange = "limited"

    def attach(self, inlet: Inlet) -> Graph:
        require(not inlet.hops, "--streaming cannot take its rows from a frame")
        picture = picture_of(inlet.type)
        require(
            picture.channels in (1, 3),
            f"it gives [height, width, 1 or 3], and the model's input is {inlet.type}",
        )
        require(
            picture.height > 1 or inlet.type.rank > 2,
            f"the input's shape {list(inlet.type.shape)} is not that of an image",
        )
        crop, size, border = self._place(picture)
        hoisted = inlet.hoist(picture[:3], (2, 0, 1) if picture.is_planar else ())
        black, white = self.pixel_range or (0, 255)
        table = hoisted(inlet.emit, self._pixels(inlet))
        require(
            not table.type.quantization or (table.value[128:] != table.type.limits[1]).any(),
            f"the model saturates on pixels of {black:g} to {white:g}; "
            "give the pixel_range that training used",
        )
        across, down = crop[2] / size[1], crop[3] / size[0]
        corner = crop[0] - border[1][0] * across, crop[1] - border[0][0] * down
        frame = inlet.open(
            TensorType("uint8", (1, self.height, self.width, PIXEL_BYTES[self.format])),
            "frame",
            format=self.format,
            yuv_range=self.yuv_range,
            view=(*corner, picture.width * across, picture.height * down),
        )
        read = ops.ReadFrame(
            self.format,
            crop,
            size,
            self.resize,
            "gray" if picture.channels == 1 else self.channel_order,
            border,
            self.fill,
            self.yuv_range,
        )
        return inlet.deliver(inlet.emit(read, frame, table))

    def int8_quantization(self) -> Quantization | None:
        return None if self.pixel_range else Quantization.per_tensor(1, -128)

    def _place(self, picture: Picture) -> tuple[Rectangle, Pair, tuple[Pair, Pair]]:
        """The part of the frame that is used, its size in the picture, and the border around it."""
        x, y, width, height = crop = self.crop or (0, 0, self.width, self.height)
        check_crop(crop, self.width, self.height)
        fit, size = self.fit or ("stretch" if self.crop else "crop"), picture[:2]
        if fit == "crop":
            high, wide = _shrunk(size, (height, width))
            crop = x + (width - wide) // 2, y + (height - high) // 2, wide, high
        elif fit == "letterbox":
            size = _shrunk((height, width), size)
        below, beside = picture.height - size[0], picture.width - size[1]
        return crop, size, ((below // 2, below - below // 2), (beside // 2, beside - beside // 2))

    def _pixels(self, inlet: Inlet) -> Tensor:
        """What the model's input holds for each of the 256 values of a pixel."""
        wanted, pixels = inlet.type, np.arange(256).reshape(256, 1)
        require(wanted.dtype != "bool", f"the model's input is {wanted}, which holds no pixels")
        if self.pixel_range:
            black, white = self.pixel_range
            require(
                abs(black - white) > 1e-30 and max(abs(black), abs(white)) < 1e30,
                "pixel_range must have two different numbers, such as [0, 1] or [-1, 1]",
            )
            return inlet.stored(
                inlet.emit.constant(black + pixels * (white - black) / 255, "float32")
            )
        if wanted.element_bytes == 1:
            return inlet.emit.constant(pixels + wanted.limits[0], wanted.dtype, wanted.quantization)
        if wanted.quantization:
            return inlet.stored(inlet.emit.constant(pixels, "float32"))
        return inlet.emit.constant(pixels, wanted.dtype)


def _shrunk(shape: Pair, within: Pair) -> Pair:
    """The largest size `within` that has the proportions of `shape`, to the nearest pixel."""
    scale = min(within[0] / shape[0], within[1] / shape[1])
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)
