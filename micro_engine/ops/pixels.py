"""The pixel formats of cameras, and the colours that their bytes stand for."""

from typing import Literal, NamedTuple

import numpy as np

from micro_engine.graph import Array

Format = Literal["rgb888", "bgr888", "rgb565", "rgb565_swapped", "yuyv", "uyvy", "gray8"]
YuvRange = Literal["limited", "full"]

PIXEL_BYTES = {
    "rgb888": 3,
    "bgr888": 3,
    "rgb565": 2,
    "rgb565_swapped": 2,
    "yuyv": 2,
    "uyvy": 2,
    "gray8": 1,
}
YUV_FORMATS = ("yuyv", "uyvy")  # two neighbours share their U and V

COLOUR_BITS = 16  # of the fraction of each weight below
LUMA_WEIGHTS = (19595, 38470, 7471)  # BT.601's 0.299, 0.587 and 0.114
_HALF = 1 << COLOUR_BITS - 1


class YuvWeights(NamedTuple):
    """BT.601: each colour is `luma` (Y - `black`), plus its weights times U - 128 and V - 128."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int

    @classmethod
    def of(cls, yuv_range: str) -> "YuvWeights":
        black, luma, chroma = (16, 255 / 219, 255 / 224) if yuv_range == "limited" else (0, 1, 1)
        colours = (1.402, -1.772 * 0.114 / 0.587, -1.402 * 0.299 / 0.587, 1.772)
        weights = (luma, *(chroma * each for each in colours))
        return cls(black, *(round(each * (1 << COLOUR_BITS)) for each in weights))


def decode(frame: Array, format_: str, yuv_range: str, is_gray: bool = False) -> Array:
    """The [height, width, 3] colours of a frame, from 0 to 255; or with `is_gray`, its luma."""
    data = frame.astype(np.int32)
    if format_ == "gray8":
        return data if is_gray else data.repeat(3, 2)
    if format_ in YUV_FORMATS:
        y, chroma = np.moveaxis(data if format_ == "yuyv" else data[..., ::-1], 2, 0)
        u, v = (chroma[:, first::2].repeat(2, 1) - 128 for first in (0, 1))
        k = YuvWeights.of(yuv_range)
        tints = [0 * u] if is_gray else [k.red_v * v, k.green_u * u + k.green_v * v, k.blue_u * u]
        sums = np.stack([k.luma * (y - k.black) + tint for tint in tints], 2)
        return np.asarray(np.clip(sums + _HALF >> COLOUR_BITS, 0, 255))
    if format_.startswith("rgb565"):
        low, high = np.moveaxis(data if format_ == "rgb565" else data[..., ::-1], 2, 0)
        word = high << 8 | low
        red, green, blue = word >> 11, word >> 5 & 63, word & 31
        data = np.stack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2], 2)
    colours = data[..., ::-1] if format_ == "bgr888" else data
    return _luma(colours) if is_gray else colours


def encode(colours: Array, format_: str, yuv_range: str) -> Array:
    """The frame that a camera would give of [height, width, 3] colours."""
    data = colours.astype(np.int32)
    if format_ == "gray8":
        data = _luma(data)
    elif format_ in YUV_FORMATS:
        k = YuvWeights.of(yuv_range)
        luma = data @ np.array(LUMA_WEIGHTS)
        u = ((data[..., 2] << COLOUR_BITS) - luma) / k.blue_u
        v = ((data[..., 0] << COLOUR_BITS) - luma) / k.red_v
        shared = np.stack([u[:, 0::2] + u[:, 1::2], v[:, 0::2] + v[:, 1::2]], 2) / 2 + 128
        data = np.rint(np.stack([luma / k.luma + k.black, shared.reshape(luma.shape)], 2))
    elif format_.startswith("rgb565"):
        word = data[..., 0] >> 3 << 11 | data[..., 1] >> 2 << 5 | data[..., 2] >> 3
        data = np.stack([word & 255, word >> 8], 2)
    is_reversed = format_ in ("bgr888", "rgb565_swapped", "uyvy")
    return np.asarray(np.clip(data[..., ::-1] if is_reversed else data, 0, 255), np.uint8)


def _luma(colours: Array) -> Array:
    return np.asarray(colours @ np.array(LUMA_WEIGHTS) + _HALF >> COLOUR_BITS)[..., None]
