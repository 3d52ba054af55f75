"""`--input-value`: inputs that are pinned to constants, and the branches that this rules out."""

import numpy as np
import onnx.parser
import pytest

import micro_engine as me
from micro_engine.cli.flags import reading_keywords
from micro_engine.graph import Evaluator
from tests.support.tflite_files import TfliteFile

X = np.float32([[1, -2, 3, -4]])

# As Silero VAD is written: a branch for each sample rate, and a state that goes out and back in.
BY_RATE = """<ir_version: 8, opset_import: ["": 17]>
net (float[1, 4] x, int64 sr, float[1, 4] h) => (float[1, 4] next, float[1, 4] y)
<int64 wide = {16000}, int64[1] odd = {3}> {
    is_wide = Equal(sr, wide)
    y = If(is_wide) <
        then_branch = a () => (float[1, 4] sum) { sum = Add(x, h) },
        else_branch = b () => (float[1, 4] other) { other = %s }>
    next = Tanh(y)
}"""


def by_rate(tmp_path, other):
    onnx.save(onnx.parser.parse_model(BY_RATE % other), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def by_mode(tmp_path, other):
    """NEG for mode 0, or else ABS for mode 1, or else the operator `other`."""
    file = TfliteFile()
    for number, callees in enumerate([(2, 1), (3, 4)]):
        number and file.begin_subgraph()
        mode, x = file.input((), "int32", name="mode"), file.input((1, 4), "float32")
        flag, y = file.tensor((), "bool"), file.output((1, 4), "float32")
        file.operator("EQUAL", [mode, file.constant(np.int32(number))], [flag])
        branches = dict(zip(("thenSubgraphIndex", "elseSubgraphIndex"), callees, strict=True))
        file.operator("IF", [flag, mode, x], [y], "IfOptions", **branches)
    for kind in ("NEG", "ABS", other):
        file.begin_subgraph()
        file.input((), "int32")
        file.operator(kind, [file.input((1, 4), "float32")], [file.output((1, 4), "float32")])
    return file.save(tmp_path / "net.tflite")


@pytest.mark.parametrize("other", ["Det(x)", "Reshape(x, odd)"])
def test_an_onnx_branch_that_is_ruled_out_is_not_imported(other, tmp_path):
    path = by_rate(tmp_path, other)
    with pytest.raises(me.Error, match="pin it with --input-value sr="):
        me.load(path)
    with pytest.raises(me.Error, match=other[:3]) as refusal:
        me.load(path, input_values={"sr": 8000})
    assert "--input-value" not in str(refusal.value)
    graph = me.load(path, input_values={"sr": 16000})
    assert Evaluator(graph)(X, X)[1].tolist() == (2 * X).tolist()
    report = me.inspect(path, input_values={"sr": 16000})
    assert ([each.name for each in report.inputs], report.unsupported) == (["x", "h"], {})


def test_a_tflite_branch_that_is_ruled_out_is_not_imported(tmp_path):
    path = by_mode(tmp_path, "UNIQUE")
    with pytest.raises(me.Error, match="(?s)UNIQUE.*pin it with --input-value mode="):
        me.load(path)
    with pytest.raises(me.Error, match="UNIQUE"):
        me.load(path, input_values={"mode": 2})
    for mode, expected in enumerate([-X, abs(X)]):
        assert (
            Evaluator(me.load(path, input_values={"mode": mode}))(X)[0].tolist()
            == expected.tolist()
        )
    assert len(me.inspect(path, input_values={"mode": 1}).inputs) == 1


def test_the_oracles_get_the_pinned_values_and_the_state(tmp_path):
    options = {"input_values": {"sr": 16000}, "states": {"next": "h"}}
    assert me.verify(by_rate(tmp_path, "Neg(x)"), 4, oracle="onnxruntime", **options)
    assert me.verify(by_mode(tmp_path, "SQUARE"), 2, oracle="litert", input_values={"mode": 1})


def test_a_graph_keeps_only_the_branch_that_is_taken(tmp_path):
    me.dump(me.load(by_mode(tmp_path, "SQUARE")), tmp_path / "net.json")
    graph = me.load(tmp_path / "net.json", input_values={"mode": 2})
    assert "If" not in [layer.operator for layer in me.inspect(graph).layers]
    assert Evaluator(graph)(X)[0].tolist() == (X * X).tolist()


def test_a_quantised_input_takes_real_values(tmp_path):
    file = TfliteFile()
    x, gain = (file.input((2,), scale=0.5, zero_point=3, name=name) for name in ("x", "gain"))
    file.operator("MUL", [x, gain], [file.output((2,), scale=1.0)], "MulOptions")
    graph = me.load(file.save(tmp_path / "net.tflite"), input_values={"gain": [2, -1.5]})
    assert Evaluator(graph)(np.int8([23, 23]))[0].tolist() == [20, -15]
    with pytest.raises(me.Error, match="cannot hold 100"):
        me.load(tmp_path / "net.tflite", input_values={"gain": 100})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rate": 1}, "no input named 'rate' for --input-value, only 'x', 'sr', 'h'"),
        ({"sr": 0.5}, "cannot hold 0.5"),
        ({"sr": float("nan")}, "cannot hold nan"),
        ({"h": 1e39}, "cannot hold 1e.39"),
        ({"h": [1, 2]}, "give one number or 4, and not 2"),
        ({"sr": "16000"}, "must map names of inputs to numbers"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(values, message, tmp_path):
    with pytest.raises(me.Error, match=message):
        me.load(by_rate(tmp_path, "Neg(x)"), input_values=values)


def test_the_flag_takes_lists_and_truth_values():
    def values(*texts):
        return reading_keywords(None, None, list(texts), None, None)["input_values"]

    assert values("a:0=9007199254740993", "b=1.5,-2", "c=True") == {
        "a:0": [9007199254740993],
        "b": [1.5, -2],
        "c": [True],
    }
    with pytest.raises(me.Error, match="must look like NAME=16000"):
        values("sr=16k")
