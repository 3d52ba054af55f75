"""The fused LSTMs and RNNs that only LiteRT has, over several runs."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.graphs import assert_matches_reference, assert_same, random_inputs
from tests.support.tflite_files import TfliteFile

BATCH, STEPS, DEPTH, UNITS, WIDTH = 2, 3, 5, 6, 4
NONE, RELU, RELU6, TANH, SIGN_BIT = 0, 1, 3, 4, 5


class Layer:
    """Writes one fused layer. With `stored`, its weights are int8 values under that type's name,
    and with "real" they are the floats that those stand for."""

    def __init__(self, stored="real"):
        self.file, self.rng, self.stored = TfliteFile(), np.random.default_rng(0), stored

    def weights(self, *shape):
        values, scale = self.rng.integers(-127, 128, shape, np.int8), self.rng.uniform(2e-3, 6e-3)
        if self.stored == "real":
            return self.file.constant(values * np.float32(scale))
        return self.file.constant(values.view(self.stored), scale=scale)

    def vector(self, size):
        return self.file.constant(self.rng.uniform(-1, 1, size).astype(np.float32))

    def state(self, width):
        index = self.file.tensor((BATCH, width), "float32")
        self.file.subgraph.tensors[index].isVariable = True
        return index

    def sequence(self, time_major):
        return self.file.input(
            (*((STEPS, BATCH) if time_major else (BATCH, STEPS)), DEPTH), "float32"
        )

    def gates(self, features, write, *shape):
        return [-1 if gate == 0 and "coupled" in features else write(*shape) for gate in range(4)]

    def lstm(self, features):
        """One direction's 17 constants, and its two states."""
        width = WIDTH if "projection" in features else UNITS
        hidden = (UNITS,) if "diagonal" in features else (UNITS, width)
        constants = [
            *self.gates(features, self.weights, UNITS, DEPTH),
            *self.gates(features, self.weights, *hidden),
            *(
                self.gates(features, self.weights, UNITS)[:3]
                if "peepholes" in features
                else [-1] * 3
            ),
            *self.gates(features, self.vector, UNITS),
            self.weights(WIDTH, UNITS) if "projection" in features else -1,
            self.vector(WIDTH) if "bias" in features else -1,
        ]
        return constants, [self.state(width), self.state(UNITS)]

    def rnn(self):
        return [
            self.weights(UNITS, DEPTH),
            self.weights(UNITS, UNITS),
            self.vector(UNITS),
            self.state(UNITS),
        ]

    def finish(self, kind, table, inputs, outputs=1, **options):
        results = [self.file.output((), "float32") for _ in range(outputs)]
        options.setdefault("fusedActivationFunction", TANH)
        self.file.operator(kind, inputs, results, f"{table}Options", **options)
        return self.file


def one_way(layer, features, **options):
    constants, states = layer.lstm(features)
    norms = layer.gates(features, layer.vector, UNITS) if "norm" in features else [-1] * 4
    if "step" in features:
        x = layer.file.input((BATCH, DEPTH), "float32")
        return layer.finish("LSTM", "LSTM", [x, *constants, *states, *norms], **options)
    inputs = [layer.sequence(options.get("timeMajor")), *constants, *states, *norms]
    options["diagonalRecurrentTensors"] = "diagonal" in features
    return layer.finish(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", inputs, **options
    )


def both_ways(layer, features, **options):
    x, outputs = layer.sequence(options["timeMajor"]), 2 - options.get("mergeOutputs", 0)
    other = layer.sequence(options["timeMajor"]) if {"linked", "apart"} & {*features} else -1
    if "rnn" in features:
        linked = [layer.weights(UNITS, DEPTH) if "linked" in features else -1 for _ in range(2)]
        kind, inputs = "RNN", [x, *layer.rnn(), *layer.rnn(), other, *linked]
    else:
        (forward, first), (backward, second) = layer.lstm(features), layer.lstm(features)
        linked = [i for _ in range(2) for i in layer.gates(features, layer.weights, UNITS, DEPTH)]
        linked = linked if "linked" in features else [-1] * 8
        kind, inputs = "LSTM", [x, *forward, *backward, *first, *second, other, *linked]
    table = f"BidirectionalSequence{kind}"
    return layer.finish(f"BIDIRECTIONAL_SEQUENCE_{kind}", table, inputs, outputs, **options)


def rnn(layer, features, **options):
    if "step" in features:
        x = layer.file.input((BATCH, DEPTH), "float32")
        return layer.finish("RNN", "RNN", [x, *layer.rnn()], **options)
    inputs = [layer.sequence(options.get("timeMajor")), *layer.rnn()]
    return layer.finish("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", inputs, **options)


