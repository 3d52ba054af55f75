"""The all-uint8 scheme against LiteRT's reference kernels, bit for bit."""

from functools import cache

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from micro_engine.importers.tflite import uint8
from micro_engine.toolchain import host_compiler
from tests.importers.tflite.case import Case, load
from tests.importers.tflite.cases import WRITERS
from tests.support import oracles
from tests.support.commands import run
from tests.support.detectors import random_anchors, write_post_process
from tests.support.graphs import assert_matches_reference, assert_same
from tests.support.libraries import WARNINGS
from tests.support.pooled import pooled
from tests.support.tflite_files import TfliteFile

KINDS = """
    ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_TO_SPACE_ND CONCATENATION CONV_2D DEPTH_TO_SPACE
    DEPTHWISE_CONV_2D DIV EQUAL FULLY_CONNECTED GATHER GREATER HARD_SWISH L2_NORMALIZATION
    LEAKY_RELU LESS_EQUAL LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL PACK
    PAD PADV2 PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT
    STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK
""".split()  # noqa: SIM905


class Uint8Case(Case):
    """An int8 case, turned into uint8. Its weights get one scale, and a zero point."""

    def __init__(self, kind, seed):
        super().__init__(kind, "int8", seed)
        WRITERS[kind][0](self)
        for tensor in self.file.subgraph.tensors:
            if tensor.type == schema.TensorType.INT8:
                tensor.type = schema.TensorType.UINT8
                tensor.quantization.zeroPoint += 128
                if tensor.buffer:
                    self.file.model.buffers[tensor.buffer].data = (
                        self.file.model.buffers[tensor.buffer].data ^ 0x80
                    )
        self.values = [x.view(np.uint8) ^ 0x80 if x.dtype == np.int8 else x for x in self.values]
        self.oracles = [self._litert]

    def layer(self, source, *shape, axis=0, per_channel=True, bias=True, narrow=False):
        filters, bias = super().layer(source, *shape, axis=axis, per_channel=False, bias=bias)
        self.file.subgraph.tensors[filters].quantization.zeroPoint += self.any(0, -37, 21, 60)
        return filters, bias


@cache
def imported(kind):
    """The last case of FULLY_CONNECTED has weights that are not constant."""
    count = WRITERS[kind][1] - (kind == "FULLY_CONNECTED")
    return [(case, load(case.file)) for case in (Uint8Case(kind, seed) for seed in range(count))]


@pytest.mark.parametrize("kind", KINDS)
def test_an_operator_gives_the_bits_of_litert(kind):
    judged = [(case, graph, case.answers(graph)) for case, graph in imported(kind)]
    assert any(answers for *_, answers in judged)
    for case, graph, answers in judged:
        for given, right in zip(Evaluator(graph)(*case.values), answers or (), strict=False):
            assert_same(given, right, str(case))


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_kernels_compute_the_reference_and_build_without_warnings(target, tmp_path):
    cases = [pair for kind in KINDS for pair in imported(kind)[:2]]
    graph, inputs = pooled([(graph, case.values) for case, graph in cases])
    assert_matches_reference(graph, [inputs], target=target).save(tmp_path)
    if target == "host":
        run(*host_compiler().command, *WARNINGS, "-fsyntax-only", tmp_path / "src/model_kernels.c")


def assert_gives_litert(file, *inputs):
    graph = load(file)
    for index, port in zip(file.subgraph.outputs, graph.outputs, strict=True):
        file.subgraph.tensors[index].shape = list(port.tensor.shape)
    (answers,) = oracles.litert_reference(file.bytes(), [inputs])
    for given, right in zip(Evaluator(graph)(*inputs), answers, strict=True):
        assert_same(given, right, "it differs from LiteRT")
    return graph


EVERY_PAIR = np.indices((256, 256), np.uint8).reshape(2, 1, 256, 256, 1)


# Output scales at which some result depends on whether the ratio of scales is a float32.
TELLING = {
    "ADD": [],
    "SUB": [],
    "MUL": [0.030732791870832443],
    "PRELU": [0.0494832880795002, 0.05259379744529724],
    "CONCATENATION": [0.0173 * ratio for ratio in (0.4, 1.2, 2, 2.8, 6)],
}


