"""Reads pictures as samples. It refuses one that would need resizing or lose colour or alpha."""

import warnings
from pathlib import Path

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Array, Shape

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_CHANNELS = (1, 3, 4)


def read_image(path: Path, shape: Shape) -> Array:
    """Pixels from 0 to 255, as one sample along a first axis."""
    sizes = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    sizes = (*sizes, 1) if len(sizes) == 2 else sizes
    require(
        len(sizes) == 3 and (sizes[0] in _CHANNELS or sizes[2] in _CHANNELS),
        f"it is an image, and the input's shape {list(shape)} is not that of one",
    )
    is_planar = sizes[2] not in _CHANNELS
    height, width, channels = (*sizes[1:], sizes[0]) if is_planar else sizes
    pixels = _decode(path, width, height)
    require(
        channels == 4 or (pixels[..., 3] == 255).all(),
        "it has transparent pixels; flatten it on to a background",
    )
    require(
        channels > 1 or (pixels[..., :3] == pixels[..., :1]).all(),
        "it is in colour, and the input has one channel; make it grey as in training",
    )
    pixels = pixels[..., :channels]
    return (np.moveaxis(pixels, 2, 0) if is_planar else pixels).reshape(1, *shape)


def _decode(path: Path, width: int, height: int) -> Array:
    """The picture's RGBA pixels, rotated by its EXIF orientation as a viewer would."""
    try:
        from PIL import Image, ImageMode, ImageOps
    except ImportError as error:
        raise Error("images need an extra: pip install 'micro-engine[images]'") from error

    def expect(fits: bool, size: tuple[int, int]) -> None:
        require(
            fits,
            f"it is {size[0]} wide and {size[1]} high, and the input is {width} wide and "
            f"{height} high; resize it as in training",
        )

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            expect(sorted(image.size) == sorted((width, height)), image.size)
            require(getattr(image, "n_frames", 1) == 1, "it holds several frames")
            require(
                np.dtype(ImageMode.getmode(image.mode).typestr).itemsize == 1,
                "it has more than 8 bits a channel; save its values as .npy",
            )
            upright = ImageOps.exif_transpose(image)
            expect(upright.size == (width, height), upright.size)
            return np.asarray(upright.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"it is not a readable image: {error}") from error
