"""A batch gives what its samples give one by one."""

import itertools

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Emitter, Evaluator, Tensor, evaluate_node
from micro_engine.ops.control import ControlFlow, subgraph
from micro_engine.ops.recurrent import scan
from micro_engine.quantization import batches
from micro_engine.quantization.batches import Diverges, evaluate_batch, run_batch
from tests.ops.test_traits import NODES, draw
from tests.support.graphs import Sketch, variable


def test_every_operator_gives_each_samples_own_result_whichever_inputs_vary():
    rng = np.random.default_rng(0)
    for node in (node for node in NODES if not isinstance(node.op, ControlFlow)):
        samples = [draw(rng, node) for _ in range(3)]
        choices = [(1,) if tensor.data is not None else (1, 3) for tensor in node.inputs]
        for counts in itertools.product(*choices):
            values = [np.stack(each)[:n] for *each, n in zip(*samples, counts, strict=True)]
            given = evaluate_batch(node, values)
            for row in range(max(counts)):
                right = evaluate_node(node, [each[row % len(each), ...] for each in values])
                for one, other in zip(right, given, strict=True):
                    np.testing.assert_array_equal(other[row], one, str(node), strict=True)


def recurrent(steps):
    def step(emit, x, state):
        filters = Tensor.constant("filters", np.float32([[0.5, -1], [1, 0.25]]))
        recalled = emit(ops.FullyConnected(), state[0], filters)
        return [emit(ops.Unary("tanh"), emit(ops.Add(), x, recalled))]

    sketch, first = Sketch(), Tensor.constant("first", np.ones((1, 2), np.float32))
    sequence = variable((1, steps, 2), "float32")
    return sketch.graph(scan(Emitter(sketch.draft, "rnn"), step, sequence, 1, [first])[0])


def test_a_loop_runs_each_node_once_a_turn_and_records_its_sequences_once(monkeypatch):
    graph, history, calls = recurrent(7), {}, []
    x = np.random.default_rng(0).normal(size=(5, 1, 7, 2)).astype(np.float32)
    right = np.stack([Evaluator(graph)(sample)[0] for sample in x])
    monkeypatch.setattr(batches, "evaluate_node", lambda *a: calls.append(a) or evaluate_node(*a))
    np.testing.assert_array_equal(run_batch(graph, [x], history)[0], right)
    for kind in (ops.Gather, ops.FullyConnected, ops.Unary, ops.UpdateSlice):
        assert sum(isinstance(node.op, kind) for node, _ in calls) == 7
    assert {len(values) for tensor, values in history.items() if tensor.shape == (1, 7, 2)} == {1}


def test_a_branch_on_the_data_is_not_taken_for_a_whole_batch():
    sketch, x = Sketch(), variable((2,), "float32")
    emit = Emitter(sketch.draft, "branch")
    sides = (
        subgraph(emit, [x], lambda inner, x, f=f: [inner(ops.Unary(f), x)]) for f in ("abs", "neg")
    )
    emit(ops.If(*sides), variable((), "bool"), x)
    with pytest.raises(Diverges):
        run_batch(sketch.graph(), [np.array([True, False]), np.ones((2, 2), np.float32)])
