"""CIRCULAR_BUFFER, run after run beside TFLite Micro."""

import re

import numpy as np
import pytest
from flatbuffers import flexbuffers

import micro_engine as me
from tests.support.tflite_files import TfliteFile


def streaming(*stages):
    """For each stage, a buffer of so many rows with that `cycles_max`, and a convolution of it."""
    file, rng = TfliteFile(), np.random.default_rng(0)
    row = file.input((1, 1, 2, 3), scale=0.1, zero_point=-5)
    for number, (rows, cycles) in enumerate(stages):
        buffer = file.tensor((1, rows, 2, 3), scale=0.1, zero_point=number * 7 - 5)
        file.subgraph.tensors[buffer].isVariable = True
        operator = file.operator("CUSTOM", [row], [buffer], custom="CIRCULAR_BUFFER")
        if cycles is not None:
            operator.customOptions = list(flexbuffers.Dumps({"cycles_max": cycles}))
        scale = 0.005 / np.sqrt(rows)
        filters = file.constant(rng.integers(-127, 128, (3, rows, 1, 3), np.int8), scale=scale)
        bias = file.constant(np.int32([50, -90, 0]), scale=0.1 * scale)
        row = file.tensor((1, 1, 2, 3), scale=0.1, zero_point=number * 7 + 2)
        options = {"padding": 1, "strideH": 1, "strideW": 1}
        file.operator("CONV_2D", [buffer, filters, bias], [row], "Conv2DOptions", **options)
    file.subgraph.outputs.append(row)
    return file


# Those without options end in a guess of 1, which resets a counter that TFLite Micro keeps.
@pytest.mark.parametrize(
    ("stages", "period", "options"),
    [
        ([(4, 1), (1, 1), (3, 1)], 1, {}),
        ([(3, 2), (4, 3), (2, 1)], 6, {}),
        ([(3, 2), (4, 3), (2, 1)], 6, {"target": "cortex-m0plus", "optimize": "ram"}),
        ([(3, None), (4, 0), (5, None)], 4, {"debug": True}),
    ],
)
def test_outputs_are_tflite_micros_and_last_between_its_results(stages, period, options, tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    path, rng = streaming(*stages).save(tmp_path / "net.tflite"), np.random.default_rng(1)
    oracle = runtime.Interpreter.from_file(str(path), arena_size=1 << 20)
    expected, results = np.full((1, 1, 2, 3), 16, np.int8), set()
    with me.Engine(me.compile(path, **{"target": "host", **options})) as engine:
        for run in range(1, 37):
            row = rng.integers(-128, 128, (1, 1, 2, 3), np.int8)
            oracle.set_input(row, 0)
            has_ended_early = oracle._interpreter.Invoke() != 0
            assert has_ended_early == (run % period != 0)
            expected = expected if has_ended_early else oracle.get_output(0).copy()
            np.testing.assert_array_equal(engine(row), expected)
            results.add(expected.tobytes())
    assert len(results) >= 36 // period


def test_verify_compares_the_runs_that_reach_the_end(tmp_path):
    pytest.importorskip("tflite_micro")
    path = streaming((3, 2), (2, 2)).save(tmp_path / "net.tflite")
    assert me.verify(path, 12, oracle="tflite-micro").oracle == "TFLite Micro"


def test_verify_does_not_cite_an_oracle_that_gave_no_outputs(tmp_path):
    pytest.importorskip("tflite_micro")
    result = me.verify(streaming((3, 2), (2, 3)).save(tmp_path / "net.tflite"), 5)
    assert result.oracle != "TFLite Micro" and "first outputs come in run 6" in str(result)


@pytest.mark.parametrize("is_periodic", [False, True])
def test_a_note_and_the_header_tell_which_runs_give_new_outputs(is_periodic, tmp_path, caplog):
    stages = [(3, 2), (4, 3), (2, 1)] if is_periodic else [(3, 1)]
    me.dump(me.load(streaming(*stages).save(tmp_path / "net.tflite")), tmp_path / "net.json")
    assert ("only in runs 6, 12, 18" in caplog.text) == is_periodic
    me.compile(tmp_path / "net.json").save(tmp_path / "library")
    header = next(tmp_path.glob("library/*/net.h")).read_text()
    assert re.findall(r"#define NET_PERIOD (.*)", header) == ["6"] * is_periodic


def test_a_row_of_another_shape_is_refused(tmp_path):
    file = streaming((3, 1))
    file.subgraph.tensors[0].shape = [1, 2, 2, 3]
    with pytest.raises(me.Error, match="it cannot shift int8.1, 2, 2, 3. into"):
        me.load(file.save(tmp_path / "net.tflite"))
