import numpy as np
import pytest

import micro_engine as me
from tests.support.graphs import assert_matches_reference
from tests.support.pipelines import passing, stream, with_steps

PERCENT = ("int8", 1 / 128, -28)


def trigger(model, *before, **keys):
    return with_steps(model, *before, after=[{"step": "trigger", "cutoff": 0.5} | keys])


def fired(scores, **keys):
    graph = trigger(passing((1, 1)), **keys)
    return np.flatnonzero(stream(graph, scores, -1)).tolist()


def test_it_fires_when_the_mean_passes_the_cutoff_and_not_when_it_only_meets_it():
    assert fired([1, 0, 0.5, 0.5, 0.75, 0, 1, 1], window=2, rest_ms=0) == [4, 7]


@pytest.mark.parametrize(
    ("rest_ms", "right"), [(100, [1, 5, 9]), (90, [1, 4, 7, 10]), (30, list(range(1, 11)))]
)
def test_it_can_fire_again_once_its_rest_has_passed(rest_ms, right):
    assert fired([0] + [1] * 10, rest_ms=rest_ms, run_ms=30) == right


def test_a_stream_before_the_model_gives_the_time_of_a_run():
    window = {"step": "window", "hop": 5, "sample_rate": 20}
    graph = trigger(passing((1, 10)), window, index=9)
    assert np.flatnonzero(stream(graph, np.ones(50), -1)).tolist() == [0, 4, 8]
    assert graph.answers[0].run_seconds == 0.25


def test_quantised_scores_are_compared_exactly():
    graph = trigger(passing((1, 2), *PERCENT), window=3, index=1, rest_ms=60, run_ms=30, keep=False)
    scores = [[127, 127], [127, 9], [0, -28], [0, 127], [0, 10], [0, 127], [0, 127]]
    assert [port.name for port in graph.outputs] == ["trigger"]
    assert stream(graph, scores).ravel().tolist() == [0, 0, 0, 0, 1, 0, 1]
    assert_matches_reference(graph, [[np.array([each], np.int8)] for each in scores])


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (passing((1, 1)), {}, "give run_ms"),
        (passing((1, 4)), {"rest_ms": 0}, "index must pick one of its scores, 0 to 3"),
        (passing((1, 1), *PERCENT), {"cutoff": 97, "rest_ms": 0}, "no score can pass.*1.21"),
        (passing((1, 1)), {"window": 0}, "window must be 1 to"),
        (passing((1, 1)), {"cutoff": float("nan")}, "cutoff is nan"),
    ],
)
def test_refusals(model, keys, message):
    with pytest.raises(me.Error, match=message):
        trigger(model, **keys)
