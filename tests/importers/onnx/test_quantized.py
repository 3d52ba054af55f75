"""Models from ONNX Runtime's quantizer become integer graphs."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

import micro_engine as me
from micro_engine.errors import Error
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, check, kinds, onnx_runtime, run_compiled

# Each takes a Net and an image of [1, 4, 6, 6].
LAYERS = {
    "conv": lambda n, x: n.Clip(n.conv(x, 4, 5, strides=[2, 1]), 0.0, 6.0),
    "depthwise": lambda n, x: n.Relu(n.conv(x, 1, 4, group=4)),
    "dense": lambda n, x: n.Gemm(n.Flatten(x), n.weights(9, 144), n.weights(9), transB=1),
    "matmul": lambda n, x: n.MatMul(x, n.weights(6, 3)),
    "add": lambda n, x: n.Add(x, n.conv(x, 4, 4)),
    "add a constant": lambda n, x: n.Add(x, n.weights(4, 1, 1)),
    "gate": lambda n, x: n.Mul(x, n.Sigmoid(n.GlobalAveragePool(x))),
    "expanded gate": lambda n, x: n.Mul(x, n.Expand(n.GlobalAveragePool(x), [1, 4, 6, 6])),
    "leak": lambda n, x: n.LeakyRelu(x, alpha=0.2),
    "max pool": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2]),
    "average pool": lambda n, x: n.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "padded pool": lambda n, x: n.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "join": lambda n, x: n.Concat(x, n.conv(x, 4, 2), axis=1),
    "pad": lambda n, x: n.Pad(x, [0, 0, 1, 1] * 2),
    "resize": lambda n, x: n.Resize(x, "", np.float32([1, 1, 2, 2])),
    "softmax": lambda n, x: n.Softmax(x),
}
IN_QDQ_ALONE = {
    "batch norm": lambda n, x: n.batch_norm(x, 4),
    "transposed": lambda n, x: n.ConvTranspose(x, n.weights(4, 3, 2, 2), strides=[2, 2]),
    "attention": lambda n, x: n.MatMul(x, n.Transpose(x, perm=[0, 1, 3, 2])),
    "bilinear": lambda n, x: n.Resize(x, "", np.float32([1, 1, 2, 2]), mode="linear"),
}
SCHEMES = {
    "qdq int8": (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, True),
    "qdq uint8": (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, False),
    "qdq uint8 weights": (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8, True),
    "operators int8": (QuantFormat.QOperator, QuantType.QInt8, QuantType.QInt8, True),
    "operators uint8": (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
}


class Samples:
    def __init__(self, samples):
        self._samples = iter([samples])

    def get_next(self):
        return next(self._samples, None)


def floats_made(graph):
    return {type(node.op).__name__ for node in graph.nodes if node.outputs[0].dtype == "float32"}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_quantised_layers_are_integer_and_near_onnx_runtime(scheme, tmp_path):
    form, activations, weights, per_channel = SCHEMES[scheme]
    net, path = Net(), tmp_path / "quantized.onnx"
    x = net.conv(net.input(1, 3, 6, 6), 3, 4)
    layers = LAYERS | (IN_QDQ_ALONE if form == QuantFormat.QDQ else {})
    quantize_static(
        net.save(tmp_path, *(write(net, x) for write in layers.values())),
        path,
        Samples(net.samples),
        quant_format=form,
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=scheme == "operators int8",  # or ONNX Runtime saturates on some processors
    )
    graph = me.load(path)
    found = run_compiled(graph, *net.samples.values())
    for name, ours, theirs in zip(layers, found, onnx_runtime(path, net.samples), strict=True):
        steps = np.abs(ours - theirs) / (np.ptp([0, *theirs.flat]) / 255)
        assert steps.max() < 3.1 and steps.mean() < 0.4, name
    assert floats_made(graph) == {"Dequantize"}
    assert kinds(graph).count("Dequantize") == len(layers)
    assert "uint8" not in {node.outputs[0].dtype for node in graph.nodes}


def rounded(net, x, scale, point=np.int8(0)):  # noqa: B008
    return net.DequantizeLinear(net.QuantizeLinear(x, scale, point), scale, point)


def test_any_function_of_one_tensor_becomes_a_table(tmp_path):
    net = Net()
    x = rounded(net, net.input(300), 0.03, np.uint8(120))
    outputs = [rounded(net, y, 0.021) for y in (net.Mish(x), net.HardSigmoid(x), net.Pow(x, 3.0))]
    graph = check(net, tmp_path, *outputs)
    assert floats_made(graph) == {"Dequantize"}
    assert_close(run_compiled(graph, net.samples["x0"]), Evaluator(graph)(net.samples["x0"]))


def test_a_model_trained_for_quantisation_folds_its_batch_norm(tmp_path):
    net = Net()
    weights = rounded(net, net.weights(4, 3, 3, 3), 0.01)
    x = net.Conv(rounded(net, net.input(1, 3, 6, 6), 0.03), weights, net.weights(4))
    x = net.Flatten(rounded(net, net.Relu(net.batch_norm(x, 4)), 0.03, np.int8(-128)))
    y = net.MatMul(x, net.Transpose(rounded(net, net.weights(5, 64), 0.004)))
    graph = check(net, tmp_path, rounded(net, y, 0.05), tolerance=0.051)
    assert " ".join(kinds(graph)) == "Quantize Transpose Conv2D Relu FullyConnected Dequantize"


def test_any_clip_before_the_rounding_leaves_a_layer_integer(tmp_path):
    net = Net()
    y = net.MatMul(rounded(net, net.input(4, 8), 0.03), rounded(net, net.weights(8, 8), 0.01))
    graph = check(net, tmp_path, rounded(net, net.Clip(y, -0.31, 0.8), 0.02), tolerance=0.021)
    assert floats_made(graph) == {"Dequantize"}


def test_a_result_that_is_not_quantised_is_not_rounded(tmp_path):
    net = Net()
    x = rounded(net, net.input(2, 8), 0.03)
    y = net.MatMul(x, rounded(net, net.weights(8, 8), 0.004, np.uint8(200)))
    outputs = y, rounded(net, y, 0.5), net.Clip(x, -1.0, 1.0), net.Pad(x, [1] * 4, 0.01)
    graph = check(net, tmp_path, *outputs)
    assert_close(run_compiled(graph, net.samples["x0"]), Evaluator(graph)(net.samples["x0"]))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_edges_keep_their_type_and_tell_their_scale(dtype, tmp_path):
    net, point = Net(), np.array(9, dtype)
    x = net.DequantizeLinear(net.input(1, 2, 4, 4, dtype=dtype), 0.5, point)
    y = net.QuantizeLinear(net.MaxPool(x, kernel_shape=[2, 2]), 0.5, point)
    graph = check(net, tmp_path, y)
    for _, tensor in (*graph.inputs, *graph.outputs):
        assert tensor.type.quantization == me.Quantization.per_tensor(0.5, 9)


def test_a_mean_that_onnx_runtime_takes_otherwise_on_integers_is_refused(tmp_path):
    def pool(net, size):
        x, scaling = net.input(1, 2, size, dtype="int8"), (0.1, np.int8(0))
        window = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
        return net.QLinearAveragePool(x, *scaling, *scaling, **window, domain="com.microsoft")

    fitting, overhanging = Net(), Net()
    check(fitting, tmp_path, pool(fitting, 7))
    with pytest.raises(Error, match="in the QDQ format"):
        me.load(overhanging.save(tmp_path, pool(overhanging, 6)))


def test_other_operators_see_quantised_integers_as_plain_numbers(tmp_path):
    net = Net()
    x = net.input(1, 1, 4, 4)
    first, second = (net.QuantizeLinear(x, scale, np.int8(7)) for scale in (0.1, 0.2))
    padded = net.DequantizeLinear(net.Pad(first, [1] * 8), 0.3, np.int8(-2))
    check(net, tmp_path, padded, net.Add(first, second), net.Concat(first, second, axis=1))


def test_sixteen_bit_activations_are_integer_too(tmp_path):
    net, point = Net(21), np.int16(0)
    x = rounded(net, net.input(1, 3, 5, 5), 2e-4, point)
    y = net.Relu(net.Conv(x, rounded(net, net.weights(4, 3, 3, 3), 0.01), net.weights(4)))
    graph = check(net, tmp_path, rounded(net, y, 2e-4, point), tolerance=4.1e-4)
    assert floats_made(graph) == {"Dequantize"}


def test_int4_weights_stay_packed(tmp_path):
    net = Net(opset=21)

    def rounded(x):
        return net.DequantizeLinear(net.QuantizeLinear(x, 0.05, np.int8(0)), 0.05, np.int8(0))

    def weights(name, shape, axis):
        values = net.random.integers(-8, 8, shape).ravel().tolist()
        net.constants.append(helper.make_tensor(name, TensorProto.INT4, shape, values))
        return net.DequantizeLinear(name, net.random.uniform(0.01, 0.02, shape[axis]), axis=axis)

    x = rounded(net.Conv(rounded(net.input(1, 33, 5, 5)), weights("filters", (15, 33, 3, 3), 0)))
    y = net.MatMul(rounded(net.Flatten(x)), weights("matrix", (135, 31), 1))
    graph = check(net, tmp_path, rounded(y), tolerance=0.051)
    sizes = [len(me.compile(graph, updatable=each).image) for each in (True, False)]
    count = 15 * 33 * 9 + 135 * 31
    assert sizes[0] - sizes[1] > 0.45 * count
    report = me.inspect(tmp_path / "model.onnx")
    stored = {t.name: t for layer in report.layers for t in layer.inputs if t.dtype == "int4"}
    assert {name: t.weight_bytes for name, t in stored.items()} == {"filters": 2228, "matrix": 2093}
