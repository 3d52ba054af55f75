import re
import sys

import numpy as np
import pytest
from PIL import Image

import micro_engine as me
from examples.digits import train
from micro_engine.cli import drawing
from tests.cli.conftest import command
from tests.support import oracles
from tests.support.commands import run

__all__ = ["command"]

DIGITS = train.HERE


def outputs_of(path, images, **options):
    with me.Engine(me.compile(path, **options)) as engine:
        return np.concatenate([engine(image[None]) for image in images])


@pytest.mark.parametrize("file", ["digits.tflite", "digits_float32.tflite"])
def test_the_readme_gives_the_accuracy_on_held_out_images(file):
    _, (images, labels) = train.load_data()
    images = images if "float32" in file else train.quantize_images(images)
    right = np.sum(outputs_of(DIGITS / file, images).argmax(axis=1) == labels)
    (row,) = [line for line in (DIGITS / "README.md").open() if line.startswith(f"| `{file}`")]
    assert f"{right} of {len(labels)}" in row
    assert right >= 0.97 * len(labels)


def test_the_samples_give_their_labels_and_tflite_micros_bits_on_a_core():
    samples = np.load(DIGITS / "samples.npz")
    given = outputs_of(DIGITS / "digits.tflite", samples["image"], target="cortex-m4")
    np.testing.assert_array_equal(given.argmax(axis=1), samples["labels"])
    model = (DIGITS / "digits.tflite").read_bytes()
    right = oracles.tflite_micro(model, [[image[None]] for image in samples["image"]])
    np.testing.assert_array_equal(given, np.reshape(right, given.shape))


def test_the_command_line_recognises_the_seven(tmp_path):
    line = "run", "digits.tflite", "--input", "seven.npy", "--output", tmp_path / "out.npz"
    run(sys.executable, "-m", "micro_engine", *line, cwd=DIGITS)
    assert np.load(tmp_path / "out.npz")["output_0"].argmax() == 7


def test_the_script_trains_and_writes_a_model_that_classifies(tmp_path):
    training, (images, labels) = train.load_data()
    path = tmp_path / "digits.tflite"
    path.write_bytes(train.to_tflite(train.train(training, epochs=4), training.images))
    assert np.mean(outputs_of(path, train.quantize_images(images)).argmax(axis=1) == labels) > 0.85


def run_example(command, name, *flags):
    """`run` as the example's README has it, and that README."""
    folder = DIGITS.with_name(name)
    files = f"{folder}/{name}.tflite --pipeline {folder}/{name}.toml"
    return command(f"run {files} {' '.join(flags)}"), (folder / "README.md").read_text()


def test_the_keyword_is_heard_once_with_the_same_scores_when_streaming(command):
    speech = f"--input {DIGITS.with_name('keyword')}/speech.wav"
    printed, readme = run_example(command, "keyword", speech, "-o whole.npz")
    (detection,) = printed.splitlines()[:-1]
    assert f"`{detection}`" in readme
    run_example(command, "keyword", speech, "--streaming -o streamed.npz")
    whole, streamed = (np.load(f"{name}.npz")["output_0"] for name in ("whole", "streamed"))
    assert len(np.unique(whole)) > 2 and (whole == streamed).all()


def test_the_shapes_are_found_where_they_were_drawn(command):
    scene = f"--input {DIGITS.with_name('shapes')}/scene.png"
    printed, readme = run_example(command, "shapes", scene, "--draw boxes.png")
    assert f"```\n{printed}```" in readme
    drawn = {
        "triangle": (127, 29, 156, 58),
        "square": (81, 41, 114, 74),
        "circle": (25, 70, 43, 88),
    }
    picture = np.asarray(Image.open("boxes.png"), int)
    for line in printed.splitlines()[1:-1]:
        x0, y0, x1, y1 = map(int, re.findall(r"\d+", line)[2:])
        np.testing.assert_allclose((x0, y0, x1, y1), drawn[line.split()[0]], atol=3)
        across = picture[3 * (y0 + y1) // 2 + 8, 3 * x0 - 2 : 3 * x0 + 3]  # it is enlarged 3 times
        assert {"#{:02x}{:02x}{:02x}".format(*pixel) for pixel in across} & set(drawing._COLOURS)
