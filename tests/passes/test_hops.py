"""`--streaming`. The right results are ONNX Runtime's, or those of the whole int8 model."""

import numpy as np
import onnx
import pytest

import micro_engine as me
from tests.importers.onnx.models import Net, onnx_runtime
from tests.support.graphs import assert_matches_reference
from tests.support.pipelines import loaded, stream

LENGTH = 48


def conv(net, x, taps=3, dilation=1, stride=1, pads=None, inputs=4):
    pads = [(taps - 1) * dilation, 0] if pads is None else pads
    shape = {"pads": pads, "dilations": [dilation], "strides": [stride]}
    return net.Relu(net.conv(x, inputs, 4, (taps,), **shape))


def rows(net, x, start, stop):
    return net.Slice(x, [start], [stop], [2])


def temporal(net, x):
    """As PyTorch's temporal convolution networks: padded at both ends, and cut at the last."""
    for dilation in (1, 2, 4):
        cut = rows(net, conv(net, x, 3, dilation, pads=[2 * dilation] * 2), 0, -2 * dilation)
        x = net.Add(x, cut)
    return x


def strided(net, x):
    x = net.MaxPool(conv(net, x, 5, stride=2), kernel_shape=[3], strides=[2], pads=[1, 0])
    gated = net.Mul(net.Tanh(conv(net, x)), net.Sigmoid(conv(net, x, 2, 3)))
    return net.Softmax(net.Concat(gated, x, axis=1), axis=1)


def padded_once(net, x):
    x = net.Pad(x, [0, 0, 6, 0, 0, 0], np.float32(0.5))
    return conv(net, conv(net, x, pads=[0, 0]), 3, 2, pads=[0, 0])


def unpadded(net, x):
    x = conv(net, x, 4, stride=2, pads=[0, 0])
    x = net.Add(rows(net, x, 1, -1), conv(net, x, pads=[0, 0]))
    return net.AveragePool(x, kernel_shape=[2], strides=[2])


def dense(net, x, inputs):
    return net.Gemm(net.Flatten(x), net.weights(3, inputs), transB=1)


SEQUENCES = {"temporal": (temporal, 1), "strided": (strided, 4), "padded once": (padded_once, 1)}
WINDOWS = {
    "sequence": (unpadded, 4),
    "flattened": (lambda n, x: dense(n, unpadded(n, x), 40), 4),
    "pooled": (lambda n, x: n.GlobalAveragePool(unpadded(n, x)), 4),
    "last row": (lambda n, x: dense(n, rows(n, temporal(n, x), -1, LENGTH), 4), 1),
    "gathered": (lambda n, x: n.Gather(temporal(n, x), np.int64(-1), axis=2), 1),
    "last unpadded row": (lambda n, x: conv(n, unpadded(n, x), 10, pads=[0, 0]), 4),
}


def exported(path, layers, length=LENGTH):
    net = Net()
    x, net.random = net.input(1, 4, length), np.random.default_rng(1)  # one seed for all lengths
    model = net.model(layers(net, x))
    onnx.save(model, path / "model.onnx")
    return model.SerializeToString()


