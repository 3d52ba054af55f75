import sys
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

import micro_engine as me
from examples.digits import train
from micro_engine import ops
from micro_engine.graph import Emitter, Evaluator, State
from micro_engine.ops.control import subgraph
from micro_engine.ops.recurrent import scan
from micro_engine.quantization import Request, quantize_graph
from tests.support.commands import ROOT, run
from tests.support.graphs import (
    Sketch,
    assert_matches_reference,
    kernel_names,
    variable,
)
from tests.support.quantizing import constant, decibels, in_float, kinds, real, samples_for, weights

MODES = ["int8", "int16x8"]
DIGITS = train.HERE / "digits_float32.tflite"


def check(graph, mode="int8", least=25, samples=None):
    samples = samples or samples_for(graph)
    result = quantize_graph(graph, samples, Request(mode=mode))
    assert min(decibels(graph, result.graph, samples)) > least
    return result


def test_digits_lose_under_one_point_in_c_and_run_on_the_kernels_of_the_int8_file(tmp_path):
    training, (images, labels) = train.load_data()
    me.dump(me.quantize(DIGITS, training.images[:200], io="int8"), tmp_path / "digits.json")
    with me.Engine(me.compile(tmp_path / "digits.json")) as engine:
        chosen = [engine(engine.quantize(0, image[None])).argmax() for image in images]
    with me.Engine(me.compile(DIGITS)) as engine:
        in_floats = [engine(image[None]).argmax() for image in images]
    assert np.mean(chosen == labels) > np.mean(in_floats == labels) - 0.01

    def families(path):
        return [name.split("_")[:2] for name in kernel_names(me.compile(path, target="cortex-m4"))]

    assert families(tmp_path / "digits.json") == families(train.HERE / "digits.tflite")


