"""Reads the shape of a model's input as that of a picture."""

from typing import NamedTuple, Protocol

from micro_engine.errors import require
from micro_engine.graph import Shape

_CHANNELS = (1, 3, 4)


class Picture(NamedTuple):
    height: int
    width: int
    channels: int
    is_planar: bool  # the channels come first


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...


def picture_of(input_: Shaped) -> Picture:
    """[H, W], [H, W, C] or [C, H, W], after any batch of 1. Channels are last if that fits."""
    shape = input_.shape
    sizes = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    sizes = (*sizes, 1) if len(sizes) == 2 else sizes
    require(
        len(sizes) == 3 and (sizes[0] in _CHANNELS or sizes[2] in _CHANNELS),
        f"the input's shape {list(shape)} is not that of an image",
    )
    if sizes[2] in _CHANNELS:
        return Picture(sizes[0], sizes[1], sizes[2], is_planar=False)
    return Picture(sizes[1], sizes[2], sizes[0], is_planar=True)
