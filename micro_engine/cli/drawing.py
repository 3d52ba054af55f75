"""`--draw`: the boxes that a model found, on the picture that it was given."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from micro_engine.cli.answers import Box, Outputs, find_answers
from micro_engine.cli.data import Samples, refuse_overwriting
from micro_engine.cli.image_files import require_pillow
from micro_engine.errors import require
from micro_engine.graph import Array, Graph
from micro_engine.ops.pixels import decode
from micro_engine.pipeline.picture import picture_of
from micro_engine.writing import write_file

_LEAST_SIDE = 480  # a smaller picture is enlarged by a whole factor, so that the labels fit
_COLOURS = ("#00e676", "#ffea00", "#40c4ff", "#ff80ab", "#ffab40", "#b388ff")


def drawing_paths(path: Path, graph: Graph, samples: Samples) -> list[Path]:
    """A file for each sample. It refuses now what `draw` could not do after the runs."""
    require(find_answers(graph, "boxes"), "--draw needs a --pipeline with a boxes step")
    require(path.suffix.lower() == ".png", f"--draw {path} must end in .png")
    require_pillow()
    count = len(samples.inputs)
    paths = [path.with_stem(f"{path.stem}_{n}") for n in range(count)] if count > 1 else [path]
    for each in paths:
        refuse_overwriting("--draw", each, *samples.files)
    return paths


def draw(path: Path, graph: Graph, inputs: Sequence[Array], outputs: Outputs) -> None:
    boxes = [box for found in find_answers(graph, "boxes") for box in found.boxes(outputs)]
    write_file(path, _png(_colours(graph, inputs), boxes))


def _colours(graph: Graph, inputs: Sequence[Array]) -> Array:
    """The frame; or else the first input, spread from black to white."""
    values = dict(zip((port.name for port in graph.inputs), inputs, strict=True))
    for sensor in graph.sensors:
        if sensor.kind == "frame":
            return decode(values[sensor.port][0], sensor.format, sensor.yuv_range)
    height, width, channels, is_planar = picture_of(inputs[0])
    pixels = np.nan_to_num(inputs[0].astype(np.float64), posinf=0, neginf=0)
    pixels = np.moveaxis(pixels.reshape(channels, height, width), 0, 2) if is_planar else pixels
    pixels = np.broadcast_to(pixels.reshape(height, width, channels)[..., :3], (height, width, 3))
    return np.asarray((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1))


def _png(colours: Array, boxes: Sequence[Box]) -> bytes:
    from PIL import Image, ImageDraw

    zoom = -(-_LEAST_SIDE // max(colours.shape))
    image = Image.fromarray(colours.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))
    pen = ImageDraw.Draw(image)
    for corners, score, class_, label in reversed(boxes):  # the best ends on top
        x0, y0, x1, y1 = np.clip(np.nan_to_num(corners) * zoom, 0, np.tile(image.size, 2) - 1)
        colour, text = _COLOURS[class_ % len(_COLOURS)], f"{label} {score:.2f}"
        pen.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=2)
        corner = x0 + 2, y0 + 2
        pen.rectangle(pen.textbbox(corner, text), fill=colour)
        pen.text(corner, text, fill="black")
    image.save(data := io.BytesIO(), "PNG")
    return data.getvalue()
