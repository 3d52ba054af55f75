import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.analysis.verification import differences, oracles
from micro_engine.cli import main
from micro_engine.importers.tflite import converter
from tests.support.commands import ROOT
from tests.support.pipelines import passing
from tests.support.samples import accumulator, classifier
from tests.support.tflite_files import TfliteFile

needs_tflite_micro = pytest.mark.skipif(
    not oracles.ORACLES[0].is_installed, reason="tflite-micro is built for Linux on x86-64 alone"
)

PLUGIN = """
import micro_engine as me

class Halve(me.CustomOperator):
    source = "for (int i = 0; i < 8; i++) output0[i] = (int8_t)(input0[i] / 2); FAULT;"

    def output_types(self, inputs, quantization):
        return [inputs[0]]

    def compute(self, values, inputs, outputs):
        return [(values[0] / 2).astype("int8")]
"""


@pytest.fixture
def verify(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(["verify", *line.split()])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed
        return printed.out + printed.err

    return run


def chain(*kinds, scales=None):
    file, scales = TfliteFile(), scales or [0.1] * len(kinds)
    source = file.input((1, 8), scale=0.1)
    for number, (kind, scale) in enumerate(zip(kinds, scales, strict=True)):
        result = file.tensor((1, 8), scale=scale, name=f"{kind.lower()}{number}")
        custom = None if kind.isupper() else kind
        file.operator("CUSTOM" if custom else kind, [source], [result], custom=custom)
        source = result
    file.subgraph.outputs.append(source)
    file.save(Path("net.tflite"))


@needs_tflite_micro
def test_a_right_build_matches_tflite_micro(verify):
    classifier().save(Path("net.tflite"))
    assert "for cortex-m4 matches TFLite Micro on 8" in verify("net.tflite --target cortex-m4")


@pytest.mark.parametrize("flags", ["", "--target cortex-m0plus --external-inputs"])
def test_a_wrong_plugin_kernel_is_named(verify, flags):
    chain("ABS", "Halve", "RELU", "Halve")
    Path("in.csv").write_text("2,4,6,8,10,12,14,16")
    Path("wrong.py").write_text(PLUGIN.replace("FAULT", "output0[5] += 6"))
    printed = verify(f"net.tflite -i in.csv --plugin wrong.py --oracle numpy {flags}", 1)
    assert "first layer that differs: node 1 'halve1' (Halve), in sample 0" in printed
    assert "1 of 8 values differ, by up to 6: at [0, 5] it is 12 for 6" in printed
    assert "--debug" not in printed


def test_one_step_of_an_int16_shows_in_a_float_output(verify, monkeypatch):
    file = TfliteFile()
    file.operator("DEQUANTIZE", [file.input((64,), "int16", 0.5)], [file.output((64,), "float32")])
    file.save(Path("net.tflite"))
    right = me.ops.Dequantize.evaluate
    monkeypatch.setattr(me.ops.Dequantize, "evaluate", lambda *a: (right(*a)[0] + 0.5,))
    assert "by up to 0.5" in verify("net.tflite --oracle numpy", 1)


def test_a_kernel_that_writes_outside_the_arena_fails(verify):
    chain("Halve")
    Path("wrong.py").write_text(PLUGIN.replace("FAULT", "output0[24] = 0"))
    assert "FAILS: a kernel wrote outside" in verify("net.tflite --plugin wrong.py", 1)


def test_other_commands_report_such_a_kernel_without_a_traceback(command):
    chain("Halve")
    Path("in.csv").write_text("2,4,6,8,10,12,14,16")
    Path("wrong.py").write_text(PLUGIN.replace("FAULT", "output0[24] = 0"))
    assert "a kernel wrote outside" in command("run net.tflite -i in.csv --plugin wrong.py", 2)


def test_a_right_plugin_kernel_passes_where_no_oracle_has_it(verify):
    chain("Halve")
    Path("right.py").write_text(PLUGIN.replace("FAULT", ""))
    printed = verify("net.tflite --plugin right.py")
    assert "cannot run this model" in printed
    assert "for portable matches micro-engine's NumPy reference" in printed


def test_a_layer_that_is_never_whole_is_found_in_a_debug_build(verify, monkeypatch):
    """The reference of a layer in the middle of a depth-first run is made to differ from its C."""
    builder = me.GraphBuilder("deep", (1, 32, 8, 1))
    rng, source = np.random.default_rng(0), "Input"
    for name, filters in (("a", (8, 3, 3, 1)), ("b", (8, 3, 3, 8)), ("c", (1, 3, 3, 8))):
        builder.add_op(f"w{name}", "Constant", value=rng.normal(size=filters).astype("f4"))
        builder.add_op(name, "Conv2D").set_inputs(name, [source, f"w{name}"])
        source = name
    me.dump(builder.set_output("c").build(), "deep.json")
    right = me.ops.Conv2D.evaluate

    def evaluate(op, node, *values):
        return (right(op, node, *values)[0] + np.float32(node.name == "a"),)

    monkeypatch.setattr(me.ops.Conv2D, "evaluate", evaluate)
    printed = verify("deep.json --optimize ram --samples 1", 1)
    assert "'a' (Conv2D), in sample 0" in printed
    assert "a --debug one was used" in printed


@needs_tflite_micro
def test_a_known_fault_of_the_oracle_is_not_blamed_on_us(verify):
    chain("ABS", "RELU6", scales=(0.1, 0.03))
    printed = verify("net.tflite --oracle tflite-micro")
    assert "TFLite Micro is set aside: in RELU6, it does not rescale" in printed
    assert "matches micro-engine's NumPy reference" in printed


@needs_tflite_micro
def test_a_batch_that_the_file_stores_wrongly_is_not_blamed_on_us(verify):
    """As Keras writes a dilated convolution: the tensors in the middle have a batch of 2."""
    file, steps = TfliteFile(), {"strideH": 1, "strideW": 1, "padding": 1}
    block, edges = file.constant(np.int32([2, 1])), file.constant(np.zeros((2, 2), np.int32))
    split, summed = file.tensor((1, 4, 1, 1), "float32"), file.tensor((1, 3, 1, 1), "float32")
    weights = file.constant(np.ones((1, 2, 1, 1), np.float32)), file.constant(np.float32([0]))
    source, result = file.input((1, 8, 1, 1), "float32"), file.output((1, 6, 1, 1), "float32")
    file.operator("SPACE_TO_BATCH_ND", [source, block, edges], [split])
    file.operator("CONV_2D", [split, *weights], [summed], "Conv2DOptions", **steps)
    file.operator("BATCH_TO_SPACE_ND", [summed, block, edges], [result])
    file.save(Path("net.tflite"))
    assert "shapes that the file stores wrongly" in verify("net.tflite --oracle tflite-micro")


@needs_tflite_micro
def test_a_known_fault_further_on_excuses_no_fault_of_our_importer(verify, monkeypatch):
    chain("ABS", "RELU6", scales=(0.1, 0.03))
    monkeypatch.setitem(converter.RULES, "ABS", converter.RULES["RELU"])
    printed = verify("net.tflite --oracle tflite-micro", 1)
    assert "DIFFERS from TFLite Micro" in printed
    assert "first layer that differs: node 0 'abs0'" in printed


@pytest.mark.skipif(sys.platform == "win32", reason="an abort opens a dialog")
def test_an_oracle_that_aborts_is_passed_over(verify, monkeypatch):
    chain("ABS")
    Path("aborts.py").write_text("import os; os.abort()")
    monkeypatch.setattr(oracles, "_SCRIPT", Path("aborts.py"))
    printed = verify("net.tflite --oracle litert")
    assert "cannot run this model: it aborted" in printed
    assert "matches micro-engine's NumPy reference" in printed


def test_an_onnx_model_is_held_to_onnx_runtime(verify):
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]>
        net (float[1, 4] x) => (float[1, 4] y) { t = Tanh(x) y = Softmax(t) }"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    assert "matches ONNX Runtime" in verify("net.onnx")