def in_hops(signal, hop):
    return np.stack(np.split(signal, signal.shape[2] // hop, 2))


SIGNAL = np.random.default_rng(0).normal(size=(1, 4, 3 * LENGTH)).astype(np.float32)


@pytest.mark.parametrize("times", [1, 3])
@pytest.mark.parametrize("name", SEQUENCES)
def test_a_causal_model_gives_what_it_would_for_the_whole_stream(tmp_path, name, times):
    layers, least = SEQUENCES[name]
    (right,) = onnx_runtime(exported(tmp_path, layers, 3 * LENGTH), {"x0": SIGNAL})
    exported(tmp_path, layers)
    graph = loaded(tmp_path / "model.onnx", streaming=True, hop=None if times == 1 else 3 * least)
    given = np.concatenate(stream(graph, in_hops(SIGNAL, times * least)), 2)
    np.testing.assert_allclose(given, right, atol=1e-5)


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("name", WINDOWS)
def test_any_other_gives_what_it_would_for_the_latest_window(tmp_path, name, times):
    layers, least = WINDOWS[name]
    model, hop = exported(tmp_path, layers), times * least
    graph = loaded(tmp_path / "model.onnx", streaming=True, hop=hop)
    given = stream(graph, in_hops(SIGNAL, hop))
    after_zeros = np.pad(SIGNAL, ((0, 0), (0, 0), (LENGTH, 0)))
    is_padded = least == 1  # then the first window has to fill
    for end in range(LENGTH if is_padded else hop, 3 * LENGTH, 5 * hop):
        (right,) = onnx_runtime(model, {"x0": after_zeros[..., end : end + LENGTH]})
        result = given[end // hop - 1]
        np.testing.assert_allclose(result, right[..., -result.shape[-1] :], atol=1e-5)


def test_an_int8_model_keeps_its_bits_in_c_and_computes_only_new_rows(tmp_path):
    exported(tmp_path, strided)
    windows = in_hops(SIGNAL, LENGTH)
    whole = me.quantize(tmp_path / "model.onnx", windows, io="int8")
    stored = np.random.default_rng(0).integers(-128, 128, (1, 4, LENGTH), np.int8)
    graph, hops = loaded(whole, streaming=True), in_hops(stored, 4)
    assert (np.concatenate(stream(graph, hops), 2) == stream(whole, stored)[0]).all()
    assert_matches_reference(graph, [[each] for each in hops], target="cortex-m4")
    assert me.inspect(graph).macs * LENGTH == me.inspect(whole).macs * 4


@pytest.mark.parametrize(
    ("layers", "hop", "message"),
    [
        (
            lambda n, x: conv(n, conv(n, x), pads=[1, 1]),
            None,
            r"node 2 .*Conv2D\) pads after the end",
        ),
        (
            lambda n, x: n.GlobalMaxPool(conv(n, x)),
            None,
            "node 2 .* reads all rows.* padding that node 0",
        ),
        (lambda n, x: rows(n, conv(n, x, 3, 30), -1, LENGTH), None, "padding that node 0"),
        (lambda n, x: conv(n, conv(n, x, pads=[0, 0]), 3, 30), None, "padding that node 2"),
        (lambda n, x: conv(n, x, 3, 30, stride=5), None, "padding that node 0"),
        (lambda n, x: dense(n, x, 4 * LENGTH), None, "node 0 .* reads all of its input at once"),
        (strided, 6, "hop is 6, and must be a multiple of 4"),
        (strided, 4 * LENGTH, "up to the input's 48 rows"),
    ],
)
def test_a_refusal_names_the_layer(tmp_path, layers, hop, message):
    exported(tmp_path, layers)
    with pytest.raises(me.Error, match=f"--streaming: .*{message}"):
        loaded(tmp_path / "model.onnx", streaming=True, hop=hop)


def random_layers(seed):
    """Any mix of windows, paddings and crops along time, causal or not."""

    def layers(net, x):
        rng = np.random.default_rng(seed)
        for _ in range(rng.integers(1, 5)):
            taps, dilation, stride = rng.integers(2, 5), rng.integers(1, 3), rng.choice([1, 1, 2])
            reach = (taps - 1) * dilation
            pads = [int(rng.choice([0, 1, *[reach] * 5])), int(rng.random() < 0.15)]
            x = conv(net, x, *map(int, (taps, dilation, stride)), pads)
            match rng.integers(8):
                case 0:
                    x = rows(net, x, int(rng.integers(2)), -1)
                case 1:
                    x = net.Pad(x, [0, 0, 2, 0, 0, 0], np.float32(1))
                case 2:
                    x = net.Add(x, conv(net, x))
        return x

    return layers


def test_whatever_is_accepted_keeps_one_of_the_two_promises(tmp_path):
    kept = []
    for layers in map(random_layers, range(40)):
        longer, model = exported(tmp_path, layers, 3 * LENGTH), exported(tmp_path, layers)
        try:
            graph = loaded(tmp_path / "model.onnx", streaming=True)
        except me.Error:
            continue
        given = np.concatenate(stream(graph, in_hops(SIGNAL, graph.inputs[0].tensor.shape[2])), 2)
        (whole,) = onnx_runtime(longer, {"x0": SIGNAL})
        (latest,) = onnx_runtime(model, {"x0": SIGNAL[..., -LENGTH:]})
        kept.append(whole.shape == given.shape and np.allclose(given, whole, atol=1e-5))
        if not kept[-1]:
            np.testing.assert_allclose(given[..., -1], latest[..., -1], atol=1e-5)
    assert min(kept.count(True), kept.count(False)) >= 5
