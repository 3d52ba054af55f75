"""Loops and branches, from .tflite files and from graphs."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Draft, Emitter, Evaluator, Graph, Port
from micro_engine.ops.control import MAX_NESTING, subgraph
from micro_engine.program import Loop
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.graphs import assert_matches_reference, assert_same, variable
from tests.support.tflite_files import TfliteFile

STEPS, WIDTH = 6, 40


def sequence_file(stride=1):
    """Running sums of a sequence, written into another as Keras writes a layer's outputs."""
    file, shapes = TfliteFile(), [(), (STEPS, WIDTH), (WIDTH,), (STEPS, WIDTH)]
    dtypes = ["int32", "float32", "float32", "float32"]

    def apply(kind, inputs, shape, dtype="int32", table=None):
        inputs = [file.constant(np.int32(x)) if isinstance(x, tuple) else x for x in inputs]
        file.operator(kind, inputs, [result := file.tensor(shape, dtype)], table)
        if kind == "SLICE":
            file.subgraph.tensors[result].shapeSignature = [-1, WIDTH]
        return result

    def join(parts, shape, dtype="int32"):
        return apply("CONCATENATION", parts, shape, dtype, "ConcatenationOptions")

    first = [file.constant(np.zeros(*pair)) for pair in zip(shapes[:3], dtypes, strict=False)]
    results = list(map(file.tensor, shapes, dtypes))
    options = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    file.operator(
        "WHILE", [*first, file.input(shapes[3], "float32")], results, "WhileOptions", **options
    )
    file.subgraph.outputs = [results[1]]

    file.begin_subgraph()
    time, *_ = list(map(file.input, shapes, dtypes))
    file.subgraph.outputs = [apply("LESS", [time, file.constant(np.int32(STEPS))], (), "bool")]

    file.begin_subgraph()
    time, written, total, source = map(file.input, shapes, dtypes)
    following = apply("ADD", [time, file.constant(np.int32(stride))], (), table="AddOptions")
    element = apply("GATHER", [source, time], (WIDTH,), "float32", "GatherOptions")
    total = apply("ADD", [total, element], (WIDTH,), "float32", "AddOptions")
    size = join([apply("RESHAPE", [time, (1,)], (1,)), (-1,)], (2,))
    begin = join([apply("RESHAPE", [following, (1,)], (1,)), (0,)], (2,))
    parts = [
        apply("SLICE", [written, (0, 0), size], (1, WIDTH), "float32"),
        apply("RESHAPE", [total, (1, WIDTH)], (1, WIDTH), "float32"),
        apply("SLICE", [written, begin, (-1, -1)], (1, WIDTH), "float32"),
    ]
    file.subgraph.outputs = [following, join(parts, shapes[1], "float32"), total, source]
    return file


@pytest.mark.parametrize(
    "options",
    [{}, {"target": "cortex-m4"}, {"debug": True}, {"optimize": "ram"}, {"updatable": True}],
)
def test_a_loop_writes_its_sequence_in_place(options):
    x = np.random.default_rng(0).normal(size=(STEPS, WIDTH)).astype(np.float32)
    model = assert_matches_reference(load(sequence_file()), [[x]], **options)
    with me.Engine(model) as engine:
        assert_same(engine(x), x.cumsum(0))
    program = model._program
    (loop,) = [item for item in program.main.items if isinstance(item, Loop)]
    (update,) = [step for step in loop.body.steps() if step.outputs[0].shape == (STEPS, WIDTH)]
    assert program.places[update.inputs[0]] == program.places[update.outputs[0]]


def test_the_file_with_a_loop_means_the_same_to_litert():
    x = np.arange(STEPS * WIDTH, dtype=np.float32).reshape(STEPS, WIDTH)
    assert_same(oracles.litert_reference(sequence_file().bytes(), [[x]])[0][0], x.cumsum(0))


def test_slices_that_change_the_sequences_length_are_unrolled_if_the_count_is_known():
    file, x = sequence_file(stride=3), np.arange(STEPS * WIDTH, dtype="f").reshape(STEPS, WIDTH)
    test = file.subgraph = file.model.subgraphs[1]
    test.operators[0].inputs[1] = file.constant(np.int32(1))
    assert_same(Evaluator(load(file))(x)[0], np.concatenate([x[:1], np.zeros_like(x[3:])]))
    main = file.subgraph = file.model.subgraphs[0]
    main.operators[0].inputs[0] = file.input((), "int32")
    with pytest.raises(me.Error, match="subgraph 2: node 10 .* sizes depend on input data"):
        load(file)