def test_the_benchmark_finds_a_cnn_within_a_decibel_of_onnx_runtimes_quantizer(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        cnn (float[1, 2, 8, 8] x) => (float[1, 10] y) {
            sums = Conv(x, filters)
            rectified = Relu(sums)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(rectified)
            flat = Flatten(pooled)
            y = Gemm<transB = 1>(flat, matrix)
        }""")
    for name, shape in (("filters", (8, 2, 3, 3)), ("matrix", (10, 72))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights(*shape).value, name))
    onnx.save(model, tmp_path / "cnn.onnx")
    printed = run(sys.executable, ROOT / "benchmarks/quantization.py", tmp_path / "cnn.onnx")
    (row,) = [line for line in printed.splitlines() if line.endswith("calibration")]
    theirs, narrow, wide = map(float, row.split()[:3])
    assert 30 < theirs < narrow + 1 < wide


def test_batch_norm_and_relu_fold_into_a_layer_with_symmetric_weights_for_each_channel():
    sketch = Sketch()
    y = sketch.add(ops.Conv2D(), real(1, 6, 6, 3), weights(4, 3, 3, 3))
    y = sketch.add(ops.Binary("mul"), y, constant([0.5, 1, -2, 3]))
    sketch.add(ops.Relu(), sketch.add(ops.Add(), y, constant([0, 1, 2, -1])))
    graph = check(sketch.graph(), least=32).graph
    assert kinds(graph) == ["Quantize", "Conv2D", "Dequantize"]
    layer = graph.nodes[1]
    assert (layer.op.activation, layer.output.type.zero_point) == ("relu", -128)
    assert np.abs(layer.inputs[1].value.astype(int)).max(axis=(1, 2, 3)).tolist() == [127] * 4
    assert layer.inputs[1].type.quantization.zero_points == (0,) * 4


def test_a_layer_before_pooling_and_relu_spends_no_steps_below_zero():
    sketch = Sketch()
    y = sketch.add(ops.Conv2D(), real(1, 6, 6, 3), weights(4, 3, 3, 3))
    sketch.add(ops.Relu(), sketch.add(ops.Reshape((1, -1)), sketch.add(ops.MaxPool2D(), y)))
    graph = check(sketch.graph(), least=35).graph
    assert kinds(graph) == ["Quantize", "Conv2D", "MaxPool2D", "Reshape", "Dequantize"]
    (shared,) = {node.output.type.quantization for node in graph.nodes[1:-1]}
    assert shared.zero_points == (-128,)


@pytest.mark.parametrize("mode", MODES)
def test_every_operator_with_an_integer_form_gets_it_and_runs_in_c(mode):
    sketch = Sketch()
    add = sketch.add
    # An input that is only moved to an output would stay float.
    x, y = (add(ops.Unary("neg"), real(1, 4, 4, 4)) for _ in range(2))
    positive = add(ops.Add(), add(ops.Unary("square"), y), constant(2))
    for name in ("abs", "elu", "gelu", "hard_swish", "leaky_relu", "logistic", "sin", "tanh"):
        add(ops.Unary(name), x)
    for name in ("sub", "mul", "maximum", "squared_difference", "prelu"):
        add(ops.Binary(name), x, y)
    for name in ("mean", "sum", "max"):
        add(ops.Reduce(name, (1, 2)), x)
    add(ops.Binary("div"), x, add(ops.Unary("sqrt"), positive))
    add(ops.Binary("div"), x, constant(3))
    add(ops.Binary("minimum"), x, constant(1e9))
    add(ops.Conv2D(activation="relu6"), x, weights(4, 3, 3, 1), constant([0, 2, 4, 6]))
    add(ops.MatMul(), x, y)
    add(ops.AveragePool2D(), x)
    add(ops.Pad(((0, 0), (1, 1), (0, 0), (0, 0)), value=-5.0), add(ops.Transpose((0, 2, 1, 3)), x))
    add(ops.Resize("bilinear"), x, constant([0, 0.5, 2.5]), constant([1.25]))
    add(ops.Softmax(), x)
    add(ops.Concatenate(), add(ops.Unary("abs"), y), x, constant(np.full((1, 4, 4, 1), 3)))
    add(ops.Relu("relu_n1_to_1"), x)
    graph = sketch.graph()
    result = check(graph, mode, least={"int8": 25, "int16x8": 45}[mode])
    assert (in_float(result.graph), result.notes) == ([], [])
    assert_matches_reference(result.graph)


@pytest.mark.parametrize(
    ("op", "mode", "reason"),
    [
        (ops.Binary("pow"), "int8", "pow cannot be quantised"),
        (ops.Binary("div"), "int8", "rounded to zero"),
        (ops.LogSoftmax(), "int16x8", "no int16 form"),
    ],
)
def test_an_operator_without_an_integer_form_stays_float_with_a_note(op, mode, reason, caplog):
    sketch = Sketch()
    y = sketch.add(ops.FullyConnected("relu"), real(1, 8), weights(8, 8), constant([4] * 8))
    y = sketch.add(op, *[y, sketch.add(ops.Unary("logistic"), y)][: 1 + hasattr(op, "function")])
    sketch.add(ops.FullyConnected(), y, weights(4, 8))
    graph = sketch.graph()
    quantized = me.quantize(graph, samples_for(graph), mode=mode)
    assert in_float(quantized) == [type(op).__name__]
    assert min(decibels(graph, quantized, samples_for(graph))) > 25
    (note,) = caplog.messages
    assert "stays float" in note
    assert reason in note


@pytest.mark.parametrize("hidden", [-1e9, -np.inf])
@pytest.mark.parametrize("by_select", [False, True])
def test_an_attention_mask_does_not_swallow_the_logits(hidden, by_select):
    sketch, seen = Sketch(), np.tri(6, dtype=bool)
    y = sketch.add(ops.MatMul(), real(6, 4), real(4, 6))
    if by_select:
        y = sketch.add(ops.Select(), constant(seen, bool), y, constant(hidden))
    else:
        y = sketch.add(ops.Add(), y, constant(np.where(seen, 0, hidden)))
    sketch.add(ops.Softmax(), y)
    assert in_float(check(sketch.graph()).graph) == []


def test_values_that_are_not_finite_stay_float():
    sketch, x = Sketch(), real(1, 16)
    is_positive = sketch.add(ops.Binary("greater"), x, constant(0))
    sketch.add(ops.Select(), is_positive, sketch.add(ops.Unary("log"), x), constant(0))
    result = check(sketch.graph(), least=100)
    assert "not all finite" in result.notes[0]


def test_an_overflow_that_was_clamped_stays_float_too():
    sketch, x = Sketch(), real(2)
    clamped = sketch.add(ops.Add(finite=True), sketch.add(ops.Unary("exp"), x), x)
    sketch.add(ops.Unary("sign"), clamped)
    result = quantize_graph(sketch.graph(), [(np.float32([1, 100]),)], Request())
    assert ["not all finite" in note for note in result.notes] == [True] * 3


@pytest.mark.parametrize(("least", "left"), [(1e-6, ["Unary"]), (0.2, [])])
def test_a_logarithm_stays_float_if_its_input_comes_near_zero(least, left):
    sketch, x = Sketch(), real(32)
    sketch.add(ops.Unary("neg"), sketch.add(ops.Unary("log"), x))
    sketch.add(ops.Unary("abs"), x)
    samples = [(np.geomspace(least, 1, 32, dtype=np.float32),)]
    assert in_float(check(sketch.graph(), least=35, samples=samples).graph) == left


@pytest.mark.parametrize(("gap", "left"), [(10, []), (40, ["LogSoftmax"])])
def test_log_softmax_stays_float_if_its_fixed_scale_would_clip(gap, left):
    sketch = Sketch()
    sketch.add(ops.LogSoftmax(), real(8))
    samples = [(np.linspace(0, gap, 8, dtype=np.float32),)]
    assert in_float(check(sketch.graph(), least=35, samples=samples).graph) == left


def test_an_embedding_keeps_the_rows_that_no_sample_picked():
    sketch = Sketch()
    rows = sketch.add(ops.Gather(), constant([[1, -1], [8, 5]]), variable((1,), "int32"))
    sketch.add(ops.Binary("maximum"), sketch.add(ops.Unary("neg"), rows), rows)
    graph = me.quantize(sketch.graph(rows, *sketch.graph().results), [[0]])
    assert graph.nodes[0].inputs[0].dtype == "int8"
    np.testing.assert_allclose(Evaluator(graph)(np.array([1], np.int32))[0], [[8, 5]], atol=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_dead_and_faint_filters_keep_their_bias(mode):
    sketch, filters = Sketch(), weights(3, 8).value * [[1], [0], [1e-12]]
    sketch.add(ops.FullyConnected(), real(1, 8), constant(filters), constant([0, 3, -2]))
    (y,) = Evaluator(check(sketch.graph(), mode).graph)(np.ones((1, 8), np.float32))
    np.testing.assert_allclose(y[0, 1:], [3, -2], atol=0.02)


def test_a_deep_sum_does_not_overflow():
    sketch, depth = Sketch(), 100_000
    sketch.add(ops.FullyConnected(), real(1, depth), constant(np.ones((1, depth))))
    check(sketch.graph(), least=35, samples=[(np.ones((1, depth), np.float32),)])


def test_the_bias_makes_up_for_the_mean_error_of_the_filters():
    """All weights but the first round to 0, which would lose 0.3 of the sum."""
    sketch = Sketch()
    sketch.add(ops.FullyConnected(), real(1, 101), constant([[1] + [0.003] * 100]))
    check(sketch.graph(), least=45, samples=[(np.ones((1, 101), np.float32),)])


@pytest.mark.parametrize("mode", MODES)
def test_an_lstm_loop_and_its_state_become_integer(mode):
    def step(emit, x, state):
        given = emit(ops.FullyConnected(), x, weights(16, 3), weights(16))
        recalled = emit(ops.FullyConnected(), state[0], weights(16, 4, seed=2))
        return emit.several(ops.LstmCell(), given, recalled, state[1])

    sketch, kept = Sketch(), [real(1, 4), real(1, 4)]
    outputs, last = scan(Emitter(sketch.draft, "lstm"), step, real(1, 5, 3), 1, kept)
    graph = sketch.graph(outputs)
    states = [State(*pair, np.full((1, 4), 0.5, "f")) for pair in zip(kept, last, strict=True)]
    inputs = [port for port in graph.inputs if port.tensor not in kept]
    graph = replace(graph, inputs=tuple(inputs), states=tuple(states))
    quantized = check(graph, mode, 30, samples_for(graph, 12)).graph  # too few to choose int16
    assert in_float(quantized) == []
    assert kinds(quantized).count("Quantize") == 1
    assert [state.current.dtype for state in quantized.states] == [mode.split("x")[0], "int16"]
    assert_matches_reference(quantized, samples_for(quantized, 3))


def test_a_float_counter_stays_float_so_that_its_loop_ends():
    def condition(emit, count, _):
        return [emit(ops.Binary("less"), count, constant(600))]

    def body(emit, count, x):
        return [emit(ops.Add(), count, constant(1)), emit(ops.Unary("neg"), x)]

    sketch, operands = Sketch(), [constant(0), real(4)]
    emit = Emitter(sketch.draft, "loop")
    loop = ops.While(subgraph(emit, operands, condition), subgraph(emit, operands, body))
    emit.several(loop, *operands)
    graph = sketch.graph()
    result = check(graph, samples=samples_for(graph, 1))
    assert in_float(result.graph) == ["While", "Binary", "Add"]
    assert "decides when a loop ends" in result.notes[0]


@pytest.mark.parametrize(("flags", "left"), [((True, False), []), ((True,), ["Binary"] * 2)])
def test_branches_become_integer_only_if_the_samples_reach_both(flags, left):
    sketch, x = Sketch(), real(8)
    emit = Emitter(sketch.draft, "branch")
    then, otherwise = (
        subgraph(emit, [x], lambda inner, x, k=k: [inner(ops.Binary("mul"), x, constant(k))])
        for k in (2, -5)
    )
    emit(ops.If(then, otherwise), variable((), "bool"), x)
    graph, x = sketch.graph(), np.linspace(-1, 1, 8, dtype=np.float32)
    quantized = me.quantize(graph, [(flag, x) for flag in flags])
    assert in_float(quantized) == left
    assert decibels(graph, quantized, [(np.array(False), x)])[0] > 35


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("io", ["int8", "int16"])
def test_edges_take_the_type_that_is_asked_for(mode, io):
    sketch = Sketch()
    sketch.add(ops.FullyConnected(), real(1, 2), constant([[1, -2]]))
    graph = me.quantize(sketch.graph(), np.array([[1, 1], [-1, -1], [0, 1]]), mode=mode, io=io)
    assert len(graph.nodes) == (1 if mode.startswith(io) else 3)
    with me.Engine(me.compile(graph)) as engine:
        y = engine(engine.quantize(0, [[0.5, 0.75]]))
        assert y.dtype == io
        np.testing.assert_allclose(engine.dequantize(0, y), [[-1]], atol=0.03)


GOOD = np.zeros((1, 2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "there are no calibration samples"),
        ("samples.npy", "must be an array, a list or an iterator"),
        ([GOOD, np.zeros(3)], r"sample 1, input 0 'in0': its shape is \[3\], and must be \[1, 2\]"),
        ([GOOD, GOOD, [[0, np.nan]]], r"sample 2, input 0 'in0': it holds nan at \[0, 1\]"),
        ([[1e300, 0]], r"sample 0, .* 1e\+300 at \[0\], which is no finite float32"),
        ([GOOD, (GOOD, GOOD)], "sample 1 must hold an array for each"),
        ([[[0, 1], [2]]], "sample 0, .* rows differ"),
        ([["a", "b"]], "sample 0, .* must hold numbers"),
        ([GOOD, [0, 100]], "sample 1: the float model's output 'out0' is not finite"),
    ],
)
def test_bad_calibration_data_is_refused_by_sample(data, message):
    sketch = Sketch()
    sketch.add(ops.Unary("exp"), real(1, 2))
    with pytest.raises(me.Error, match=message):
        me.quantize(sketch.graph(), data)


def test_an_integer_model_and_an_unknown_mode_are_refused():
    with pytest.raises(me.Error, match="nothing to quantise"):
        me.quantize(train.HERE / "digits.tflite", [])
    with pytest.raises(me.Error, match="mode is 'int4', and must be int8 or int16x8"):
        me.quantize(DIGITS, [], mode="int4")