def test_an_oracle_that_was_asked_for_is_never_replaced(verify, monkeypatch):
    me.dump(accumulator(), "sum.json")
    assert "matches micro-engine's NumPy reference on 3" in verify("sum.json --samples 3")
    assert "does not read .json files" in verify("sum.json --oracle litert", 2)
    chain("ABS")
    absent = [replace(oracles.ORACLES[1], module="absent")]
    monkeypatch.setattr("micro_engine.analysis.verification.ORACLES", absent)
    assert "absent is not installed" in verify("net.tflite --oracle litert", 2)


@pytest.mark.parametrize(
    ("found", "expected", "differs"),
    [
        ([100.001, 0], [100.0, 0.001], False),
        ([100.1, 0], [100.0, 0], True),
        ([np.nan, np.inf], [np.nan, np.inf], False),
        ([np.nan, 1], [1.0, 1], True),
        ([2.0, np.inf], [1.0, np.inf], True),
        ([2**60 + 1], [2**60], True),
        ([1, 1], [1], True),
    ],
)
def test_floats_may_differ_by_rounding_and_integers_not_at_all(found, expected, differs):
    assert bool(differences.gap(np.array(found), np.array(expected))) == differs


def test_small_weights_are_verified_against_their_own_reference(verify):
    shutil.copy(ROOT / "examples/digits/digits_float32.tflite", "float.tflite")
    assert "matches micro-engine's NumPy reference" in verify("float.tflite --weights int8")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a fork")
