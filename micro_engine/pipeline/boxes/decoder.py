"""What all decoders share: their common keys, and the way from their boxes to the answer."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from micro_engine import ops
from micro_engine.errors import require
from micro_engine.graph import Sensor, Tensor
from micro_engine.ops.composite import expand
from micro_engine.ops.detection import binary, count_used, masked, real
from micro_engine.pipeline.labels import Labels, read_labels
from micro_engine.pipeline.picture import Picture, picture_of
from micro_engine.pipeline.splicing import Outlet
from micro_engine.pipeline.step import After

MAX_BOXES = 1000


class Boxes(NamedTuple):
    corners: Tensor  # float32 [n, 4]: x0, y0, x1, y1
    scores: Tensor  # float32 [n]
    classes: Tensor  # int32 [n]


class Detections(NamedTuple):
    boxes: Boxes  # `max` of them, best first
    used: Tensor  # bool [max]
    extent: tuple[float, float]  # the width and the height of the picture, in the corners' units


@dataclass(frozen=True, kw_only=True)
class Decoder(After):
    score: float = 0.5
    max: int = 10
    labels: Labels = None

    def __post_init__(self) -> None:
        require(0 <= self.score <= 1, f"score is {self.score}, and must be 0 to 1")
        require(0 < self.max <= MAX_BOXES, f"max is {self.max}, and must be 1 to {MAX_BOXES:,}")

    def detect(self, outlet: Outlet, picture: Picture, labels: tuple[str, ...]) -> Detections:
        raise NotImplementedError

    def attach(self, outlet: Outlet) -> None:
        emit, labels = outlet.emit, read_labels(self.labels, outlet.folder)
        frames = [sensor for sensor in outlet.graph.sensors if sensor.kind == "frame"]
        require(
            len(frames) <= 1, "the model takes several frames, and its boxes can be in only one"
        )
        frame = frames[0] if frames else None
        picture = _picture(outlet, frame)
        boxes, used, extent = self.detect(outlet, picture, labels)
        size: tuple[int, ...] = picture.width, picture.height
        view: tuple[float, ...] = 0, 0, *size
        if frame:
            view, size = frame.view, dict(outlet.graph.inputs)[frame.port].shape[2:0:-1]
        parts = (
            _in_frame(outlet, boxes.corners, extent, view, size),
            expand(emit, boxes.scores, 1),
            expand(emit, real(emit, boxes.classes), 1),
        )
        rows = masked(emit, emit(ops.Concatenate(), *parts), used)
        outlet.add(expand(emit, rows, 0), "boxes", labels=labels)
        outlet.add(count_used(emit, used), "count")


def _picture(outlet: Outlet, frame: Sensor | None) -> Picture:
    """That of the model's input which the frame feeds, or else of its first input."""
    inputs = outlet.model.inputs
    require(inputs, "the model has no input")
    return picture_of((dict(inputs)[frame.port] if frame else inputs[0].tensor).type)


def _in_frame(
    outlet: Outlet,
    corners: Tensor,
    extent: tuple[float, float],
    view: tuple[float, ...],
    size: tuple[int, ...],
) -> Tensor:
    """The corners in the pixels of a frame of that size, clipped to the part that is in view."""
    origin, covered = np.array(view[:2]), np.array(view[2:])
    for function, pair in (
        ("mul", covered / extent),
        ("add", origin),
        ("maximum", np.maximum(origin, 0)),
        ("minimum", np.minimum(origin + covered, size)),
    ):
        corners = binary(outlet.emit, function, corners, np.tile(pair, 2))
    return corners


def has_grid(picture: Picture, height: int, width: int) -> bool:
    """Whether one stride gives a grid of that size, with or without the cells that overhang."""
    return any(
        (whole(picture.height / stride), whole(picture.width / stride)) == (height, width)
        for stride in range(1, max(picture.height, picture.width) + 1)
        for whole in (math.floor, math.ceil)
    )
