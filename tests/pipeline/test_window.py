"""The steps `window` and `normalize`."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import micro_engine as me
from micro_engine import ops
from tests.support.graphs import Sketch, assert_matches_reference, random_inputs, variable
from tests.support.pipelines import passing, stream, with_steps

ROWS = np.random.default_rng(0).integers(-900, 900, (40, 3))
NORMALIZE = {"step": "normalize", "mean": [10, -20, 0], "std": [2, 4, 800], "dtype": "int16"}


def windows(rows, length, hop):
    """[runs, length, channels], of a stream that follows zeros."""
    padded = np.pad(rows, ((length - hop, 0), (0, 0)))
    return sliding_window_view(padded, length, 0)[::hop].mT


@pytest.mark.parametrize(
    ("shape", "keys"),
    [
        ((1, 10, 3), {}),
        ((1, 10, 3, 1), {}),
        ((1, 30), {"channels": 3}),
        ((1, 3, 10), {"layout": "channels_first"}),
    ],
)
@pytest.mark.parametrize("hop", [1, 4, 10])
def test_the_model_sees_the_latest_rows(shape, keys, hop):
    graph = with_steps(passing(shape), {"step": "window", "hop": hop, **keys})
    assert graph.inputs[0].tensor.shape == (1, hop, 3)
    right = windows(ROWS, 10, hop)
    assert (
        stream(graph, ROWS) == (right.mT if "layout" in keys else right).reshape(-1, *shape)
    ).all()


def quantizing():
    sketch = Sketch()
    x = sketch.add(ops.Quantize(), variable((1, 12, 3), "float32"), scale=4, zero_point=-7)
    sketch.add(ops.Reduce("max", (0,)), x)
    return sketch.graph()


def test_the_history_is_kept_quantised_and_starts_as_raw_zeros():
    graph = with_steps(quantizing(), {"step": "window", "hop": 4}, NORMALIZE)
    assert str(graph.inputs[0].tensor.type) == "int16[1, 4, 3]"
    assert [str(state.current.type) for state in graph.states] == ["int8[8, 3]"]
    steps = (windows(ROWS, 12, 4) - NORMALIZE["mean"]) / NORMALIZE["std"] / 4
    right = np.clip(np.trunc(steps + np.copysign(0.5, steps)) - 7, -128, 127)
    assert (stream(graph, ROWS) == right).all()
    rng = np.random.default_rng(0)
    assert_matches_reference(graph, [random_inputs(rng, graph) for _ in range(3)])


def test_normalising_first_makes_the_history_start_as_normalised_zeros():
    graph = with_steps(passing((1, 8, 3)), NORMALIZE, {"step": "window", "hop": 2})
    right = windows((ROWS - NORMALIZE["mean"]) / NORMALIZE["std"], 8, 2)
    np.testing.assert_allclose(stream(graph, ROWS)[:, 0], right, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "keys", "right"),
    [
        ((1, 2, 2), {}, [-1, -2, -1, -2]),
        ((1, 2, 2), {"axis": 1}, [-1, -1, -2, -2]),
        ((1, 2, 3), {}, [-1, -1, -1, -2, -2, -2]),
        ((1, 4), {}, [-1, -2, -1, -2]),
    ],
)
def test_which_axis_has_the_channels(shape, keys, right):
    graph = with_steps(passing(shape), {"step": "normalize", "mean": [1, 2], **keys})
    assert stream(graph, np.zeros(shape)).ravel().tolist() == right


@pytest.mark.parametrize(
    ("shape", "step", "message"),
    [
        ((1, 10, 3), {"step": "window", "hop": 11}, r"hop is 11.*\[1, 10, 3\] has 10 rows of 3"),
        ((1, 10, 3), {"step": "window", "hop": 0}, "hop is 0"),
        ((1, 10, 3), {"step": "window", "hop": 1, "channels": 5}, r"\[rows, 5\].*\[1, 10, 3\]"),
        ((1, 4, 4, 3), {"step": "window", "hop": 1}, "more axes than rows and channels"),
        ((1, 10, 4), NORMALIZE, r"mean has the shape \[3\].*\[1, 10, 4\]"),
        ((1, 3), {"step": "normalize", "std": [1, 0, 1]}, "std has a zero"),
        ((1, 3), {"step": "normalize", "mean": 1e99}, "finite"),
    ],
)
def test_refusals(shape, step, message):
    with pytest.raises(me.Error, match=message):
        with_steps(passing(shape), step)
