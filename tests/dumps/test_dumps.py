import json
import math
import sys
from dataclasses import replace

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import micro_engine as me
from micro_engine.dumps import PhaseDumps
from micro_engine.program import Branch, Frame, Loop, Step
from tests.support.samples import accumulator, classifier, nested

ODD = {"limits": (math.inf, -math.inf, math.nan, -0.0, 0.1), "pairs": ((1, 2),), "label": "é\ud800"}


@pytest.fixture(params=["int8", "state", "subgraph"])
def graph(request, tmp_path, monkeypatch):
    if request.param == "int8":
        return me.load(classifier().save(tmp_path / "model.tflite"))
    return accumulator() if request.param == "state" else nested(monkeypatch, flag=True, **ODD)


def labels(graph):
    nodes = [(n.name, n.origins, [(t.name, t.source) for t in n.outputs]) for n in graph.nodes]
    return graph.name, [p.name for p in graph.inputs + graph.outputs], nodes, graph.source_outputs


def test_json_reads_back_exactly(graph, tmp_path):
    me.dump(graph, tmp_path / "a.json")
    again = me.load(tmp_path / "a.json")
    assert me.compare(graph, again) == []
    assert labels(again) == labels(graph)
    me.dump(again, tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)["version"] == 1


def test_the_checker_accepts_onnx(graph, tmp_path):
    me.dump(graph, tmp_path / "graph.onnx")
    onnx.checker.check_model(tmp_path / "graph.onnx", full_check=True)
    kinds = [node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node]
    assert kinds == [type(node.op).__name__ for node in graph.nodes]


def test_text_shows_the_whole_graph(tmp_path):
    me.dump(accumulator(), tmp_path / "graph.txt")
    assert (tmp_path / "graph.txt").read_text().splitlines() == [
        "graph 'accumulator'",
        "  %0: float32[1, 2] = input 'Input'",
        "  %1: float32[1, 2] = state 'total', at first [10.0, 20.0]",
        "",
        "  # 'Add' from node 0",
        "  %2: float32[1, 2] = Add(%0, %1, activation='none', finite=False)",
        "",
        "  output 'Add' = %2",
        "  next %1 = %2",
    ]


@pytest.mark.parametrize(
    ("name", "message"), [("a.dot", "must end in"), ("no/a.txt", "cannot write")]
)
def test_a_bad_path_is_refused(tmp_path, name, message):
    with pytest.raises(me.Error, match=message):
        me.dump(accumulator(), tmp_path / name)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("json") / "graph.json"
    me.dump(accumulator(), path)
    return path, path.read_text()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved_reads_the_same(stored, encoding):
    path, text = stored
    path.write_text(text, encoding, newline="\r\n")
    assert me.compare(me.load(path), accumulator()) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2, .* reads up to 1; upgrade"),
        ('"format"', '"other"', 'lacks "format"'),
        ('"op": "Add"', '"op": "Addd"', "no operator 'Addd'; the nearest is 'Add'"),
        ('"none"', "3", "activation: 3 is not 'none' or"),
        ('"next": 2', '"next": -1', "there is no tensor -1"),
        ('"initial": "', '"initial": "AAAA', "its data has 11 bytes"),
        ('"initial": "', '"initial": "?', "not Base64"),
        ('"float32"', '"int32"', "node 0 'Add' .*int32"),
        ("{", "[", "not valid JSON"),
        pytest.param("{", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_json_is_refused(stored, old, new, message):
    path, text = stored
    assert old in text
    path.write_text(text.replace(old, new, 1))
    with pytest.raises(me.Error, match=message):
        me.load(path)


@settings(max_examples=200)
@given(st.data())
def test_edited_json_compiles_or_is_refused(stored, data):
    path, text = stored
    document = part = json.loads(text)
    key = "graph"
    while isinstance(part[key], dict | list) and part[key] and data.draw(st.integers(0, 5)):
        part = part[key]
        key = data.draw(st.sampled_from(list(part) if type(part) is dict else range(len(part))))
    part[key] = data.draw(st.sampled_from([None, -1, 0, 7, 10**30, 0.5, "x", [], [0], {}, True]))
    path.write_text(json.dumps(document))
    try:
        assert me.compile(path).image.startswith(b"MENG")
    except me.Error as error:
        assert str(error).startswith(str(path))


def test_each_phase_is_dumped_and_stale_ones_are_removed(tmp_path, monkeypatch):
    wasteful = me.GraphBuilder.from_graph(accumulator()).set_input("Softmax", "Input").build()
    me.compile(wasteful, dump=tmp_path / "dumps")
    stems = ["00_import", "01_prune", "02_lowered"]
    names = [stem + suffix for stem in stems for suffix in (".json", ".onnx", ".txt")]
    assert sorted(path.name for path in tmp_path.glob("dumps/0*")) == names
    assert me.compare(me.load(tmp_path / "dumps/01_prune.json"), accumulator()) == []
    onnx.checker.check_model(tmp_path / "dumps/02_lowered.onnx", full_check=True)
    assert "writes=('state+0',)" in (tmp_path / "dumps/02_lowered.txt").read_text()

    (tmp_path / "dumps/03_notes.txt").write_text("mine")
    monkeypatch.setenv("MICRO_ENGINE_DUMP", str(tmp_path / "dumps"))
    me.compile(accumulator())
    left = sorted(path.stem for path in tmp_path.glob("dumps/*.txt"))
    assert left == ["00_import", "01_lowered", "03_notes"]


def test_subgraphs_and_child_frames_have_files_of_their_own(tmp_path, monkeypatch):
    program = me.compile(accumulator())._program
    test, inner = Step("test", None, (program.inputs[0].tensor,), ()), program.main
    items = inner, Loop(inner, test, inner), Branch(test, inner, Frame("empty"))
    dumps = PhaseDumps(tmp_path)
    dumps.add("import", nested(monkeypatch))
    dumps.add("lowered", replace(program, main=Frame("main", items)))
    children = ["1_frame", "2_body", "2_condition", "3_otherwise", "3_then"]
    assert sorted(path.stem for path in tmp_path.glob("*.onnx")) == [
        "00_import",
        "00_import.0_body",
        "01_lowered",
        *(f"01_lowered.{child}" for child in children),
    ]
    for path in tmp_path.glob("*.onnx"):
        onnx.checker.check_model(path)


def test_without_the_extra_onnx_is_skipped_with_a_note(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "onnx", None)
    me.compile(accumulator(), dump=tmp_path)
    assert {path.suffix for path in tmp_path.glob("0*")} == {".json", ".txt"}
    assert caplog.text.count("micro-engine[onnx]") == 1
    with pytest.raises(me.Error, match="needs an extra"):
        me.dump(accumulator(), tmp_path / "graph.onnx")
