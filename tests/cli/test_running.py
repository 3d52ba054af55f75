import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from tests.support import oracles
from tests.support.graphs import random_values
from tests.support.samples import accumulator, classifier
from tests.support.tflite_files import TfliteFile

A, B = np.float32([[1, 2]]), np.float32([[30, 40]])


def write_pair(first, second):
    """A model that gives its two inputs back, in order."""
    builder = me.GraphBuilder("pair", (1, 2)).set_output(["Input_0", "Input_1"])
    me.dump(builder.build(), "pair.json")
    text = Path("pair.json").read_text()
    Path("pair.json").write_text(text.replace("Input_0", first).replace("Input_1", second))


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_run_gives_tflite_micros_bits(command, target):
    file, x = classifier(), random_values(np.random.default_rng(0), "int8", (3, 1, 6, 6, 4))
    file.save(Path("net.tflite"))
    np.savez("in.npz", image=x)
    command(f"run net.tflite --input in.npz --output out.npz --target {target}")
    right = [outputs[0] for outputs in oracles.tflite_micro(file.bytes(), x[:, None])]
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], right, strict=True)


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ([[1, 2]], [[11, 22]]),
        ([[[1, 2]]], [[[11, 22]]]),
        ([[[1, 2]], [[3, 4]]], [[[11, 22]], [[14, 26]]]),
        ([[1, 2], [3, 4]], [[11, 22], [14, 26]]),
    ],
)
def test_samples_run_in_order_and_come_back_in_their_form(command, given, right):
    me.dump(accumulator(), "sum.json")
    np.save("in.npy", given)
    command("run sum.json -i in.npy -o out.npz")
    assert np.load("out.npz")["output_0"].tolist() == right
    assert "sample 0, output 0: [11. 22.], greatest at 1" in command("run sum.json -i in.npy")


@pytest.mark.parametrize(
    ("names", "arrays"),
    [
        (("a", "b"), {"b": B, "a": A}),
        (("a", "b"), {"input_1": B, "input_0": A, "labels": np.ones(7)}),
        (("a", "b"), {"input_1": B, "a": A}),
        (("input_1", "input_0"), {"input_1": B, "input_0": A}),
    ],
)
def test_arrays_go_by_position_or_by_name(command, names, arrays):
    write_pair(*names)
    np.savez("in.npz", **arrays)
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr(".DS_Store", "not an array")
    command("run pair.json -i in.npz -o out.npz")
    results = {name: value.tolist() for name, value in np.load("out.npz").items()}
    assert results == {"output_0": A.tolist(), "output_1": B.tolist()}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"input_0": A}, "no array 'input_1' or 'b', only ['input_0']"),
        ({"input_1": A, "b": B}, "no array 'input_0', only"),
        (
            {"input_0": A, "b": np.ones(3)},
            "input 1 'b': its shape is [1, 2], and the data's is [3]",
        ),
        ({"input_0": A, "b": np.ones((3, 2))}, "different numbers of samples: [1, 3]"),
        ({"input_0": A, "b": np.ones((0, 2))}, "there are no samples"),
        ({"input_0": A, "b": [["x", "y"]]}, "its type is float32"),
        ({"input_0": A, "b": [[1e300, 0]]}, "outside the range of float32"),
        ({"input_0": A, "b": [[None, None]]}, "plain numbers"),
    ],
)
def test_bad_inputs_are_refused_and_the_old_output_stays(command, arrays, message):
    write_pair("input_1", "b")
    np.savez("in.npz", **arrays)
    Path("out.npz").write_text("old")
    assert message in command("run pair.json -i in.npz -o out.npz", 2)
    assert Path("out.npz").read_text() == "old"


def test_bad_files_are_refused(command):
    me.dump(accumulator(), "sum.json")
    np.savez("in.npz", A)
    Path("short.npz").write_bytes(Path("in.npz").read_bytes()[:100])
    assert "short.npz: it is not a whole" in command("run sum.json -i short.npz", 2)
    assert "absent.npz: cannot read it" in command("run sum.json -i absent.npz", 2)
    assert f"cannot write no{os.sep}out.npz" in command("run sum.json -i in.npz -o no/out.npz", 2)
    assert "would write over in.npz" in command("run sum.json -i in.npz -o ./in.npz", 2)
    assert "absent.npz: cannot read it" in command(
        "profile sum.json -i absent.npz --html in.npz", 2
    )
    assert "absent: cannot read it" in command(
        "quantize absent --calibration in.npz -o sum.json", 2
    )


def test_real_values_go_in_and_come_out(command):
    file = TfliteFile()
    file.operator("RELU", [file.input((1, 3), scale=0.5)], [file.output((1, 3), scale=0.25)])
    file.save(Path("net.tflite"))
    Path("in.csv").write_text("x,y,z\n1.6,-2,3\n0,1,99\n")
    command("run net.tflite -i in.csv -o out.npz --dequantize")
    right = np.float32([[1.5, 0, 3], [0, 1, 31.75]])
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], right, strict=True)
    assert "two different numbers" in command("run net.tflite -i in.csv --pixel-range 1", 2)
    assert "for images alone" in command("run net.tflite -i in.csv --pixel-range 0,1", 2)