@pytest.mark.parametrize("kind", TELLING)
def test_every_pair_of_inputs_rounds_as_in_litert(kind):
    rng, file = np.random.default_rng(0), TfliteFile()
    pair = [file.input(EVERY_PAIR[0].shape, "uint8", *own) for own in ((0.0173, 131), (0.0211, 0))]
    for scale in (*TELLING[kind], *rng.uniform(0.01, 0.06, 8)):
        output = file.output((), "uint8", scale, 120)
        file.operator(kind, pair, [output], None if kind == "PRELU" else f"{kind.title()}Options")
    assert_gives_litert(file, *EVERY_PAIR)


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_every_accumulator_rounds_as_in_litert(kind):
    """Weights of 1 and 200 reach all accumulators in a range, and so both ends of every step.

    The first two scales tell a product of scales in float32 from one in double.
    """
    rng, file = np.random.default_rng(0), TfliteFile()
    x = file.input((1, 256, 256, 2), "uint8", 0.0173, 131)
    table, options = "FullyConnectedOptions", {}
    if kind == "CONV_2D":
        table, options = "Conv2DOptions", {"strideH": 1, "strideW": 1}
    scales = 0.012141424231231213, 0.005568032618612051, *rng.uniform(0.002, 0.02, 10)
    for number, scale in enumerate(np.float32(scales)):
        weights = np.uint8([[31, 230]]).reshape((1, 1, 1, 2) if options else (1, 2))
        filters = file.constant(weights, scale=scale, zero_point=30)
        bias = file.constant(np.int32([77]), scale=scale * np.float32(0.0173))
        output = file.output((), "uint8", 0.03, 128)
        options["fusedActivationFunction"] = number // 3
        file.operator(kind, [x, filters, bias], [output], table, **options)
        del options["fusedActivationFunction"]
    assert_gives_litert(file, np.concatenate(EVERY_PAIR, -1))


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH", "HARD_SWISH", "RELU", "LEAKY_RELU"])
def test_every_input_of_a_function_rounds_as_in_litert(kind):
    rng, file = np.random.default_rng(0), TfliteFile()
    own = {"LOGISTIC": (1 / 256, 0), "TANH": (1 / 128, 128)}.get(kind)
    for scale in (0.046133335679769516, 0.01660800166428089, *rng.uniform(0.01, 0.1, 60)):
        source = file.input((256,), "uint8", scale if own else 0.0173, 131)
        operands = [source], [file.output((), "uint8", *(own or (scale, 128)))]
        if kind == "LEAKY_RELU":
            file.operator(kind, *operands, "LeakyReluOptions", alpha=0.3)
        else:
            file.operator(kind, *operands)
    assert_gives_litert(file, *[np.arange(256, dtype=np.uint8)] * len(file.subgraph.inputs))


@pytest.mark.parametrize("size", [(10, 14), (9, 13), (15, 21), (12, 10), (3, 4)])
@pytest.mark.parametrize("option", ["alignCorners", "halfPixelCenters", None])
def test_bilinear_resizing_rounds_as_in_litert(size, option):
    file, own = TfliteFile(), {"scale": 0.1, "zero_point": 100}
    inputs = file.input((1, 5, 7, 64), "uint8", **own), file.constant(np.int32(size))
    output, options = file.output((), "uint8", **own), {option: True} if option else {}
    file.operator("RESIZE_BILINEAR", inputs, [output], "ResizeBilinearOptions", **options)
    assert_gives_litert(file, np.random.default_rng(0).integers(0, 256, (1, 5, 7, 64), np.uint8))


def network():
    """The layers of a MobileNet, and a CAST, which must see the values as the file stores them."""
    rng, file = np.random.default_rng(0), TfliteFile()
    x, scale = file.input((1, 8, 8, 3), "uint8", 1 / 128, 128), 1 / 128
    for kind, shape in [
        ("CONV_2D", (8, 3, 3, 3)),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 8)),
        ("CONV_2D", (16, 1, 1, 8)),
    ]:
        weights = file.constant(rng.integers(1, 256, shape, np.uint8), scale=0.01, zero_point=120)
        count = shape[0 if kind == "CONV_2D" else 3]
        bias = file.constant(rng.integers(0, 5000, count, np.int32), scale=0.01 * scale)
        y = file.tensor((1, 8, 8, count), "uint8", scale := 6 / 255, 0)
        table = "Conv2DOptions" if kind == "CONV_2D" else "DepthwiseConv2DOptions"
        file.operator(kind, [x, weights, bias], [y], table, strideH=1, strideW=1)
        x = y
    pooled, flat = (file.tensor(shape, "uint8", scale, 0) for shape in ((1, 1, 1, 16), (1, 16)))
    sizes = {"filterHeight": 8, "filterWidth": 8, "strideH": 8, "strideW": 8}
    file.operator("AVERAGE_POOL_2D", [x], [pooled], "Pool2DOptions", **sizes)
    file.operator("RESHAPE", [pooled, file.constant(np.int32([1, 16]))], [flat])
    scores = file.output((1, 16), "uint8", 1 / 256, 0)
    file.operator("SOFTMAX", [flat], [scores], "SoftmaxOptions", beta=1.0)
    file.operator("CAST", [flat], [file.output((1, 16), "int32")])
    return file