def test_a_kernel_that_crashes_on_the_host_fails(verify):
    chain("Halve")
    Path("wrong.py").write_text(PLUGIN.replace("FAULT", "*(volatile int8_t *)8 = 0"))
    printed = verify("net.tflite --plugin wrong.py", 1)
    assert "FAILS: a kernel crashed on the host: Segmentation fault" in printed


def test_rounding_excuses_no_gross_fault_in_a_quantised_onnx_model(verify, monkeypatch):
    import onnx.parser

    from micro_engine.importers.onnx.converter import RULES

    text = """<ir_version: 8, opset_import: ["": 17]>
        net (float[1, 64] x) => (float[1, 64] y)
        <float s = {0.03125}, float t = {0.0625}, int8 z = {0}> {
            q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) b = Relu(a)
            r = QuantizeLinear(b, t, z) y = DequantizeLinear(r, t, z)
        }"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    assert "ONNX Runtime is set aside" in verify("net.onnx")  # it rounds halves to even
    monkeypatch.setitem(RULES, "Relu", RULES["Abs"])
    assert "DIFFERS from ONNX Runtime" in verify("net.onnx", 1)


def test_dynamic_range_weights_excuse_no_gross_fault(verify, monkeypatch):
    file, values = TfliteFile(), np.random.default_rng(0).integers(-127, 128, (9, 32), np.int8)
    inputs = [file.input((1, 32), "float32"), file.constant(values, scale=0.01), -1]
    file.operator(
        "FULLY_CONNECTED", inputs, [file.output((1, 9), "float32")], "FullyConnectedOptions"
    )
    file.save(Path("net.tflite"))
    assert "dynamic-range weights" in verify("net.tflite --oracle litert")
    dense = converter.RULES["FULLY_CONNECTED"]

    def negated(context):
        return [context.emit(ops.Unary("neg"), *dense(context))]

    monkeypatch.setitem(converter.RULES, "FULLY_CONNECTED", negated)
    assert "DIFFERS from LiteRT" in verify("net.tflite --oracle litert", 1)


def test_a_pipelines_stages_are_each_held_to_their_own_inputs(monkeypatch):
    """Beside a loud tone, the logarithm of an almost empty band magnifies the FFT's rounding."""
    step = {"step": "log_mel", "like": "torchaudio", "n_mels": 40, "frames_per_run": 2}
    tone = np.rint(32000 * np.sin(np.arange(1200) * np.pi / 8.1)).astype(np.int16).reshape(3, 400)
    result = me.verify(passing((1, 2, 40)), tone, pipeline={"before": [step]})
    assert result.passed and "rounding in the features adds up" in result.notes[0]

    right = ops.Energy.evaluate
    monkeypatch.setattr(ops.Energy, "evaluate", lambda *given: (right(*given)[0] * 1.01,))
    assert not me.verify(passing((1, 2, 40)), tone, pipeline={"before": [step]})
