import ml_dtypes
import numpy as np
import pytest

from micro_engine import Error, ops
from micro_engine.graph import Emitter, Evaluator, Tensor
from micro_engine.ops.recurrent import scan
from micro_engine.passes.nesting import all_nodes
from micro_engine.passes.small_weights import shrink_weights
from tests.support.graphs import Sketch, assert_matches_reference, variable


def dense(filters):
    """On an identity matrix, its output is its weights."""
    sketch, depth = Sketch(), filters.shape[1]
    filters = Tensor.constant("w", filters.astype(np.float32))
    sketch.add(ops.FullyConnected(), variable((depth, depth), "float32"), filters)
    return sketch.graph()


def weights_of(graph):
    return Evaluator(graph)(np.eye(graph.arguments[0].shape[0], dtype=np.float32))[0].T


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_short_floats_are_rounded_to_nearest_even(dtype):
    filters = np.random.default_rng(0).normal(size=(8, 16)).astype(np.float32)
    filters[0, :4] = 1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, 0
    small = shrink_weights(dense(filters), np.dtype(dtype).name)
    assert small.nodes[0].inputs[1].type.bytes == filters.nbytes // 2
    np.testing.assert_array_equal(weights_of(small), filters.astype(dtype).astype(np.float32))


def test_int8_is_within_half_a_step_of_each_filters_own_scale():
    filters = np.random.default_rng(0).normal(size=(4, 16)) * [[1], [1e-4], [1e4], [0]]
    error = np.abs(weights_of(shrink_weights(dense(filters), "int8")) - filters)
    assert (error <= np.abs(filters).max(axis=1, keepdims=True) / 253.9).all()


@pytest.mark.parametrize("storage", ["bfloat16", "float16", "int8"])
def test_layers_inside_a_loop_shrink_and_run(storage):
    filters = Tensor.constant("w", np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4))

    def step(emit, x, state):
        return [emit(ops.FullyConnected(), emit(ops.Add(), x, state[0]), filters)]

    sketch, first = Sketch(), variable((1, 4), "float32")
    scan(Emitter(sketch.draft, "rnn"), step, variable((1, 3, 4), "float32"), 1, [first])
    small = shrink_weights(sketch.graph(), storage)
    (layer,) = [node for node in all_nodes(small) if isinstance(node.op, ops.FullyConnected)]
    assert layer.inputs[1].type.bytes < filters.type.bytes
    assert_matches_reference(small)


@pytest.mark.parametrize(
    ("weight", "storage", "message"),
    [(1e5, "float16", r"reach 1e\+05, which float16 cannot"), (np.nan, "int8", "not all finite")],
)
def test_a_weight_that_does_not_fit_is_refused(weight, storage, message):
    with pytest.raises(Error, match=message):
        shrink_weights(dense(np.array([[weight]])), storage)


def test_weights_that_are_small_already_stay_with_a_note(caplog):
    small = shrink_weights(dense(np.ones((2, 2))), "int8")
    assert shrink_weights(small, "float16") is small
    assert "no float layer has weights that float16 would make smaller" in caplog.text