def basic(layer, features):
    x, hidden = layer.file.input((BATCH, DEPTH), "float32"), layer.state(UNITS)
    layer.stored = "real"
    constants = layer.weights(4 * UNITS, DEPTH + UNITS), layer.vector(4 * UNITS)
    return layer.finish(
        "LSTM", "LSTM", [x, hidden, *constants, layer.state(UNITS)], 4, kernelType=1
    )


FORMS = [
    (one_way, "projection", {}),
    (one_way, "projection bias", {"projClip": 0.4, "cellClip": 0.5, "timeMajor": True}),
    (one_way, "peepholes", {"cellClip": 0.3}),
    (one_way, "coupled", {}),
    (one_way, "norm", {}),
    (one_way, "coupled peepholes norm projection bias", {}),
    (one_way, "diagonal", {}),
    (one_way, "", {"fusedActivationFunction": RELU}),
    (one_way, "peepholes", {"fusedActivationFunction": RELU6}),
    (one_way, "step", {}),
    (one_way, "step peepholes norm projection", {"fusedActivationFunction": RELU6}),
    (basic, "", {}),
    (both_ways, "", {"timeMajor": True}),
    (both_ways, "peepholes projection", {"timeMajor": False}),
    (both_ways, "coupled linked", {"timeMajor": False}),
    (both_ways, "linked", {"timeMajor": True, "mergeOutputs": True}),
    (both_ways, "apart", {"timeMajor": True}),
    (both_ways, "rnn", {"timeMajor": False, "mergeOutputs": True}),
    (both_ways, "rnn linked", {"timeMajor": True}),
    (both_ways, "rnn apart", {"timeMajor": True}),
    (rnn, "", {"timeMajor": True, "fusedActivationFunction": RELU}),
    (rnn, "", {"fusedActivationFunction": NONE}),
    (rnn, "step", {}),
]


def written(form, stored="real"):
    write, features, options = form
    return write(Layer(stored), features.split(), **options)


def samples_for(graph, runs=3):
    rng = np.random.default_rng(1)
    return [[rng.normal(size=t.shape).astype("f") for _, t in graph.inputs] for _ in range(runs)]


def assert_runs_as(graph, file, oracle=oracles.litert_reference):
    samples, run = samples_for(graph), Evaluator(graph)
    for inputs, answers in zip(samples, oracle(file.bytes(), samples), strict=True):
        for given, right in zip(run(*inputs), answers, strict=True):
            assert_same(given, right)


@pytest.mark.parametrize("stored", ["real", "int8", "uint8"])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{form[0].__name__} {form[1]}")
def test_a_layer_equals_litert_on_its_real_weights(form, stored):
    assert_runs_as(load(written(form, stored)), written(form))


def test_merged_outputs_are_the_two_directions_side_by_side():
    """LiteRT's own merged outputs are wrong for a batch above 1, unless time comes first."""
    apart, merged = (both_ways(Layer(), [], timeMajor=False, mergeOutputs=m) for m in (0, 1))

    def joined(*arguments):
        return [[np.concatenate(each, 2)] for each in oracles.litert_reference(*arguments)]

    assert_runs_as(load(merged), apart, joined)


def test_litert_takes_uint8_weights_for_int8_too():
    files = [written(FORMS[0], stored) for stored in ("int8", "uint8")]
    samples = samples_for(load(files[0]))
    np.testing.assert_array_equal(*(oracles.litert_reference(f.bytes(), samples) for f in files))


@pytest.mark.parametrize("options", [{}, {"target": "cortex-m4"}, {"debug": True}])
@pytest.mark.parametrize("form", [FORMS[5], FORMS[14]], ids=["one way", "both ways"])
def test_a_layer_runs_as_c(form, options):
    graph = load(written(form, "int8"))
    assert_matches_reference(graph, samples_for(graph), **options)


@pytest.mark.parametrize("turns", [1, 3])
def test_a_layer_in_a_loop_keeps_its_state_from_turn_to_turn_and_from_run_to_run(turns):
    layer = Layer()
    file, shapes = layer.file, [(1,), (BATCH, STEPS, UNITS), (BATCH, STEPS, DEPTH)]
    dtypes = "int32", "float32", "float32"
    firsts = [file.constant(np.zeros(*pair)) for pair in zip(shapes[:2], dtypes, strict=False)]
    results = list(map(file.tensor, shapes, dtypes))
    calls = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    file.operator("WHILE", [*firsts, layer.sequence(False)], results, "WhileOptions", **calls)
    file.subgraph.outputs = results[1:2]
    file.begin_subgraph()
    turn, *_ = list(map(file.input, shapes, dtypes))
    file.operator("LESS", [turn, file.constant(np.int32([turns]))], [file.output((1,), "bool")])
    file.begin_subgraph()
    turn, _ = list(map(file.input, shapes[:2], dtypes))
    file.operator("ADD", [turn, file.constant(np.int32([1]))], [file.output((1,), "int32")])
    one_way(layer, []).subgraph.outputs.append(file.subgraph.inputs[-1])
    file.subgraph.tensors[file.subgraph.outputs[1]].shape = list(shapes[1])
    graph = load(file)
    assert len(graph.states) == 2
    assert_runs_as(graph, file, oracles.tflite_micro)
    assert_matches_reference(graph, samples_for(graph))


