"""Trains the shape detector on drawn scenes, and writes its files beside this script.

It needs TensorFlow and Pillow: python examples/shapes/train.py
"""

from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFilter

import micro_engine as me

Array = npt.NDArray[Any]

HERE = Path(__file__).parent
WIDTH, HEIGHT = 160, 120  # of the camera's frame
SIDE, GRID = 96, 12  # of the model's picture, and of its grid of anchors
BORDER = (WIDTH - HEIGHT) // 2  # of the letterbox, in the frame's pixels
CLASSES = ("circle", "square", "triangle")
CELLS = np.indices((GRID, GRID))[::-1].reshape(2, -1).T  # each anchor's column and line


class Scene(NamedTuple):
    image: Image.Image
    boxes: list[tuple[int, int, int, int, int]]  # x0, y0, x1, y1 and class


def draw_scene(rng: np.random.Generator) -> Scene:
    """Up to four shapes that do not overlap, on blurred colours with some lines."""
    tint = rng.integers(40, 216, 3)
    patches = np.clip(tint + rng.normal(0, 18, (3, 4, 3)), 0, 255).astype(np.uint8)
    image = Image.fromarray(patches).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    pen, boxes = ImageDraw.Draw(image), list[tuple[int, int, int, int, int]]()
    for _ in range(rng.integers(4)):
        pen.line(rng.integers(0, WIDTH, 4).tolist(), tuple(rng.integers(0, 256, 3).tolist()))
    for _ in range(rng.integers(7)):
        size, kind = int(rng.integers(18, 56)), int(rng.integers(len(CLASSES)))
        x, y = int(rng.integers(WIDTH - size)), int(rng.integers(HEIGHT - size))
        box, colour = (x, y, x + size, y + size), rng.integers(0, 256, 3)
        if len(boxes) == 4 or abs(colour - tint).max() < 80 or any(overlap(box, b) for b in boxes):
            continue
        fill, corners = tuple(colour.tolist()), [(x, y + size), box[2:], (x + size / 2, y)]
        if CLASSES[kind] == "triangle":
            pen.polygon(corners, fill)
        else:
            (pen.ellipse if CLASSES[kind] == "circle" else pen.rectangle)(box, fill)
        boxes.append((*box, kind))
    return Scene(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))), boxes)


def overlap(a: Any, b: Any) -> float:
    """The intersection of two boxes over their union."""
    shared = np.prod(np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0))
    return float(shared / (sum((e[2] - e[0]) * (e[3] - e[1]) for e in (a, b)) - shared))


def as_rgb565(image: Image.Image) -> Array:
    red, green, blue = np.moveaxis(np.asarray(image, np.uint16), 2, 0)
    words = (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).astype("<u2")
    return words.view(np.uint8).reshape(1, HEIGHT, WIDTH, 2)


def example(scene: Scene) -> tuple[Array, Array]:
    """The letterboxed picture, and for each anchor its box and classes.

    The four anchors nearest to a shape's centre answer for it.
    """
    square = scene.image.crop((0, -BORDER, WIDTH, HEIGHT + BORDER))
    picture = np.asarray(square.resize((SIDE, SIDE), Image.Resampling.NEAREST))
    target = np.zeros((GRID * GRID, 4 + len(CLASSES)), np.float32)
    for x0, y0, x1, y1, kind in scene.boxes:
        box = np.array([(x0 + x1) / 2, (y0 + y1) / 2 + BORDER, x1 - x0, y1 - y0]) / WIDTH
        target[(abs(CELLS + 0.5 - box[:2] * GRID) < 1).all(1)] = *box, *np.eye(len(CLASSES))[kind]
    return picture, target


def network() -> keras.Model:
    """Its output is laid out as YOLOv8's: a box's centre and size from 0 to 1, and the classes."""
    x = picture = keras.Input((SIDE, SIDE, 3), name="picture")
    for filters, stride in ((8, 2), (16, 2), (24, 2), (24, 1), (24, 1)):
        x = keras.layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization()(x))
    x = keras.layers.Conv2D(4 + len(CLASSES), 1, activation="sigmoid")(x)
    x = keras.layers.Reshape((GRID * GRID, -1))(x)
    # A centre lies within a cell of its anchor's, and a side is at most half of the picture's.
    spans = np.array([2 / GRID, 2 / GRID, 0.5, 0.5, 1, 1, 1], np.float32)
    starts = np.pad((CELLS - 0.5) / GRID, ((0, 0), (0, 5))).astype(np.float32)
    return keras.Model(picture, x * spans + starts[None])


def loss(target: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    answers = tf.reduce_max(target[..., 4:], -1)
    misplacement = tf.reduce_sum(abs(target[..., :4] - output[..., :4]), -1) * answers
    return keras.losses.binary_crossentropy(target[..., 4:], output[..., 4:]) + 4 * misplacement


def train(pictures: Array, targets: Array) -> keras.Model:
    keras.utils.set_random_seed(0)
    model, epochs, batch = network(), 12, 32
    rate = keras.optimizers.schedules.CosineDecay(1e-2, epochs * len(pictures) // batch)
    model.compile(keras.optimizers.Adam(rate), loss)
    model.fit(pictures, targets, batch, epochs, verbose=2)
    return model


def to_tflite(model: keras.Model, calibration: Array) -> bytes:
    """With floats at its edges, as the converter leaves them by default."""
    picture = keras.Input(model.input_shape[1:], batch_size=1, name="picture")
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(picture, model(picture)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([each[None]] for each in calibration)
    return bytes(converter.convert())


def report(scenes: list[Scene]) -> None:
    """A box counts if it has the shape's class, and half of their union is shared."""
    found = given = 0
    with me.Engine(me.compile(HERE / "shapes.tflite", pipeline=HERE / "shapes.toml")) as engine:
        for image, shapes in scenes:
            boxes, count = engine(as_rgb565(image))
            boxes, given = boxes[0, : count.item()], given + count.item()
            found += sum(any(b[5] == s[4] and overlap(b, s) > 0.5 for b in boxes) for s in shapes)
    total = sum(len(each.boxes) for each in scenes)
    print(f"found {found} of {total} shapes, with {given - found} other boxes")


def main() -> None:
    rng = np.random.default_rng(0)
    pictures, targets = zip(*(example(draw_scene(rng)) for _ in range(6000)), strict=True)
    inputs = np.stack(pictures) / np.float32(255)
    model = train(inputs, np.stack(targets))
    (HERE / "shapes.tflite").write_bytes(to_tflite(model, inputs[:200]))
    held_out = [draw_scene(rng) for _ in range(500)]
    report(held_out)
    # The first held-out scene with one shape of each kind, whether or not the model gets it right.
    scene = next(each for each in held_out if sorted(box[4] for box in each.boxes) == [0, 1, 2])
    scene.image.save(HERE / "scene.png")
    print(f"scene.png holds {scene.boxes}")


if __name__ == "__main__":
    main()
