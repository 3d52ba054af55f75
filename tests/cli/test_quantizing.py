import re
import shutil
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import micro_engine as me
from examples.digits import train
from micro_engine.graph import Evaluator

QUANTIZE = "quantize model.tflite --calibration x.npy -o q.json"


@pytest.fixture
def digits(command):
    """Images and their labels, also as files beside the float model."""
    given = np.load(train.HERE / "samples.npz")
    images, labels = (given["image"] + np.float32(128)) / 255, given["labels"]
    shutil.copy(train.HERE / "digits_float32.tflite", "model.tflite")
    np.save("x.npy", images)
    np.save("y.npy", labels)
    return images, labels


def test_the_report_gives_the_noise_of_the_c_that_runs(command, digits):
    printed = command(QUANTIZE)
    command("run q.json -i x.npy -o given.npz")
    model = Evaluator(me.load("model.tflite"))
    right = np.concatenate([model(image[None])[0] for image in digits[0]])
    error = np.load("given.npz")["output_0"] - right
    decibels = 10 * np.log10(np.square(right).sum() / np.square(error).sum())
    assert re.search(rf"output 0 .*float32\[1, 10\], SNR {decibels:.1f} dB", printed)
    layers = re.findall(r"^ *\d+ +(\w+) +int8\[.*\] +([\d.]+) ", printed, re.MULTILINE)
    assert [kind for kind, _ in layers[:2]] == ["Conv2D", "MaxPool2D"]
    assert all(30 < float(ratio) < 60 for _, ratio in layers[:-1])
    # 1,864 weights and 34 filters, each with a bias and then also a scale.
    assert f"constants: {4 * (1864 + 34):,} -> {1864 + 8 * 34:,} bytes" in printed
    assert "Conv2D" in command("inspect q.json")


@pytest.mark.parametrize(("name", "dtype"), [("float16", "float16"), ("double", "float64")])
def test_a_raw_file_holds_the_type_of_the_models_own_input(command, name, dtype):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    net ({name}[1, 4] x) => ({name}[1, 4] y) {{ y = Tanh(x) }}"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    samples = np.random.default_rng(0).normal(size=(12, 1, 4)).astype(dtype)
    samples.tofile("x.bin")
    command("quantize net.onnx --calibration x.bin -o q.json")
    assert me.compare(me.load("q.json"), me.quantize("net.onnx", samples)) == []


def test_labels_give_both_accuracies_from_their_own_file_or_that_of_the_samples(command, digits):
    images, labels = digits
    assert "100.00% in float -> 100.00% in int8" in command(f"{QUANTIZE} --labels y.npy")
    np.savetxt("y.csv", labels, "%d", header="label", comments="")
    assert "100.00% in float" in command(f"{QUANTIZE} --labels y.csv")
    np.savez("both.npz", input_0=images, labels=[5, *labels[1:]])
    flags = "--calibration both.npz --labels both.npz --mode int16x8 --io int16"
    printed = command(f"quantize model.tflite -o q.json {flags}")
    assert "90.00% in float -> 90.00% in int16x8" in printed
    assert me.compile("q.json").inputs[0].dtype == "int16"


def test_calibration_data_brings_its_own_labels(command, digits):
    quantize, names = "quantize model.tflite -o q.json --calibration", list("jihgfedcba")
    for image, label in zip(*digits, strict=True):
        Path("tree", names[label]).mkdir(parents=True)
        np.save(f"tree/{names[label]}/0.npy", image)
    assert "accuracy: 0.00% in float" in command(f"{quantize} tree")
    Path("p.toml").write_text(f"[[after]]\nstep = 'top_k'\nlabels = {names}")
    assert "100.00% in float" in command(f"{quantize} tree --pipeline p.toml")
    np.savez("both.npz", x=digits[0], y=digits[1] + 1)
    assert "accuracy" not in command(f"{quantize} both.npz")
    assert "100.00% in float" in command(f"{quantize} both.npz --classes 1..10")
    assert "x.npy: it has no labels" in command(f"{quantize} x.npy --labels x.npy", status=2)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("x.npy", lambda x: x[:0], "no samples"),
        ("x.npy", lambda x: x[:, :7], "the data's is [10, 7, 8, 1]"),
        ("x.npy", lambda x: np.insert(x, 3, np.inf, axis=0)[:10], "sample 3, input 0"),
        ("y.npy", lambda y: y[:9], "y.npy: it has 9 labels for 10 samples"),
        ("y.npy", lambda y: y + 1, "sample 9 has the label 10, and the classes are 0 to 9"),
    ],
)
def test_bad_data_is_refused_and_nothing_is_written(command, digits, file, change, message):
    np.save(file, change(np.load(file)))
    assert message in command(f"{QUANTIZE} --labels y.npy", status=2)
    assert not Path("q.json").exists()


def test_a_noisy_output_and_a_float_operator_get_notes(command):
    builder = me.GraphBuilder("wave", (1, 64))
    builder.add_op("sine", "Unary", function="sin").set_inputs(["Input"])
    builder.add_op("power", "Binary", function="pow").set_inputs(["sine", np.float32(3)])
    me.dump(builder.set_output("power").build(), "wave.json")
    np.save("x.npy", np.linspace(0, 1000, 64)[None])
    printed = command("quantize wave.json --calibration x.npy -o q.json")
    assert "'power' (Binary) stays float" in printed
    assert "below 20 dB; try --mode int16x8" in printed
    np.save("x.npy", np.linspace(0, 3, 64)[None])
    assert "below" not in command("quantize wave.json --calibration x.npy -o q.json")


def test_the_output_is_json_and_never_the_model(command, digits):
    assert "must end in .json" in command(QUANTIZE.replace("q.json", "q.tflite"), status=2)
    me.dump(me.load("model.tflite"), "q.json")
    assert "write over" in command(QUANTIZE.replace("model.tflite", "q.json"), status=2)


@pytest.mark.parametrize(("storage", "saved"), [("bfloat16", 2), ("float16", 2), ("int8", 2.8)])
def test_small_weights_shrink_the_image_and_keep_the_answers(command, digits, storage, saved):
    command(f"run model.tflite --weights {storage} -i x.npy -o y.npz")
    np.testing.assert_array_equal(np.load("y.npz")["output_0"].argmax(axis=1), digits[1])
    whole, small = (me.compile("model.tflite", weights=each).image for each in (None, storage))
    assert len(whole) - len(small) >= saved * 1864


def test_an_unknown_type_of_weights_is_refused(digits):
    with pytest.raises(me.Error, match="weights is 'int4', and must be bfloat16 or"):
        me.compile("model.tflite", weights="int4")


def test_flags_set_the_mix_and_the_report_shows_it(command, digits):
    np.save("x.npy", train.load_data()[0].images[:64])
    printed = command(f"{QUANTIZE} --keep 0=int16 --weight-bits 4 --min-snr 5 --hold-out 50")
    assert "Calibrated on 32 samples, and measured on 32 held out" in printed
    layers = re.findall(r"^ *\d+ +\w+ +(\w+)\[.*\] +(int[48]) ", printed, re.MULTILINE)
    assert layers == [("int16", "int8"), ("int8", "int4"), ("int8", "int4")]
    assert "must look like LAYER=int16" in command(f"{QUANTIZE} --keep int16", status=2)
    assert "two types" in command(f"{QUANTIZE} --keep 0=int16 --keep 0=float", status=2)
