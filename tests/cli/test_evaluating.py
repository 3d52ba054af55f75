import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import micro_engine as me
from micro_engine import ops
from tests.cli.test_sensor_data import WINDOW, summing  # noqa: F401 (a fixture)
from tests.support.commands import ROOT
from tests.support.graphs import Sketch, variable

BOTH = "evaluate digits_float32.tflite digits.tflite"


@pytest.fixture
def digits(command):
    shutil.copytree(ROOT / "examples/digits", ".", dirs_exist_ok=True)
    data = np.load("samples.npz")
    return data["image"], data["labels"]


def scores(command, line, member="accuracy"):
    return [model[member] for model in json.loads(command(f"{line} --json"))["models"]]


def test_the_command_gives_what_the_function_returns(command, digits):
    result = me.evaluate(BOTH.split()[1:], *digits)
    assert command(f"{BOTH} -i samples.npz --html page.html") == f"{result}\n"
    assert Path("page.html").read_text("utf-8") == result.page()
    assert command(f"{BOTH} -i samples.npz --json") == json.dumps(asdict(result), indent=2) + "\n"
    assert "write over" in command(f"{BOTH} -i samples.npz --html digits.tflite", status=2)
    assert "seven.npy: it has no labels" in command(f"{BOTH} -i seven.npy", status=2)


def test_float_and_int8_models_see_the_same_pictures(command, digits):
    for image, label in zip(*digits, strict=True):
        Path(f"tree/{label}").mkdir(parents=True)
        Image.fromarray(image[..., 0].view(np.uint8) ^ 128).save(f"tree/{label}/a.png")
    Path("tree/3/a.png").rename("tree/4/b.png")
    assert "--pixel-range" in command(f"{BOTH} -i tree", status=2)
    assert scores(command, f"{BOTH} -i tree --pixel-range 0,1") == [0.9, 0.9]
    assert "write over" in command(f"{BOTH} -i tree --html tree/4/b.png", status=2)


def test_unscaled_pixels_for_a_float_model_get_a_note(digits):
    pixels = digits[0].view(np.uint8) ^ 128
    result = me.evaluate("digits_float32.tflite", pixels, digits[1])
    assert "the uint8 data is taken as real values" in str(result)


def test_pixels_that_are_spread_over_int8_are_not_taken_for_stored_int16(command):
    for dtype, scale in {"int8": 1, "int16": 0.01}.items():
        sketch = Sketch()
        sketch.add(ops.Dequantize(), variable((1, 1, 2, 1), dtype, scale))
        me.dump(sketch.graph(), f"{dtype}.json")
    for label in "ab":
        Path("tree", label).mkdir(parents=True)
        Image.new("L", (2, 1)).save(f"tree/{label}/a.png")
    assert "--pixel-range" in command("evaluate int8.json int16.json -i tree", status=2)


def test_a_pipeline_names_the_classes(command, digits):
    names = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    Path("p.toml").write_text(f"[[after]]\nstep = 'top_k'\nk = 3\nkeep = false\nlabels = {names}")
    rows = [f"{','.join(map(str, x.flat))},{names[y]}" for x, y in zip(*digits, strict=True)]
    Path("a.csv").write_text("\n".join(rows[2:]))
    line = "evaluate digits.tflite --pipeline p.toml -i a.csv --label-column -1"
    assert scores(command, line, "recall") == [[None, None] + [1] * 8]


@pytest.mark.usefixtures("summing")
def test_a_recording_starts_afresh_and_gives_one_answer(command):
    """The sums of a.csv are 0, 3, 6, 9 and 10, and those of b.csv 4 and 4."""
    Path("p.toml").write_text(WINDOW)
    Path("y.csv").write_text("b.csv,4\na.csv,10\n")
    line = "evaluate model.json --pipeline p.toml -i logs --labels y.csv --task regression"
    for pool, error in {"mean": 4.4 / 2, "max": 0, "last": 0, "none": 22 / 7}.items():
        assert scores(command, f"{line} --pool {pool}", "mae") == [[pytest.approx(error)]]

    trigger = '[[after]]\nstep = "trigger"\ncutoff = 5\nrest_ms = 500\nlabel = "hard shake"'
    Path("p.toml").write_text(WINDOW + trigger)
    Path("y.csv").write_text("b.csv,idle\na.csv,hard_shake\n")
    line = line.removesuffix(" --task regression")
    assert scores(command, line, "confusion") == [[[1, 0], [0, 1]]]
    Path("y.csv").write_text("b.csv,idle\na.csv,knock\n")
    assert "none of the labels (idle, knock)" in command(line, status=2)
