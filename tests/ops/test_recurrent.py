"""Loops over a sequence."""

from dataclasses import replace

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Emitter, Evaluator
from micro_engine.ops.recurrent import scan
from tests.support.graphs import Sketch, assert_matches_reference, variable


@pytest.mark.parametrize("stacks", [False, True])
def test_a_loop_carries_only_what_is_needed(stacks):
    """The first state needs the second, which nothing outside the loop reads."""

    def step(emit, x, states):
        total = emit(ops.Add(), x, states[1])
        return [emit(ops.Add(), total, states[0]), total]

    sketch, x = Sketch(), np.arange(200, dtype=np.int32).reshape(50, 4)
    emit = Emitter(sketch.draft, "rnn")
    zeros = emit.constant(np.zeros(4))
    outputs, last = scan(emit, step, variable(x.shape, "int32"), 0, [zeros, zeros])
    graph = sketch.graph(outputs if stacks else last[0])
    graph = replace(graph, nodes=sketch.draft.needed_for(graph.results))

    assert (outputs in graph.nodes[-1].outputs) == stacks
    right = x.cumsum(0).cumsum(0)
    np.testing.assert_array_equal(Evaluator(graph)(x)[0], right if stacks else right[-1])
    assert_matches_reference(graph, [[x]])