def test_a_network_converts_only_at_its_edges():
    sample = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    graph = assert_gives_litert(network(), sample)
    assert sum(isinstance(node.op, ops.Quantize) for node in graph.nodes) == 3
    assert [port.tensor.dtype for port in graph.outputs] == ["uint8", "int32"]


def test_a_detector_suppresses_the_scores_of_its_last_layer():
    rng, file = np.random.default_rng(0), TfliteFile()
    boxes, logits = (file.input((1, 60, 4), "uint8", 1 / 64, 128) for _ in range(2))
    offsets, scores = (
        file.tensor((1, 60, 4), "uint8", 0.03, 120),
        file.tensor((1, 60, 4), "uint8", 1 / 256),
    )
    file.operator("ADD", [boxes, boxes], [offsets], "AddOptions")
    file.operator("LOGISTIC", [logits], [scores])
    anchors = random_anchors(rng, 60)
    operator = write_post_process(file, offsets, scores, anchors, nms_score_threshold=0.5)
    operator.inputs[2] = file.constant(np.uint8(anchors * 200), scale=1 / 200)
    inputs = list(rng.integers(0, 256, (2, 1, 60, 4), np.uint8))
    inputs[1][0, :, 1] = rng.permutation(60) * 2 + 130  # ties in the scores may go either way
    inputs[1][0, :, 2:] //= 2
    graph = assert_gives_litert(file, *inputs)
    assert "uint8" not in {node.outputs[0].dtype for node in graph.nodes}


def test_an_operator_with_an_output_too_many_is_refused():
    file = TfliteFile()
    outputs = [file.output((1,), "uint8", 1 / 256) for _ in range(2)]
    file.operator("LOGISTIC", [file.input((1,), "uint8", 0.1)], outputs)
    with pytest.raises(me.Error, match="1 outputs, not 2"):
        load(file)


def test_verify_does_not_excuse_a_step_from_litert(tmp_path, monkeypatch):
    monkeypatch.delitem(uint8._RULES, "FULLY_CONNECTED")
    file = TfliteFile()
    inputs = file.input((256, 1), "uint8", 1.0, 128), file.constant(np.uint8([[1]]), scale=0.2)
    output = file.output((256, 1), "uint8", 1.0, 128)
    file.operator("FULLY_CONNECTED", inputs, [output], "FullyConnectedOptions")
    assert not me.verify(file.save(tmp_path / "model.tflite"), oracle="litert")


@pytest.mark.parametrize("options", [{}, {"updatable": True}, {"optimize": "flash"}])
def test_litert_verifies_a_network(tmp_path, options):
    verdict = me.verify(network().save(tmp_path / "model.tflite"), **options)
    assert verdict and "LiteRT" in verdict.oracle, str(verdict)


def sequence_model(zero_point=120):
    """Along time: a convolution, a dense layer, and a depthwise convolution."""
    rng, file = np.random.default_rng(0), TfliteFile()
    x = file.input((1, 12, 1, 4), "uint8", 0.02, 100)
    valid, own = {"strideH": 1, "strideW": 1, "padding": 1}, {"zero_point": zero_point}
    for kind, table, shape, rows, scale, options in [
        ("CONV_2D", "Conv2DOptions", (8, 3, 1, 4), 10, 0.05, valid),
        ("FULLY_CONNECTED", "FullyConnectedOptions", (8, 8), 10, 0.1, {"keepNumDims": True}),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", (1, 3, 1, 8), 8, 0.2, valid),
    ]:
        weights = file.constant(rng.integers(0, 256, shape, np.uint8), scale=0.01, **own)
        product = file.subgraph.tensors[x].quantization.scale * np.float32(0.01)
        inputs = x, weights, file.constant(np.int32(range(8)), scale=product)
        x = file.tensor((1, rows, 1, 8), "uint8", scale, 128, name=kind)
        file.operator(kind, inputs, [x], table, **options)
    file.subgraph.outputs.append(x)
    return file


