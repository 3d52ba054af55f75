"""Variables, SVDF and the LSTM, over several runs."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import QUANTIZED, Case, load
from tests.support import oracles
from tests.support.graphs import assert_matches_reference, assert_same


def state_tensor(c, shape, dtype, quantization):
    index = c.file.tensor(shape, dtype, **quantization)
    c.file.subgraph.tensors[index].isVariable = True
    return index


def assert_runs_as_tflite_micro(c, runs=5, **options):
    """Also after a reset, which must bring back the first state."""
    graph, subgraph = load(c.file), c.file.model.subgraphs[0]
    for index, port in zip(subgraph.outputs, graph.outputs, strict=True):
        subgraph.tensors[index].shape = list(port.tensor.shape)
    samples = [[c.draw(x.shape, x.dtype.name, {}) for x in c.values] for _ in range(runs)]
    answers = oracles.tflite_micro(c.file.bytes(), samples)
    with me.Engine(assert_matches_reference(graph, samples, **options)) as engine:
        for _ in range(2):
            for inputs, [right] in zip(samples, answers, strict=True):
                assert_same(engine(*inputs), right)
            engine.reset_state()


def lstm(scheme, steps, time_major=False, clip=0.0, cell_scale=2**-11, **options):
    c, units = Case("UNIDIRECTIONAL_SEQUENCE_LSTM", scheme, steps), 6
    x, quantized = c.input(*((steps, 2) if time_major else (2, steps)), 5), scheme in QUANTIZED
    own = c.quantization(1)
    hidden = state_tensor(c, (2, units), scheme, own)
    cell_type = ("int16", {"scale": cell_scale}) if quantized else (scheme, {})
    from_input, biases = zip(
        *(c.layer(x, units, 5, per_channel=False) for _ in range(4)), strict=True
    )
    from_hidden = [
        c.layer(hidden, units, units, per_channel=False, bias=False)[0] for _ in range(4)
    ]
    inputs = [x, *from_input, *from_hidden, -1, -1, -1, *biases, -1, -1, hidden]
    inputs += [state_tensor(c, (2, units), *cell_type), -1, -1, -1, -1]
    options = {"fusedActivationFunction": 4, "timeMajor": time_major, "cellClip": clip} | options
    c.write(inputs, "UnidirectionalSequenceLSTM", out=own, **options)
    return c


@pytest.mark.parametrize("scheme", ["float32", "int8", "int16"])
@pytest.mark.parametrize(
    "form", [(4, False, 0.0, 2**-11), (3, True, 0.7, 2**-15), (1, False, 10.0, 2**-12)]
)
def test_an_lstm_carries_its_state(scheme, form):
    assert_runs_as_tflite_micro(lstm(scheme, *form))


def test_an_lstm_whose_state_the_model_fills_starts_anew_in_each_run():
    c = lstm("float32", 3)
    fresh = Evaluator(load(c.file))(*c.values)[0]
    operators = c.file.subgraph.operators
    for state in operators[0].inputs[18:20]:
        c.file.operator("FILL", [c.ints([2, 6]), c.constant(np.float32(0))], [state])
    operators.append(operators.pop(0))
    run = Evaluator(load(c.file))
    for _ in range(2):
        assert_same(run(*c.values)[0], fresh)


def test_a_variable_tensor_that_another_operator_reads_is_refused():
    c = lstm("float32", 2)
    c.file.operator(
        "NEG", c.file.subgraph.operators[0].inputs[18:19], [c.file.output((), "float32")]
    )
    with pytest.raises(me.Error, match="must belong to one recurrent layer alone"):
        load(c.file)


def test_an_lstm_runs_on_a_core():
    assert_runs_as_tflite_micro(lstm("int8", 4), target="cortex-m4")


def test_an_integer_lstm_with_another_activation_is_refused():
    with pytest.raises(me.Error, match="export it in float"):
        load(lstm("int8", 2, fusedActivationFunction=1).file)


@pytest.mark.parametrize(
    "form",
    [
        ("float32", "float32", 2, 3),
        ("int8", "int16", 1, 4),
        ("int8", "int16", 2, 1),
        ("int8", "int8", 2, 3),
        ("int8", "int8", 1, 4, -23),
    ],
)
def test_svdf_remembers_its_last_inputs(form):
    assert_runs_as_tflite_micro(svdf(*form))


def svdf(scheme, state, rank, memory, zero_point=0, seed=0):
    c = Case("SVDF", scheme, seed)
    x = c.input(2, 7)
    feature, _ = c.layer(x, 6, 7, per_channel=False, bias=False)
    kept, own = c.quantization(12, state, zero_point), c.quantization(1, state, 0)
    taps, bias = c.draw((6, memory), state, own), c.draw((6 // rank,), "float32", {})
    if own:
        taps, scale = taps // 4, np.float32(kept["scale"]) * np.float32(own["scale"])
        bias = c.constant((bias / scale).astype(np.int32), scale=scale)
    else:
        bias = c.constant(bias)
    inputs = [
        x,
        feature,
        c.constant(taps, **own),
        bias,
        state_tensor(c, (2, 6 * memory), state, kept),
    ]
    c.write(inputs, "SVDF", out=8, rank=rank, fusedActivationFunction=1)
    return c


def handle(file, name):
    index = file.tensor((), "resource")
    file.operator("VAR_HANDLE", [], [index], "VarHandleOptions", sharedName=name)
    return index


@pytest.mark.parametrize("scheme", ["int8", "float32"])
def test_variables_start_as_call_once_sets_them_and_may_trade_values(scheme):
    c = Case("CONCATENATION", scheme)
    file, x = c.file, c.same(1, 4)
    file.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)
    handles = [handle(file, name) for name in "abcd"]
    read = [file.tensor((1, 4), scheme, **c.shared) for _ in handles]
    for resource, value in zip(handles, read, strict=True):
        file.operator("READ_VARIABLE", [resource], [value])
    for resource, value in zip(handles, (read[1], read[0], x), strict=False):
        file.operator("ASSIGN_VARIABLE", [resource, value], [])
    c.write(read, "Concatenation")
    file.begin_subgraph()
    for name in "abcd":
        first = file.constant(c.draw((1, 4), scheme, c.shared), **c.shared)
        file.operator("ASSIGN_VARIABLE", [handle(file, name), first], [])
    assert len(load(file).states) == 3  # the last is never assigned, and so is a constant
    assert_runs_as_tflite_micro(c)


@pytest.mark.parametrize(
    ("scheme", "read_at", "assigned_at"),
    [("int8", -37, -37), ("int8", 5, 90), ("int16", 0, 0), ("float32", 0, 0), ("int32", 0, 0)],
)
def test_a_variable_that_nothing_has_set_holds_its_zero_point(scheme, read_at, assigned_at):
    c = Case("RESHAPE", scheme)
    file, own = c.file, c.quantization(4, zero_point=read_at)
    x = c.input(1, 4, quantization=own and own | {"zero_point": assigned_at})
    resource, old = handle(file, "held"), file.tensor((1, 4), scheme, **own)
    file.operator("READ_VARIABLE", [resource], [old])
    file.operator("ASSIGN_VARIABLE", [resource, x], [])
    c.write([old, c.ints([4])], out=own)
    assert Evaluator(load(file))(*c.values)[0].tolist() == [assigned_at] * 4
    assert_runs_as_tflite_micro(c)


def test_a_variable_that_only_a_branch_knows_starts_at_its_zero_point():
    file, own = Case("IF", "int8").file, {"scale": 0.1, "zero_point": -37}
    operands = [file.input((1,), "bool"), file.input((2,), **own)]
    arms = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    file.operator("IF", operands, [file.output((2,), **own)], "IfOptions", **arms)
    for assigns in (True, False):
        file.begin_subgraph()
        x, resource = file.input((2,), **own), handle(file, "held")
        file.operator("READ_VARIABLE", [resource], [file.output((2,), **own)])
        if assigns:
            file.operator("ASSIGN_VARIABLE", [resource, x], [])
    samples = [[np.array([n == 1]), np.int8([n, -n])] for n in range(3)]
    with me.Engine(me.compile(load(file))) as engine:
        given = [[engine(*inputs).tolist()] for inputs in samples]
    assert given == np.array(oracles.tflite_micro(file.bytes(), samples)).tolist()
    assert given == [[[-37, -37]], [[-37, -37]], [[1, -1]]]


def test_a_branch_can_assign_a_variable():
    file = Case("IF", "float32").file
    flag, x = file.input((1,), "bool"), file.input((2,), "float32")
    file.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=3)
    resource = handle(file, "held")
    file.operator(
        "IF", [flag, resource, x], [], "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    file.operator("READ_VARIABLE", [resource], [file.output((2,), "float32")])
    for assigns in (True, False):
        file.begin_subgraph()
        operands = [file.input((), "resource"), file.input((2,), "float32")]
        if assigns:
            file.operator("ASSIGN_VARIABLE", operands, [])
    file.begin_subgraph()
    file.operator("ASSIGN_VARIABLE", [handle(file, "held"), file.constant(np.float32([7, 8]))], [])
    with me.Engine(me.compile(load(file))) as engine:
        given = [engine(np.array([n == 1]), np.float32([n, -n])).tolist() for n in range(3)]
    assert given == [[7, 8], [1, -1], [1, -1]]