@pytest.mark.parametrize(
    ("port", "shape", "message"),
    [
        (2, (UNITS + 1, DEPTH), "its gates differ in shape"),
        (10, (1,), "differ in the number of units"),
        (16, (WIDTH, 1), "takes|do not fit|keep each shape"),
        (11, None, "it lacks input 11"),
    ],
)
def test_weights_that_do_not_fit_are_refused(port, shape, message):
    layer = Layer()
    file = one_way(layer, ["peepholes", "projection"])
    file.subgraph.operators[0].inputs[port] = layer.weights(*shape) if shape else -1
    with pytest.raises(me.Error, match=message):
        load(file)


def test_an_activation_that_gives_sign_bits_is_refused():
    with pytest.raises(me.Error, match="SIGN_BIT is not supported"):
        load(rnn(Layer(), [], fusedActivationFunction=SIGN_BIT))


def integer_lstm(features, seed=0, cell_scale=2**-11, **options):
    """With scales as TensorFlow's quantiser gives them. Some gates saturate."""
    file, rng, units = TfliteFile(), np.random.default_rng(seed), 7 + seed % 2 * 9
    width = units if "projection" not in features or "peepholes" in features else WIDTH
    shape = (BATCH,) if "step" in features else (BATCH, STEPS)
    x, own = (
        file.input((*shape, DEPTH), scale=0.03, zero_point=-9),
        {"scale": 0.009, "zero_point": 6},
    )

    def drawn(dtype, most, scale, *size):
        values = rng.integers(-most, most + 1, size, dtype)
        return file.constant(values, scale=scale * rng.uniform(0.5, 1.5))

    def gates(feature, *arguments):
        absent = [
            feature not in ("", *features) or (g, "coupled" in features) == (0, 1) for g in range(4)
        ]
        return [-1 if each else drawn(*arguments) for each in absent]

    states = [file.tensor((BATCH, width), **own), file.tensor((BATCH, units), "int16", cell_scale)]
    for index in states:
        file.subgraph.tensors[index].isVariable = True
    inputs = [
        x,
        *gates("", np.int8, 127, 0.008, units, DEPTH),
        *gates("", np.int8, 127, 0.03, units, width),
        *gates("peepholes", np.int16, 32767, 3e-5, units)[:3],
        *gates("", np.int32, 1 << (24 if "norm" in features else 12), 1e-4, units),
        drawn(np.int8, 127, 0.005, width, units) if "projection" in features else -1,
        drawn(np.int32, 5000, 4e-5, width) if "bias" in features else -1,
        *states,
        *gates("norm", np.int16, 32767, 5e-5, units),
    ]
    kind, table = (
        ("LSTM",) * 2
        if "step" in features
        else ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    )
    outputs = [file.output((), **own)]
    operator = file.operator(
        kind, inputs, outputs, f"{table}Options", fusedActivationFunction=TANH, **options
    )
    operator.intermediates = [file.tensor((), "int16", rng.uniform(3e-4, 9e-4)) for _ in range(4)]
    operator.intermediates.append(file.tensor((), **own | {"scale": 0.0081}))
    return file


INTEGER_FORMS = [
    ("step", {}),
    ("coupled", {"cell_scale": 2**-15}),
    ("peepholes", {"cellClip": 1.5, "cell_scale": 2**-9}),
    ("projection", {"cell_scale": 2**-13}),
    ("projection bias", {"projClip": 0.6}),
    ("norm", {"cell_scale": 2**-10}),
    ("step coupled peepholes norm projection bias", {}),
]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("features", "options"), INTEGER_FORMS)
def test_an_int8_variant_equals_litert_bit_for_bit(features, options, seed):
    file = integer_lstm(features.split(), seed, **options)
    graph, rng = load(file), np.random.default_rng(seed)
    samples, run = [random_inputs(rng, graph) for _ in range(15)], Evaluator(graph)
    answers = oracles.litert_reference(file.bytes(), samples)
    assert len(np.unique(answers)) > 50
    np.testing.assert_array_equal([run(*inputs) for inputs in samples], answers)
    if seed:
        target = "cortex-m0plus" if "norm" in features else "host"
        assert_matches_reference(graph, samples[:3], target=target)
