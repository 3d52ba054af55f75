"""TensorList operators, in the forms that TensorFlow's converter writes.

No interpreter here runs them, so each answer is what the Python that they come from computes.
"""

import math

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.importers.unrolling import MAX_UNROLLED
from tests.importers.tflite.case import load
from tests.support.graphs import assert_matches_reference, assert_same
from tests.support.lists import STEPS, WIDTH, Lists, running_sums

X = np.random.default_rng(0).normal(size=(STEPS, 2, WIDTH)).astype(np.float32)


def imported(file):
    return load(file, {"x": X.shape})


def loops(graph):
    return sum(isinstance(node.op, ops.While) for node in graph.nodes)


@pytest.mark.parametrize("prefix", ["Flex", ""])
def test_a_list_with_an_open_batch_takes_its_shape_from_its_first_item(prefix):
    graph = imported(running_sums(prefix))
    assert loops(graph) == 1
    assert_same(Evaluator(graph)(X)[0], X.cumsum(0))


@pytest.mark.parametrize("options", [{}, {"target": "cortex-m0plus"}, {"debug": True}])
def test_a_loop_sets_its_items_in_place(options):
    program = assert_matches_reference(imported(running_sums()), [[X]], **options)._program
    stacks = (t for step in program.steps for t in step.outputs if t.shape == X.shape)
    assert len({program.places[each].buffer for each in stacks} - {None}) <= 1 + bool(options)


def test_a_list_of_one_item_holds_the_last_turns():
    assert_same(Evaluator(imported(running_sums(length=1, index=0)))(X)[0], X.sum(0)[None])


def test_items_that_nothing_sets_are_zeros():
    right = np.concatenate([X.cumsum(0), np.zeros_like(X[:2])])
    assert_same(Evaluator(imported(running_sums(length=STEPS + 2)))(X)[0], right)


def test_an_item_beyond_the_list_ends_the_run():
    model = me.compile(imported(running_sums(length=STEPS - 1)))
    with me.Engine(model) as engine, pytest.raises(me.Error, match="(?i)range"):
        engine(X)


@pytest.mark.parametrize("form", [{"length": 0}, {"length": 1}, {"length": 0, "pushes": True}])
def test_a_list_that_grows_is_unrolled(form):
    graph = imported(running_sums(grows=True, **form))
    assert not loops(graph)
    assert_same(Evaluator(graph)(X)[0], X.cumsum(0))


def test_a_list_that_grows_for_too_long_is_refused():
    file = running_sums(length=0, index=0, pushes=True, turns=MAX_UNROLLED + 1)
    with pytest.raises(me.Error, match=f"more than {MAX_UNROLLED} turns"):
        imported(file)


def test_a_branch_may_set_a_lists_first_item():
    f = Lists()
    x, flag = f.sequence(), f.file.input((), "bool")
    results = [f.file.tensor((), "variant")]
    arms = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    f.file.operator("IF", [flag, f.list("Reserve", (-1,), (2,)), x], results, "IfOptions", **arms)
    f.file.subgraph.outputs = [f.tensor("Stack", *results, (-1,))]
    for sets in (True, False):
        f.file.begin_subgraph()
        held, x = f.file.input((), "variant"), f.file.input((), "float32")
        f.file.subgraph.outputs = [f.list("SetItem", held, (1,), x) if sets else held]
    run = Evaluator(imported(f.file))
    assert_same(run(X, np.array(True))[0], np.stack([0 * X, X]))
    assert_same(run(X, np.array(False))[0], np.stack([0 * X, 0 * X]))


def test_lists_outside_a_loop_behave_as_pythons():
    f, shape = Lists(), (-1, WIDTH)
    x = f.sequence()
    shorter, last = f.apply("PopBack", [f.list("FromTensor", x, shape), shape], "variant float32")
    held = f.list("Resize", f.list("PushBack", f.list("PushBack", shorter, last), last), (8,))
    picked = f.tensor("Gather", held, (7, STEPS, 1, 2), shape)
    spread = f.list("ScatterV2", picked, (4, 0, 1, 2), shape, (6,))
    spread = f.list("ScatterIntoExistingList", spread, picked, (3, 5, 6, 7))
    parts = f.list("Split", x, (-1, 2, WIDTH), (2, 0, STEPS - 2))
    f.file.subgraph.outputs = [
        f.tensor("Stack", spread, shape),
        *f.apply("ConcatV2", [parts, shape, ()], "float32 int64"),
        *f.apply("Concat", [held], "float32 int64"),
        *f.apply("Length", [spread], "int32"),
        *f.apply("ElementShape", [held], "int32"),
    ]
    zero = 0 * X[0]
    answers = [
        np.stack([X[-1], X[1], X[2], zero, zero, X[-1], X[1], X[2]]),
        *(X, np.int64([2, 0, STEPS - 2])),
        *(np.concatenate([*X, X[-1], *[zero] * (7 - STEPS)]), np.int64([2] * 8)),
        *(np.array(8, np.int32), np.int32(shape)),
    ]
    for given, right in zip(Evaluator(imported(f.file))(X), answers, strict=True):
        assert_same(given, right)


def test_quantised_items_take_the_scale_of_the_lists_stack():
    f = Lists()
    held = f.list("Reserve", (2,), (3,))
    for place, scale in enumerate((0.5, 0.25)):
        held = f.list("SetItem", held, (place,), f.file.input((2,), scale=scale, zero_point=4))
    f.file.operator("CUSTOM", [held], [f.file.output((), scale=1.0)], custom="FlexTensorListStack")
    (stack,) = Evaluator(load(f.file))(np.int8([8, -20]), np.int8([12, 24]))
    assert stack.tolist() == [[2, -12], [2, 5], [0, 0]]


def negated(f, held):
    f.file.operator("NEG", [held], [result := f.file.tensor((), "float32")])
    return result


MISTAKES = {
    "is a list; stack it": lambda f, held, x: held,
    "given a list in place of a tensor": lambda f, held, x: negated(f, held),
    "a list in place": lambda f, held, x: f.list("PushBack", held, held),
    "must be a list": lambda f, held, x: f.tensor("Stack", x, (-1,)),
    "their shape is not known": lambda f, held, x: f.tensor("Stack", held, (-1,)),
    "has no item 2": lambda f, held, x: f.list("SetItem", held, (2,), x),
    "up to 65536 items": lambda f, held, x: f.list("Resize", held, (1 << 30,)),
    "depends on input data": lambda f, held, x: f.list("Resize", held, f.file.input((), "int32")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(message):
    f = Lists()
    f.file.subgraph.outputs = [MISTAKES[message](f, f.list("Reserve", (-1,), (2,)), f.sequence())]
    with pytest.raises(me.Error, match=message):
        imported(f.file)


FLEX = {
    "AddV2": lambda x: x + x,
    "Erf": np.vectorize(math.erf, otypes="f"),
    "Mul": lambda x: x * x,
    "RealDiv": lambda x: x / x,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": lambda x: x - x,
    "Tanh": np.tanh,
    "Transpose": lambda x: x.transpose(2, 0, 1),
}


@pytest.mark.parametrize("name", FLEX)
def test_a_plain_flex_operator_compiles(name):
    f = Lists()
    inputs = [f.sequence()] * (2 if name in ("AddV2", "Mul", "RealDiv", "Sub") else 1)
    inputs += [f.file.constant(np.int32([2, 0, 1]))] * (name == "Transpose")
    f.file.operator("CUSTOM", inputs, [f.file.output((), "float32")], custom=f"Flex{name}")
    assert_same(Evaluator(imported(f.file))(X)[0], FLEX[name](X))
