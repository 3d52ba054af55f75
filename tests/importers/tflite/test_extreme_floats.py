"""Infinities, NaN and overflow in a float model give what they give in TFLite Micro."""

from functools import cache

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import Case, load
from tests.importers.tflite.test_operators import written
from tests.importers.tflite.test_state import lstm, state_tensor
from tests.support import oracles
from tests.support.pooled import pooled

MAX = np.finfo(np.float32).max
ODD = np.float32([np.inf, -np.inf, np.nan, -np.nan, MAX, -MAX, 0, -0.0, 1, 0.1, -2.5, 1e30, -1e-30])
TARGETS = ("host", "cortex-m4", "cortex-m55")

FUSING = ("ADD", "SUB", "MUL", "DIV")
BINARY = ("MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_DIV", "POW")
UNARY = ("RELU", "RELU6", "LEAKY_RELU", "ELU", "LOGISTIC", "TANH", "EXP", "LOG", "SQRT", "RSQRT")
UNARY += ("ABS", "NEG", "SQUARE", "FLOOR", "CEIL", "ROUND")
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "ADD_N", "CUMSUM")
LAYERS += ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D", "MEAN", "SUM", "SOFTMAX", "LOG_SOFTMAX")
SEARCHES = ("REDUCE_MAX", "REDUCE_MIN", "ARG_MAX", "ARG_MIN")


def assert_alike(given, right, message=""):
    """Each element by itself, so that a large one does not hide an error in the others."""
    np.testing.assert_allclose(given, right, rtol=1e-4, atol=1e-4, err_msg=str(message))


def elementwise(kind, code=0, as_constants=False):
    """Each odd value, with each other."""
    c = Case(kind, "float32", code)
    make = c.constant if as_constants else lambda values: c.input(values=values)
    values = [each.ravel() for each in np.meshgrid(ODD, ODD)][: 1 if kind in UNARY else 2]
    if kind == "FLOOR_DIV":  # TFLite Micro ends the run at a divisor of zero
        values[1] = np.where(values[1] == 0, np.float32(3), values[1])
    if kind in FUSING:
        c.write(list(map(make, values)), kind.title(), fusedActivationFunction=code)
    elif kind == "LEAKY_RELU":
        c.write(list(map(make, values)), "LeakyRelu", alpha=0.2)
    else:
        c.write(list(map(make, values)))
    return c


def planted(kind, seed, value):
    """One odd value is enough: which of several overflows first depends on the order of a sum."""
    c = written(kind, "float32", seed)
    c.values[0].flat[c.rng.integers(c.values[0].size)] = value
    return c


def search(kind, axes):
    """Each row is three of a few values, in every order."""
    c, few = Case(kind, "float32"), np.float32([np.nan, -np.inf, np.inf, 1])
    rows = np.stack(np.meshgrid(few, few, few), 1).reshape(4, 3, 16)
    if len(axes) > 1:  # with a gap between them, which only the reference kernel takes
        rows = rows.reshape(2, 2, 3, 16).swapaxes(1, 2).swapaxes(0, 1)
    if kind.startswith("ARG"):
        c.write([c.input(values=rows), c.ints(axes)], kind.title().replace("_", ""), dtype="int32")
    else:
        c.write([c.input(values=rows), c.ints(axes)], "Reducer")
    return c


ELEMENTWISE = [(kind, code) for kind in FUSING for code in range(4)]
ELEMENTWISE += [(kind, 0) for kind in (*BINARY, *UNARY)]


@cache
def answered():
    """Each case, its graph and the oracle's answer."""
    cases = [elementwise(*each) for each in ELEMENTWISE]
    cases += [planted(kind, seed, x) for kind in LAYERS for seed, x in enumerate(ODD[:3])]
    cases += [planted("FULLY_CONNECTED", 5, x) for x in ODD[:3]]  # its weights are an input
    cases += [search(kind, [1]) for kind in SEARCHES] + [search(k, [0, 2]) for k in SEARCHES[:2]]
    graphs = [load(case.file) for case in cases]
    return [(c, graph, c.answers(graph)[0]) for c, graph in zip(cases, graphs, strict=True)]


