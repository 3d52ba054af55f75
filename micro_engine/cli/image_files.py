"""Reads pictures as samples. For a model's own input it never resizes, or loses colour or alpha."""

import importlib.util
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from micro_engine.cli.conversion import Note
from micro_engine.errors import Error, require
from micro_engine.graph import Array, Sensor
from micro_engine.image import TensorInfo
from micro_engine.ops.pixels import encode
from micro_engine.pipeline.picture import picture_of

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TRANSPARENT = "it has transparent pixels; flatten it on to a background"


def require_pillow() -> None:
    require(
        importlib.util.find_spec("PIL"), "images need an extra: pip install 'micro-engine[images]'"
    )


def read_image(path: Path, info: TensorInfo) -> Array:
    """Pixels from 0 to 255, as one sample along a first axis."""
    height, width, channels, is_planar = picture_of(info)

    def expect(fits: bool, size: tuple[int, int]) -> None:
        require(
            fits,
            f"it is {size[0]} wide and {size[1]} high, and the input is {width} wide and "
            f"{height} high; resize it as in training",
        )

    with _opened(path) as image:
        expect(sorted(image.size) == sorted((width, height)), image.size)
        upright = _upright(image)
    expect(upright.size == (width, height), upright.size)
    pixels = np.asarray(upright)
    require(channels == 4 or (pixels[..., 3] == 255).all(), _TRANSPARENT)
    require(
        channels > 1 or (pixels[..., :3] == pixels[..., :1]).all(),
        "it is in colour, and the input has one channel; make it grey as in training",
    )
    pixels = pixels[..., :channels]
    return (np.moveaxis(pixels, 2, 0) if is_planar else pixels).reshape(1, *info.shape)


def read_as_frame(path: Path, info: TensorInfo, camera: Sensor, note: Note) -> Array:
    """The frame that the camera would give if it were filled with the picture's middle."""
    with _opened(path) as image:
        upright = _upright(image)
    from PIL import Image, ImageOps

    require(upright.getchannel("A").getextrema()[0] == 255, _TRANSPARENT)
    _, height, width, _ = info.shape
    if upright.size != (width, height):
        note(
            f"a picture of another size is scaled and cropped to fill the {width} by {height} frame"
        )
        upright = ImageOps.fit(upright, (width, height), Image.Resampling.BILINEAR)
    return encode(np.asarray(upright)[..., :3], camera.format, camera.yuv_range)[None, None]


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    require_pillow()
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"it is not a readable image: {error}") from error


def _upright(image: "Image") -> "Image":
    """The picture in RGBA, rotated by its EXIF orientation as a viewer would."""
    from PIL import ImageMode, ImageOps

    # A phone's JPEG may carry a preview or a depth map as further frames, which no viewer shows.
    require(getattr(image, "n_frames", 1) == 1 or image.format == "MPO", "it holds several frames")
    require(
        np.dtype(ImageMode.getmode(image.mode).typestr).itemsize == 1,
        "it has more than 8 bits a channel; save its values as .npy",
    )
    return ImageOps.exif_transpose(image).convert("RGBA")
