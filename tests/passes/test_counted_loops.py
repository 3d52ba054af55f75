"""What the pass takes out of a loop, and what it must leave."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Emitter, Evaluator, verify
from micro_engine.ops import composite
from micro_engine.ops.loop_draft import LoopDraft
from micro_engine.ops.recurrent import scan
from micro_engine.passes.counted_loops import simplify_counted_loops
from micro_engine.passes.prune import prune
from tests.importers.tflite.case import load
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    assert_same,
    random_inputs,
    variable,
)
from tests.support.lists import STEPS, WIDTH, running_sums

SHAPES = {"x": (STEPS, 2, WIDTH)}


def simplified(graph):
    """The one loop of the result, which must compute the same and be final."""
    graph = prune(graph)
    new = prune(simplify_counted_loops(graph))
    verify(new)
    inputs = random_inputs(np.random.default_rng(0), graph)
    for given, right in zip(Evaluator(new)(*inputs), Evaluator(graph)(*inputs), strict=True):
        assert_same(given, right)
    assert simplify_counted_loops(new) is new
    return next(node for node in new.nodes if isinstance(node.op, ops.While))


def kinds(graph):
    return sorted(kind for node in graph.nodes if (kind := type(node.op).__name__) != "Reshape")


def test_keras_loop_keeps_one_counter_one_test_and_no_check():
    loop = simplified(load(running_sums(), SHAPES))
    assert kinds(loop.op.condition) == ["Binary"]
    assert kinds(loop.op.body) == ["Add", "Add", "Gather", "UpdateSlice"]


def test_a_list_of_the_last_state_is_that_state():
    assert len(simplified(load(running_sums(length=1, index=0), SHAPES)).outputs) == 2


@pytest.mark.parametrize(
    ("reverse", "rows", "keeps_stack"),
    [
        (False, [STEPS - 1], False),
        (True, [0], False),
        (False, [0], True),
        (True, [STEPS - 1], True),
        (False, [STEPS - 1, 1], True),
    ],
)
def test_a_stack_goes_if_only_the_last_turns_row_is_read(reverse, rows, keeps_stack):
    sketch = Sketch()
    emit, x = Emitter(sketch.draft, "layer"), variable((2, STEPS, 3), "float32")

    def step(inner, element, states):
        return [inner(ops.Add(), element, *states)]

    first = emit.constant(np.ones((2, 3)), "float32")
    stack, _ = scan(emit, step, x, 1, [first], reverse=reverse)
    moved = emit(ops.Transpose((2, 3, 1, 0)), composite.expand(emit, stack, 0))
    results = [composite.take(emit, moved, {0: range(r, r + 1), 1: range(1, 3)}) for r in rows]
    assert ("UpdateSlice" in kinds(simplified(sketch.graph(*results)).op.body)) == keeps_stack


def counting(start, stride, condition, bound, step="add"):
    """Sums the counter's values and an invariant. Its outputs are that sum and two counters."""
    sketch, x = Sketch(), variable((2,), "float32")
    emit = Emitter(sketch.draft, "layer")
    loop = LoopDraft(emit)
    counter, twin, total = (loop.carry(each) for each in (*[emit.constant(start)] * 2, x))
    for each in (counter, twin):
        loop.results[each] = loop.emit(ops.Binary(step), each, emit.constant(stride))
    term = loop.emit(
        ops.Add(), loop.emit(ops.Cast("float32"), twin), loop.emit(ops.Unary("exp"), x)
    )
    loop.results[total] = loop.emit(ops.Add(), total, term)
    last = loop.finish(lambda test: test(ops.Binary(condition), counter, test.constant(bound)))
    return sketch.graph(*last.values())


@pytest.mark.parametrize(
    "form",
    [(0, 1, "less", 4), (3, 4, "less_equal", 12), (5, 2, "greater", -4, "sub"), (0, 7, "less", 1)],
)
def test_a_counter_may_start_and_step_anyhow(form):
    loop = simplified(counting(*form))
    assert (len(loop.outputs), "Unary" in kinds(loop.op.body)) == (2, False)


@pytest.mark.parametrize("form", [(1, 2, "less", 40, "mul"), (9, 1, "less", 4)])
def test_a_loop_without_a_counter_or_a_turn_is_left(form):
    graph = counting(*form)
    assert simplify_counted_loops(graph) is graph


@pytest.mark.parametrize(("home", "left"), [((2, 0, 1), 0), ((1, 2, 0), 2)])
def test_a_state_is_carried_as_the_body_uses_it_if_the_transposes_cancel(home, left):
    sketch = Sketch()
    loop = LoopDraft(Emitter(sketch.draft, "layer"))
    turn, state = loop.counter(), loop.carry(variable((3, 3, 3), "float32"))
    sums = loop.emit(ops.CumulativeSum(2), loop.emit(ops.Transpose((1, 2, 0)), state))
    loop.results[state] = loop.emit(ops.Transpose(home), sums)
    graph = sketch.graph(loop.finish_at(turn, 2)[state])
    assert kinds(simplified(graph).op.body).count("Transpose") == left


@pytest.mark.parametrize("options", [{"optimize": "ram"}, {"ram_limit": 48_000}])
def test_invariant_work_stays_in_the_loop_where_ram_counts(options):
    """Each turn multiplies by four functions of a matrix. Outside the loop, all four would last."""
    sketch, matrix = Sketch(), variable((64, 64), "float32")
    loop = LoopDraft(Emitter(sketch.draft, "layer"))
    turn, row = loop.counter(), loop.carry(variable((1, 64), "float32"))
    product = row
    for function in ("sin", "cos", "tanh", "logistic"):
        product = loop.emit(ops.MatMul(), product, loop.emit(ops.Unary(function), matrix))
        product = loop.emit(ops.Softmax(), product)
    loop.results[row] = product
    graph = sketch.graph(loop.finish_at(turn, 2)[row])
    assert "Unary" not in kinds(simplified(graph).op.body)
    assert me.compile(graph, **options).arena_bytes < 3 * matrix.type.bytes
    assert_matches_reference(graph, [random_inputs(np.random.default_rng(0), graph)], **options)
