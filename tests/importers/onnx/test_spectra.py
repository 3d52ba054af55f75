"""Fourier transforms, windows and mel filters."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, check, kinds, onnx_runtime, run_compiled


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize(
    ("parts", "attributes"),
    [(1, {}), (1, {"onesided": 1}), (1, {"inverse": 1}), (2, {}), (2, {"inverse": 1})],
)
def test_a_transform_equals_onnx_runtime_along_any_axis(opset, parts, attributes, tmp_path):
    net = Net(opset)
    x = net.input(2, 6, 5, parts)
    outputs = [net.DFT(x, **attributes)]
    for length, axis in [("", 1), ("", -2), (8, 2), (4, 1), (1, 1), (2, -3)]:
        inputs, own = ([length, axis], {}) if opset >= 20 else ([length], {"axis": axis})
        outputs.append(net.DFT(x, *inputs, **own, **attributes))
    check(net, tmp_path, *outputs)


@pytest.mark.parametrize("length", [None, 8, 9, 5, 14])
def test_the_inverse_of_one_side_equals_numpys(length, tmp_path):
    net = Net(20)
    path = net.save(
        tmp_path, net.DFT(net.input(2, 5, 3, 2), length or "", 1, onesided=1, inverse=1)
    )
    pairs = net.samples["x0"]
    right = np.fft.irfft(pairs[..., 0] + 1j * pairs[..., 1], length, axis=1)[..., None]
    assert_close(Evaluator(me.load(path))(pairs), [right.astype(np.float32)])


def test_short_time_transforms_equal_onnx_runtime_in_numpy_and_in_c(tmp_path):
    net = Net(17)
    x, y = net.input(2, 40, 1), net.input(1, 2100, 1)
    outputs = [
        net.STFT(x, 5, np.hanning(16)),
        net.STFT(x, 9, "", 7, onesided=0),
        net.STFT(x, 99, net.HannWindow(6), 6, onesided=0),
        net.STFT(y, 16, "", 2048),
        net.DFT(net.DFT(x), inverse=1),
    ]
    graph = check(net, tmp_path, *outputs, tolerance=1e-3)
    right = onnx_runtime(tmp_path / "model.onnx", net.samples)
    assert_close(run_compiled(graph, *net.samples.values()), right, 1e-3)


def test_a_short_time_transform_is_an_fft(tmp_path):
    net = Net(17)
    graph = check(net, tmp_path, net.STFT(net.input(1, 99, 1), 8, np.hanning(20)))
    assert kinds(graph) == ["WindowFrames", "RealFft"]


def test_the_layers_after_a_transform_are_quantised(tmp_path):
    net = Net(17)
    bins = net.Flatten(net.STFT(net.input(1, 40, 1), 8, np.hanning(16)))
    path = net.save(tmp_path, net.MatMul(bins, net.weights(3, 72).T))
    samples = net.random.normal(size=(50, 1, 40, 1)).astype(np.float32)
    graph = me.quantize(path, samples)
    (dense,) = (node for node in graph.nodes if type(node.op).__name__ == "FullyConnected")
    assert dense.output.dtype == "int8"
    assert_close(Evaluator(graph)(samples[0]), onnx_runtime(path, {"x0": samples[0]}), 0.15)


def test_windows_and_mel_filters_equal_onnx_runtime(tmp_path):
    net = Net(17)
    constants = [
        getattr(net, f"{name}Window")(size, periodic=periodic)
        for name in ("Hann", "Hamming", "Blackman")
        for size, periodic in ((10, 1), (7, 0), (1, 1))
    ]
    constants += [
        net.MelWeightMatrix(*each)
        for each in [
            (8, 16, 8192, 0.0, 4096.0),
            (40, 512, 16000, 20.0, 7600.0),
            (128, 400, 16000, 0.0, 8000.0),
            (5, 63, 8000, 125.0, 3800.0),
        ]
    ]
    x = net.input(1)
    check(net, tmp_path, *(net.Add(x, each) for each in constants), tolerance=1e-6)


def test_a_hamming_window_has_other_coefficients_from_opset_29_on(tmp_path):
    net = Net(29)
    y = net.Mul(net.input(1), net.HammingWindow(9, periodic=0))
    (given,) = Evaluator(me.load(net.save(tmp_path, y)))(np.ones(1, np.float32))
    np.testing.assert_allclose(given, np.hamming(9), 1e-6)


REFUSED = {
    "real signals": lambda n, x: n.STFT(n.Reshape(x, [2, -1, 2]), 4, "", 8),
    "as long as a frame": lambda n, x: n.STFT(x, 4, np.ones(6), 8),
    "its hop is 0": lambda n, x: n.STFT(x, 0, "", 8),
    "does not fit in": lambda n, x: n.STFT(x, 1, "", 13),
    "must be a constant": lambda n, x: n.STFT(x, 1, n.Reshape(x, [-1])),
    "outside 1 to 16384": lambda n, x: n.STFT(x, 1, "", 1 << 40),
    "an FFT of -1 points": lambda n, x: n.DFT(x, -1),
    "real or complex signals": lambda n, x: n.DFT(n.Flatten(x)),
    "real and imaginary parts": lambda n, x: n.DFT(x, "", -1),
    "one side takes a real signal": lambda n, x: n.DFT(n.Reshape(x, [2, -1, 2]), onesided=1),
    "has no period": lambda n, x: n.HannWindow(1, periodic=0),
    "above the limit": lambda n, x: n.HannWindow(1 << 40),
    "type int32": lambda n, x: n.HannWindow(4, output_datatype=6),
    "the limit": lambda n, x: n.MelWeightMatrix(1 << 30, 1 << 30, 8000, 0.0, 100.0),
    "must be positive": lambda n, x: n.MelWeightMatrix(4, 16, 0, 0.0, 100.0),
    "not within half": lambda n, x: n.MelWeightMatrix(4, 16, 8000, 0.0, np.nan),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_past_their_limits_is_refused(message, tmp_path):
    net = Net(20)
    with pytest.raises(me.Error, match=message):
        me.load(net.save(tmp_path, REFUSED[message](net, net.input(2, 12, 1))))