def branch_file(flag=None):
    file = TfliteFile()
    condition = file.input((1,), "bool") if flag is None else file.constant(np.array([flag]))
    operands, result = [condition, file.input((3,), "float32")], file.output((3,), "float32")
    file.operator("IF", operands, [result], "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    for kind in ("NEG", "SQUARE"):
        file.begin_subgraph()
        file.operator(kind, [file.input((3,), "float32")], [file.output((3,), "float32")])
    return file


def test_a_branch_takes_the_arm_that_tflite_micro_takes():
    samples = [[np.array([flag]), np.float32([1, -2, 3])] for flag in (True, False, True)]
    with me.Engine(me.compile(load(branch_file()))) as engine:
        for inputs, [right] in zip(
            samples, oracles.tflite_micro(branch_file().bytes(), samples), strict=True
        ):
            assert_same(engine(*inputs), right)


def test_a_constant_condition_leaves_only_its_arm():
    assert [node.op for node in load(branch_file(False)).nodes][:1] == [ops.Unary("square")]


def test_a_subgraph_that_calls_itself_is_refused():
    file = branch_file()
    file.subgraph.operators = []
    operands = [file.constant(np.array([False])), *file.subgraph.inputs]
    file.operator(
        "IF", operands, file.subgraph.outputs, "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    with pytest.raises(me.Error, match=f"deeper than the limit of {MAX_NESTING}"):
        load(file)


def loop(emit, operands, condition, body):
    op = ops.While(subgraph(emit, operands, condition), subgraph(emit, operands, body))
    return emit.several(op, *operands)


def positive(emit, count, *_):
    return [emit(ops.Binary("greater"), count, emit.constant(0))]


def less_one(emit, count):
    return emit(ops.Add(), count, emit.constant(-1))


def assert_gives(write, expected):
    """`write` takes a count and two int32[3], for which `expected` has the results by count."""
    inputs = [variable(shape, "int32") for shape in ((), (3,), (3,))]
    emit = Emitter(Draft(), "test")
    ports = (
        [Port(f"t{i}", t) for i, t in enumerate(each)] for each in (inputs, write(emit, *inputs))
    )
    graph = Graph("model", *map(tuple, ports), tuple(emit.draft.nodes))
    samples = [
        [np.array(n, np.int32), np.int32([1, 2, 3]), np.int32([10, 20, 30])] for n in expected
    ]
    with me.Engine(assert_matches_reference(graph, samples)) as engine:
        for inputs, right in zip(samples, expected.values(), strict=True):
            assert [result.tolist() for result in engine(*inputs)] == right


def test_carried_values_may_trade_places():
    def write(emit, *operands):
        return loop(emit, operands, positive, lambda e, n, a, b: [less_one(e, n), b, a])[1:]

    same, swapped = [[1, 2, 3], [10, 20, 30]], [[10, 20, 30], [1, 2, 3]]
    assert_gives(write, {0: same, 1: swapped, 4: same})


def test_a_value_is_not_replaced_while_the_body_still_needs_it():
    def body(emit, count, a, b):
        total, reversed_ = emit(ops.Add(), a, b), emit(ops.Slice(((2, -1, -1),)), a)
        return [less_one(emit, count), total, reversed_]

    expected = {1: [[11, 22, 33], [3, 2, 1]], 2: [[14, 24, 34], [33, 22, 11]]}
    assert_gives(lambda emit, *operands: loop(emit, operands, positive, body)[1:], expected)


def test_loops_and_branches_nest():
    def inner(emit, count, a, b):
        return [less_one(emit, count), emit(ops.Add(), a, b)]

    def body(emit, count, a, b):
        odd = emit(ops.Cast("bool"), emit(ops.Binary("floor_mod"), count, emit.constant(2)))
        adding = subgraph(
            emit, [count, a, b], lambda e, *given: loop(e, given, positive, inner)[1:]
        )
        keeping = subgraph(emit, [count, a, b], lambda e, *given: given[1:2])
        return [less_one(emit, count), emit(ops.If(adding, keeping), odd, count, a, b)]

    expected = {0: [0, [1, 2, 3]], 4: [0, [41, 82, 123]], 5: [0, [91, 182, 273]]}
    assert_gives(lambda emit, *operands: loop(emit, operands, positive, body), expected)


def test_a_condition_may_be_a_carried_value():
    def body(emit, going, count, a):
        count = less_one(emit, count)
        return [*positive(emit, count), count, emit(ops.Add(), a, a)]

    def write(emit, count, a, _):
        return loop(emit, [*positive(emit, count), count, a], lambda e, going, *_: [going], body)[
            1:
        ]

    assert_gives(write, {0: [0, [1, 2, 3]], 3: [0, [8, 16, 24]]})