def test_the_references_agree():
    for case, graph, right in answered():
        assert_alike(Evaluator(graph)(*case.values)[0], right, case)


def test_folded_constants_agree():
    for each, (case, _, right) in zip(ELEMENTWISE, answered(), strict=False):
        (folded,) = load(elementwise(*each, as_constants=True).file).results
        assert_alike(folded.value, right, case)


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernels_agree(target):
    graph, inputs = pooled([(graph, case.values) for case, graph, _ in answered()])
    with me.Engine(me.compile(graph, target=target)) as engine:
        for given, (case, _, right) in zip(engine(*inputs), answered(), strict=True):
            assert_alike(given, right, case)


def assert_runs_alike(c, samples, targets=("host",)):
    graph, subgraph = load(c.file), c.file.subgraph
    subgraph.tensors[subgraph.outputs[0]].shape = list(graph.results[0].shape)
    answers = oracles.tflite_micro(c.file.bytes(), [[x] for x in samples])
    for target in targets:
        reference = Evaluator(graph)
        with me.Engine(me.compile(graph, target=target)) as engine:
            for x, [right] in zip(samples, answers, strict=True):
                assert_alike(reference(x)[0], right)
                assert_alike(engine(x), right, target)
    return answers


def chain(c, shape, kind, *inputs, table=None, **options):
    result = c.file.tensor(shape, "float32")
    c.file.operator(kind, inputs, [result], table and f"{table}Options", **options)
    return result


def test_a_row_that_a_mask_hides_entirely_has_equal_probabilities():
    c = Case("SOFTMAX", "float32")
    mask = np.where(np.tri(6, k=-1), 0, -np.inf).astype(np.float32)
    c.write([chain(c, (6, 6), "ADD", c.input(6, 6), c.constant(mask))], "Softmax", beta=1.0)
    [[shares]] = assert_runs_alike(c, c.values, TARGETS)
    assert_alike(shares[0], 1 / 6)


@pytest.mark.parametrize(("kind", "value"), [("RELU", MAX), ("NEG", -MAX)])
def test_an_overflow_stays_finite_when_the_next_operator_is_fused(kind, value):
    c = Case(kind, "float32")
    x, weights = c.input(values=np.float32([[1e30] * 8])), np.full((8, 8), 1e10, np.float32)
    c.write([chain(c, (1, 8), "FULLY_CONNECTED", x, c.constant(weights), table="FullyConnected")])
    [[given]] = assert_runs_alike(c, c.values, ("cortex-m4",))
    assert (given == value).all()


def test_a_fused_normalisation_clamps_a_variance_that_overflows():
    c = Case("MUL", "float32")
    x = c.input(values=np.float32([[1e25, -3e24, *range(6)], range(8)]))
    squares = chain(c, (2, 8), "SQUARE", x)
    mean = chain(c, (2, 1), "MEAN", squares, c.ints([1]), table="Reducer", keepDims=True)
    raised = chain(c, (2, 1), "ADD", mean, c.constant(np.float32([1e-6])))
    c.write([x, chain(c, (2, 1), "RSQRT", raised)])
    assert len(me.compile(load(c.file))._program.schedule) == 1
    [[given]] = assert_runs_alike(c, c.values, TARGETS)
    assert given[0, 0] > 1e5


@pytest.mark.parametrize("value", ODD[:3])
def test_an_lstm_takes_an_odd_input(value):
    c = lstm("float32", 3, clip=0.7)
    c.values[0][0, 1, 0] = value
    assert_runs_alike(c, c.values * 2)


@pytest.mark.parametrize("code", range(4))
def test_the_activation_of_svdf_takes_a_nan_to_a_bound(code):
    c = Case("SVDF", "float32")
    x = c.input(values=np.float32([[np.nan, 1], [np.inf, 1], [2, 1]]))
    weights = [c.layer(x, 4, 2, bias=False)[0] for _ in range(2)]
    state = state_tensor(c, (3, 8), "float32", {})
    c.write(
        [x, *weights, c.constant(np.ones(4, np.float32)), state],
        "SVDF",
        rank=1,
        fusedActivationFunction=code,
    )
    assert_runs_alike(c, c.values)
