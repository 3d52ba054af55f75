"""The fused operators of ONNX Runtime, against itself."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, check, kinds, onnx_runtime, optimized
from tests.importers.onnx.test_quantized import Samples

MICROSOFT = {"domain": "com.microsoft"}
ACTIVATIONS = [
    lambda n, x: n.Relu(x),
    lambda n, x: n.Sigmoid(x),
    lambda n, x: n.Tanh(x),
    lambda n, x: n.LeakyRelu(x, alpha=0.3),
    lambda n, x: n.Clip(x, -0.2, 0.7),
    lambda n, x: n.HardSigmoid(x, alpha=0.4, beta=0.3),
    lambda n, x: n.HardSwish(x),
    lambda n, x: n.Elu(x, alpha=0.7),
    lambda n, x: n.Selu(x),
    lambda n, x: n.Softplus(x),
    lambda n, x: n.Softsign(x),
]


def saved_kinds(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize("level", ["ENABLE_BASIC", "ENABLE_EXTENDED"])
def test_a_graph_that_the_optimiser_saved_gives_the_original(level, tmp_path):
    net = Net()
    image, rows, cube = net.input(1, 3, 5, 5), net.input(4, 6), net.input(2, 4, 6)
    outputs = [each(net, net.conv(image, 3, 3)) for each in ACTIVATIONS]
    outputs += [
        each(net, net.Gemm(rows, net.weights(6, 5), net.weights(5))) for each in ACTIVATIONS
    ]
    residual = net.Add(cube, net.Add(net.MatMul(cube, net.weights(6, 6)), net.weights(6)))
    mean_square = net.ReduceMean(net.Pow(cube, 2.0), [-1])
    outputs += [
        net.Div(net.MatMul(cube, net.Transpose(cube, perm=[0, 2, 1])), 3.0),
        net.LayerNormalization(residual, net.weights(6), net.weights(6)),
        net.Mul(net.Div(cube, net.Sqrt(net.Add(mean_square, 1e-3))), net.weights(6)),
    ]
    original = net.save(tmp_path, *outputs)
    path = optimized(original, level)
    if level == "ENABLE_EXTENDED":
        assert saved_kinds(path) >= {"FusedConv", "FusedGemm", "FusedMatMul"}
    found = Evaluator(me.load(path))(*net.samples.values())
    assert_close(found, onnx_runtime(original, net.samples))


def test_a_quantised_graph_with_its_channels_last_stays_integer(tmp_path):
    net, path = Net(), tmp_path / "quantized.onnx"
    x = net.MaxPool(net.conv(net.input(1, 3, 6, 6), 3, 4), kernel_shape=[2, 2])
    original, unsigned = net.save(tmp_path, net.conv(x, 4, 5)), QuantType.QUInt8
    options = {"activation_type": unsigned, "weight_type": unsigned}
    quantize_static(original, path, Samples(net.samples), QuantFormat.QOperator, **options)
    graphs = me.load(optimized(path, "ENABLE_ALL")), me.load(path)
    assert_close(*(Evaluator(graph)(*net.samples.values()) for graph in graphs), tolerance=0)


def mask(net, *shape, below=2):
    name = net.input(*shape, dtype="int32")
    net.samples[name] = np.int32(net.random.integers(0, below, shape))
    net.samples[name][..., 0] = 1
    return name


def attention(net, x, *inputs, **attributes):
    size = sum(attributes.get("qkv_hidden_sizes", [6] * 3))
    constants = net.weights(6, size), net.weights(size)
    return net.Attention(x, *constants, *inputs, num_heads=2, **attributes, **MICROSOFT)


def padded_before(net):
    name = mask(net, 2, 4)
    net.samples[name][0, :2] = 0
    return name


def lengths(net):
    name = net.input(2, dtype="int32")
    net.samples[name] = np.int32([3, 1])
    return name


def blocks(net, bits, points):
    """A depth of 40 in blocks of 16."""
    weights = net.random.integers(0, 256, (5, 3, 2 * bits), np.uint8)
    packed = net.random.integers(0, 256, (5, -(-3 * bits // 8)), np.uint8)
    inputs = weights, net.weights(5, 3) / 9, packed if points else "", "", net.weights(5)
    sizes = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    return net.MatMulNBits(net.input(2, 3, 40), *inputs, **sizes, **MICROSOFT)


def skip(net, kind, x, *constants):
    outputs = getattr(net, kind)(x, net.input(2, 4, 6), *constants, outputs=4, **MICROSOFT)
    net.nodes[-1].output[1] = net.nodes[-1].output[2] = ""
    return net.Concat(outputs[0], outputs[3], axis=0)


def embedding(net):
    tables = net.weights(9, 6), net.weights(7, 6), net.weights(2, 6), net.weights(6), net.weights(6)
    indices = mask(net, 2, 4, below=9), mask(net, 2, 4)
    y, count = net.EmbedLayerNormalization(
        *indices, *tables, mask(net, 2, 4), outputs=2, **MICROSOFT
    )
    return net.Add(y, net.Reshape(net.Cast(count, to=1), [2, 1, 1]))


# Each takes a Net and an input of [2, 4, 6].
CASES = {
    "conv with Z": lambda n, x: n.FusedConv(
        x, n.weights(4, 4, 1), n.weights(4), x, activation="Relu", **MICROSOFT
    ),
    "conv with Z alone": lambda n, x: n.FusedConv(x, n.weights(4, 4, 1), "", x, **MICROSOFT),
    "thresholded gemm": lambda n, x: n.FusedGemm(
        n.Flatten(x),
        n.weights(24, 5),
        activation="ThresholdedRelu",
        activation_alpha=0.3,
        **MICROSOFT,
    ),
    "transposed": lambda n, x: n.FusedMatMul(
        x, n.weights(5, 4), transA=1, transB=1, alpha=0.5, **MICROSOFT
    ),
    "batches": lambda n, x: n.FusedMatMul(
        x, x, transBatchA=1, transBatchB=1, transB=1, **MICROSOFT
    ),
    "skip": lambda n, x: skip(n, "SkipLayerNormalization", x, *n.weights(3, 6)),
    "simplified skip": lambda n, x: skip(
        n, "SkipSimplifiedLayerNormalization", x, *n.weights(2, 6)
    ),
    "simplified": lambda n, x: n.SimplifiedLayerNormalization(x, n.weights(6), epsilon=0.1),
    "embedding": lambda n, x: n.Add(embedding(n), x),
    "attention": lambda n, x: attention(n, x, scale=0.7, qkv_hidden_sizes=[4, 4, 8]),
    "causal": lambda n, x: attention(n, x, mask(n, 2, 4), unidirectional=1),
    "causal with nothing to see": lambda n, x: attention(
        n, x, padded_before(n), unidirectional=1, mask_filter_value=float(np.finfo("f").min)
    ),
    "lengths": lambda n, x: attention(n, x, lengths(n), mask_filter_value=-2.0),
    "biased": lambda n, x: attention(n, x, mask(n, 2, 4, 4), "", n.weights(1, 2, 4, 4)),
    "multi-head": lambda n, x: n.MultiHeadAttention(
        x,
        n.input(2, 5, 6),
        n.input(2, 5, 4),
        n.weights(16),
        mask(n, 2, 5),
        num_heads=2,
        **MICROSOFT,
    ),
    "four bits": lambda n, x: blocks(n, 4, points=False),
    "four bits and zero points": lambda n, x: blocks(n, 4, points=True),
    "two bits": lambda n, x: blocks(n, 2, points=True),
    "eight bits": lambda n, x: blocks(n, 8, points=True),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fused_operator_gives_onnx_runtime(name, tmp_path):
    net = Net()
    graph = check(net, tmp_path, CASES[name](net, net.input(2, 4, 6)))
    assert not name.startswith("four bits") or "Conv2D" in kinds(graph)


@pytest.mark.parametrize(
    ("message", "attributes"),
    [
        ("activation 'Mystery' is not one of", {"activation": "Mystery"}),
        ("takes 2 activation_params", {"activation": "Clip", "activation_params": [0.0]}),
    ],
)
def test_an_unknown_activation_is_refused(message, attributes, tmp_path):
    net = Net()
    y = net.FusedConv(net.input(1, 1, 2), net.weights(1, 1, 1), **attributes, **MICROSOFT)
    with pytest.raises(me.Error, match=message):
        me.load(net.save(tmp_path, y))


@pytest.mark.parametrize("queries", [1, 3])
def test_causal_attention_to_more_keys_than_queries_is_refused(queries, tmp_path):
    """ONNX Runtime masks other keys there than the standard does."""
    net = Net()
    inputs = (net.input(2, count, 6) for count in (queries, 5, 5))
    y = net.MultiHeadAttention(*inputs, num_heads=2, unidirectional=1, **MICROSOFT)
    with pytest.raises(me.Error, match="as many queries as keys"):
        me.load(net.save(tmp_path, y))


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_quantised_embeddings_stay_bytes(weights, tmp_path):
    net, path = Net(), tmp_path / "quantized.onnx"
    quantize_dynamic(net.save(tmp_path, embedding(net)), path, weight_type=weights)
    assert "QEmbedLayerNormalization" in saved_kinds(path)
    graph = me.load(path)
    assert_close(Evaluator(graph)(*net.samples.values()), onnx_runtime(path, net.samples))
    gathers = [node for node in graph.nodes if isinstance(node.op, ops.Gather)]
    assert {node.inputs[0].type.element_bytes for node in gathers} == {1}


def blocked(net, folder, *outputs):
    path = optimized(net.save(folder, *outputs), "ENABLE_ALL")
    if "ReorderInput" not in saved_kinds(path):
        pytest.skip("ONNX Runtime has no blocked layout for this processor")
    return path


def test_pools_with_their_channels_in_blocks_give_the_original(tmp_path):
    net, window = Net(), {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    x = net.Transpose(net.input(2, 6, 5, 32), perm=[0, 3, 1, 2])
    greatest, mean = net.MaxPool(x, ceil_mode=1, **window), net.AveragePool(x, **window)
    joined = net.Concat(net.Relu(mean), net.AveragePool(x, count_include_pad=1, **window), axis=1)
    outputs = net.Transpose(joined, perm=[0, 2, 3, 1]), greatest, net.GlobalAveragePool(greatest)
    found = Evaluator(me.load(blocked(net, tmp_path, *outputs)))(*net.samples.values())
    assert_close(found, onnx_runtime(net.save(tmp_path, *outputs), net.samples))


def test_what_would_see_the_blocks_is_refused(tmp_path):
    """To broadcast, ONNX Runtime reshapes both terms so that a block is an axis."""
    net = Net()
    x = net.MaxPool(net.input(1, 32, 4, 4), kernel_shape=[2, 2])
    with pytest.raises(me.Error, match=r"\(Reshape\).* in blocks.* ORT_ENABLE_EXTENDED"):
        me.load(blocked(net, tmp_path, net.Add(x, net.GlobalMaxPool(x))))