SEQUENCE = np.random.default_rng(0).integers(0, 256, (1, 12, 1, 4), np.uint8)


def test_an_update_may_have_other_zero_points(tmp_path):
    """Less a zero point of 128, the first model's weights happen to fit int8."""
    options, retrained = {"target": "cortex-m4", "updatable": True}, sequence_model(97)
    shipped = me.compile(sequence_model(128).save(tmp_path / "model.tflite"), **options)
    me.compile(retrained.save(tmp_path / "model.tflite"), **options).save(tmp_path)
    ((right,),) = oracles.litert_reference(retrained.bytes(), [[SEQUENCE]])
    with me.Engine(shipped, image=(tmp_path / "model.bin").read_bytes()) as engine:
        assert_same(engine(SEQUENCE), right, "it differs from LiteRT")


def test_streaming_goes_on_past_a_dense_layer(tmp_path):
    file = sequence_model()
    ((right,),) = oracles.litert_reference(file.bytes(), [[SEQUENCE]])
    model = me.compile(file.save(tmp_path / "model.tflite"), target="host", streaming=True)
    with me.Engine(model) as engine:
        rows = [engine(SEQUENCE[:, row : row + 1]) for row in range(12)]
    assert_same(np.concatenate(rows[4:], 1), right, "it differs from LiteRT")


def test_a_saved_graph_can_be_cut_at_its_output(tmp_path):
    me.dump(load(sequence_model()), tmp_path / "graph.json")
    (port,) = me.load(tmp_path / "graph.json", outputs=["DEPTHWISE_CONV_2D"]).outputs
    assert port.tensor.dtype == "uint8"


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_older_tflite_micro_multiplies_scales_in_float32_and_rounds_twice(kind, tmp_path):
    """The product of the scales is 1 in float32, and just below it in double. An accumulator is
    halved and rounded upwards, and then halved and rounded away from zero."""
    file, first, second = TfliteFile(), np.float32(0.11), np.float32(1 / 0.11)
    x = file.input((1, 1, 256, 1), "uint8", first, 128)
    shape, options = (1, 1, 1, 1), {"strideH": 1, "strideW": 1}
    if kind == "FULLY_CONNECTED":
        shape, options = (1, 1), {}
    weights = file.constant(np.full(shape, 8, np.uint8), scale=second, zero_point=7)
    table = kind.title().replace("_", "") + "Options"
    file.operator(kind, [x, weights], [file.output((), "uint8", 4.0, 128)], table, **options)
    model = me.compile(file.save(tmp_path / "model.tflite"), dense_scales="float32")
    (given,) = Evaluator(model._graph)(np.arange(256, dtype=np.uint8).reshape(1, 1, 256, 1))
    halves = (np.arange(-128, 128) + 1) // 2
    np.testing.assert_array_equal(given.ravel(), 128 + np.sign(halves) * ((abs(halves) + 1) // 2))


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED", "EMBEDDING_LOOKUP", "RNN"])
def test_a_float_layer_reads_uint8_weights_as_int8(kind):
    """LiteRT quantises the input too, which loses nothing of whole numbers that reach 127."""
    rng, file = np.random.default_rng(0), TfliteFile()

    def weights(*shape):
        return file.constant(rng.integers(-127, 128, shape, np.int8).view(np.uint8), scale=0.01)

    x, table, options = np.float32([[127, -3, 40, 9]]), None, {}
    bias = file.constant(np.float32([1, 2, 3]))
    if kind == "EMBEDDING_LOOKUP":
        x, constants = np.int32([2, 0]), [weights(3, 4)]
    elif kind == "CONV_2D":
        x, constants = x[None, None], [weights(3, 1, 1, 4), bias]
        table, options = "Conv2DOptions", {"strideH": 1, "strideW": 1}
    elif kind == "RNN":
        constants = [weights(3, 4), weights(3, 3), bias, file.tensor((1, 3), "float32")]
        file.subgraph.tensors[-1].isVariable, table = True, "RNNOptions"
    else:
        constants, table = [weights(3, 4), bias], "FullyConnectedOptions"
    inputs = file.input(x.shape, x.dtype.name), *constants
    file.operator(kind, inputs, [file.output((), "float32")], table, **options)
    (given,) = Evaluator(load(file))(x)
    file.subgraph.tensors[-1].shape = list(given.shape)
    ((right,),) = oracles.litert_reference(file.bytes(), [[x]])
    np.testing.assert_allclose(given, right, rtol=1e-5)
