"""`--streaming`. The right results are ONNX Runtime's, or those of the whole int8 model."""

import numpy as np
import onnx
import pytest

import micro_engine as me
from tests.cli.conftest import command
from tests.importers.onnx.models import Net, onnx_runtime
from tests.support.graphs import assert_matches_reference
from tests.support.pipelines import loaded, stream

__all__ = ["command"]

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


WINDOW = {"step": "window", "hop": 4, "layout": "channels_first"}
NORMALIZE = {"step": "normalize", "mean": [1, 2, 3, 4]}


@pytest.mark.parametrize(("name", "hop"), [("flattened", 4), ("flattened", 8), ("last row", 1)])
def test_steps_before_it_set_the_hop_and_keep_their_meaning(tmp_path, name, hop):
    """A hop of 4 has as many rows as channels, and one of 1 has a single long axis."""
    exported(tmp_path, WINDOWS[name][0])
    pipeline = {"before": [WINDOW | {"hop": hop}, NORMALIZE]}
    whole, streamed = (
        stream(loaded(tmp_path / "model.onnx", pipeline=pipeline, streaming=each), SIGNAL[0].T)
        for each in (False, True)
    )
    np.testing.assert_allclose(streamed[LENGTH // hop :], whole[LENGTH // hop :], atol=1e-4)


def test_a_table_has_a_row_for_each_moment_whatever_the_hop(tmp_path, command):
    (right,) = onnx_runtime(exported(tmp_path, temporal), {"x0": SIGNAL[..., :LENGTH]})
    np.savetxt("a.csv", SIGNAL[0, :, :LENGTH].T, delimiter=",")
    command("run model.onnx --streaming --hop 4 --input a.csv --output out.npz")
    np.testing.assert_allclose(np.hstack(np.load("out.npz")["output_0"]), right[0], atol=1e-5)


def spectrogram_model(path):
    """[1, 1, mels, frames], as PyTorch has it, with a window along both."""
    net = Net()
    x = net.conv(net.input(1, 1, 8, 16), 1, 2, pads=[0] * 4)
    return net.save(path, dense(net, x, 2 * 6 * 14))


LOG_MEL = {"step": "log_mel", "like": "torchaudio", "n_fft": 64, "n_mels": 8, "frames_per_run": 2}


def test_an_audio_step_says_which_axis_is_time(tmp_path):
    path, pcm = spectrogram_model(tmp_path), np.random.default_rng(0).integers(-999, 999, 64 * 12)
    whole, streamed = (
        stream(loaded(path, pipeline={"before": [LOG_MEL]}, streaming=each), pcm)
        for each in (False, True)
    )
    np.testing.assert_allclose(streamed[8:], whole[8:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("step", "hop", "message"),
    [
        (None, None, r"two axes of float32\[1, 1, 8, 16\] could be time"),
        (LOG_MEL, 4, r"frames_per_run is 2, and a model with state takes all of .*\[1, 1, 8, 4\]"),
        (LOG_MEL | {"top_db": 80}, None, "no run has all the frames"),
        (WINDOW, 8, "hop is 4, and --hop gives"),
    ],
)
def test_steps_that_would_change_the_results_are_refused(tmp_path, step, hop, message):
    pipeline = step and {"before": [step]}
    with pytest.raises(me.Error, match=message):
        loaded(spectrogram_model(tmp_path), pipeline=pipeline, streaming=True, hop=hop)
