"""Pipeline files, and how their steps join a model."""

import json

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.pipeline import read_pipeline
from tests.support.graphs import Sketch, variable
from tests.support.pipelines import loaded, passing, with_steps

TOML = '[[before]]\nstep = "window"\nhop = 2\n\n[[after]]\nstep = "trigger"\ncutoff = 0.5\n'


def steps(source):
    pipeline = read_pipeline(source)
    return [each.step for each in (*pipeline.before, *pipeline.after)]


def test_a_file_as_windows_saves_it_equals_a_dict(tmp_path):
    (path := tmp_path / "p.toml").write_text(TOML, "utf-8-sig", newline="\r\n")
    same = {"before": [{"step": "window", "hop": 2}], "after": [{"step": "trigger", "cutoff": 0.5}]}
    assert steps(path) == steps(same)


@pytest.mark.parametrize(
    ("version", "micro", "hop_ms"),
    [
        (2, {"feature_step_size": 10, "sliding_window_size": 5, "tensor_arena_size": 1}, 10),
        (1, {"sliding_window_average_size": 5}, 20),
    ],
)
def test_a_manifest_stands_for_a_microfrontend_and_a_trigger(tmp_path, version, micro, hop_ms):
    manifest = {"type": "micro", "wake_word": "Hey", "version": version}
    manifest["micro"] = {"probability_cutoff": 0.97, **micro}
    (path := tmp_path / "hey.json").write_text(json.dumps(manifest))
    before = {"step": "microfrontend", "like": "micro_wake_word", "hop_ms": hop_ms}
    after = {"step": "trigger", "cutoff": 0.97, "window": 5, "label": "Hey"}
    assert steps(path) == steps({"before": [before], "after": [after]})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.toml", TOML.replace("window", "windw"), "no step 'windw'; the nearest is 'window'"),
        (
            "p.toml",
            TOML.replace("hop", "hops"),
            "1, window: it has no key 'hops'; the nearest is 'hop'",
        ),
        ("p.toml", TOML.replace("cutoff = 0.5", ""), "trigger: it needs the key 'cutoff'"),
        ("p.toml", TOML.replace("2", '"2"'), "hop: '2' is not int"),
        ("p.toml", TOML.replace("after", "before"), "'trigger' belongs on the model's other side"),
        ("p.toml", TOML.replace("after", "afer"), "no key 'afer'; the nearest is 'after'"),
        ("p.toml", TOML.replace("[[after]]", "[after]"), "two pairs of brackets"),
        ("p.toml", TOML.replace('step = "window"', ""), "needs the key 'step', one of .*window"),
        ("p.toml", '[[before]]\nstep = "microfrontend"', "needs the key 'like'"),
        ("p.toml", f"version = 2\n{TOML}", "format version 2"),
        ("p.toml", "", "no .* steps"),
        ("p.toml", "hop = ", "not valid TOML"),
        ("p.toml", "#" * (5 << 20), "above the limit of 4 MiB"),
        ("p.json", '{"type": "micro"}', "not a microWakeWord manifest"),
        ("p.json", "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(me.Error, match=f"{name}: .*{message}"):
        read_pipeline(tmp_path / name)


def two_ways():
    sketch = Sketch()
    for _ in range(2):
        sketch.add(ops.Unary("neg"), variable((1, 1), "float32"))
    return sketch.graph()


@pytest.mark.parametrize(("input_", "output"), [(1, 1), ("in1", "out1")])
def test_a_step_names_its_input_or_output(input_, output):
    trigger = {"step": "trigger", "cutoff": 1, "rest_ms": 0, "output": output}
    after = [trigger | {"keep": False}, trigger | {"cutoff": 9}]
    graph = with_steps(two_ways(), {"step": "normalize", "mean": 5, "input": input_}, after=after)
    assert [port.name for port in graph.outputs] == ["out0", "trigger", "trigger_2"]
    one = np.ones((1, 1), np.float32)
    assert [each.item() for each in Evaluator(graph)(one, one)] == [-1, 1, 0]


@pytest.mark.parametrize(("input_", "message"), [(2, "model has 2"), ("inn1", "nearest is 'in1'")])
def test_an_unknown_input_is_refused(input_, message):
    with pytest.raises(me.Error, match=message):
        with_steps(two_ways(), {"step": "normalize", "input": input_})


def test_a_saved_graph_keeps_its_pipeline_and_takes_no_second_one(tmp_path):
    before = {"step": "window", "hop": 1, "sample_rate": 12.5}
    after = {"step": "trigger", "cutoff": 1, "index": 0, "label": "tap"}
    graph = with_steps(passing((1, 4)), before, after=[after])
    me.dump(graph, tmp_path / "graph.json")
    back = me.load(tmp_path / "graph.json")
    assert (back.sensors, back.answers) == (graph.sensors, graph.answers)
    with pytest.raises(me.Error, match="has a pipeline already"):
        loaded(back, pipeline={"before": [before]})
