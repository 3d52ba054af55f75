"""QONNX's operators against their definitions, in exact arithmetic on one number at a time."""

import decimal

import numpy as np
import pytest

import micro_engine as me
from micro_engine import kernels
from micro_engine.graph import Evaluator
from micro_engine.ops.traits import traits_of
from tests.importers.onnx.models import Net, assert_close, kinds, onnx_runtime, run_compiled

QONNX = {"domain": "qonnx.custom_op.general"}
MODES = {
    "ROUND": decimal.ROUND_HALF_EVEN,
    "half_even": decimal.ROUND_HALF_EVEN,
    "CEIL": decimal.ROUND_CEILING,
    "FLOOR": decimal.ROUND_FLOOR,
    "UP": decimal.ROUND_UP,
    "DOWN": decimal.ROUND_DOWN,
    "HALF_UP": decimal.ROUND_HALF_UP,
    "HALF_DOWN": decimal.ROUND_HALF_DOWN,
}
QUARTERS = np.arange(-600, 600, dtype=np.float32).reshape(-1, 3) / 4


def rounded(values, mode):
    whole = [decimal.Decimal(float(x)).to_integral_value(MODES[mode]) for x in values.flat]
    return np.float32(whole).reshape(values.shape)


def quant(x, scale, point, bits, signed=1, narrow=0, mode="ROUND"):
    levels = (
        range(-(2 ** (bits - 1)) + narrow, 2 ** (bits - 1)) if signed else range(2**bits - narrow)
    )
    steps = np.clip(rounded(x / np.float32(scale) + np.float32(point), mode), levels[0], levels[-1])
    return np.float32((steps - np.float32(point)) * np.float32(scale))


def assert_gives(net, folder, outputs, expected):
    graph = me.load(net.save(folder, *outputs))
    assert_close(Evaluator(graph)(*net.samples.values()), expected, 1e-5)
    assert_close(run_compiled(graph, *net.samples.values()), expected, 1e-5)
    return graph


def quarters():
    net = Net()
    x = net.input(*QUARTERS.shape)
    net.samples[x] = QUARTERS
    return net, x


@pytest.mark.parametrize("mode", MODES)
def test_quant_rounds_and_clamps_inputs_and_constants(mode, tmp_path):
    (net, x), outputs, expected = quarters(), [], []
    for scale, point, bits, signed, narrow in [
        (0.5, 0.0, 8, 1, 0),
        (0.5, 0.0, 8, 0, 1),
        (2.0, 0.0, 3, 1, 1),
        (1.0, 3.0, 4, 0, 0),
        (0.5, 0.25, 1, 0, 0),
        (0.125, 0.0, 11, 1, 0),
        (np.float32([0.5, 1, 4]), np.float32([1, 0, -2]), 6, 1, 0),
    ]:
        attributes = {"signed": signed, "narrow": narrow, "rounding_mode": mode, **QONNX}
        both = [net.Quant(each, scale, point, float(bits), **attributes) for each in (x, QUARTERS)]
        outputs.append(net.Concat(*both, axis=0))
        expected.append(np.tile(quant(QUARTERS, scale, point, bits, signed, narrow, mode), (2, 1)))
    assert_gives(net, tmp_path, outputs, expected)


def test_signs_truncation_and_thresholds(tmp_path):
    net, x = quarters()
    thresholds = np.float32([[-3, 0, 0, 7.25], [1, 2, 3, 4], [9, -9, 50, 0]])
    reached = np.float32((QUARTERS[..., None] >= thresholds).sum(-1))
    signs, steps = np.float32(np.where(QUARTERS >= 0, 0.3, -0.3)), rounded(QUARTERS * 2, "ROUND")
    fine = net.Quant(x, 1.0, 0.0, 8.0, signed=1, narrow=0, **QONNX)
    cases = {
        net.BipolarQuant(x, 0.3, domain="onnx.brevitas"): signs,
        net.IntQuant(x, 0.3, 0.0, 1.0, signed=1, narrow=0, **QONNX): signs,
        net.Quant(fine, 2.0, 0.0, 8.0, signed=1, narrow=0, **QONNX): quant(
            quant(QUARTERS, 1, 0, 8), 2, 0, 8
        ),
        net.Trunc(x, 0.5, 0.0, 10.0, 8.0, rounding_mode="FLOOR", **QONNX): steps // 4 / 2,
        net.Trunc(x, 0.5, 0.0, 10.0, 2.0, 4.0, rounding_mode="CEIL", **QONNX): 2
        * np.clip(-(-steps // 4), -8, 7),
        net.MultiThreshold(
            x, thresholds, out_scale=2.0, out_bias=-1.0, domain="finn.custom_op.general"
        ): 2 * reached - 1,
        net.MultiThreshold(x, thresholds, out_scale=0.3, out_dtype="UINT3", **QONNX): 0.3 * reached,
    }
    assert_gives(net, tmp_path, cases, cases.values())


def by_quant(net, x, scale, bits, signed):
    return net.Quant(x, scale, 0.0, float(bits), signed=signed, narrow=0, **QONNX)


def by_standard_operators(net, x, scale, bits, signed):
    low = -signed * 2.0 ** (bits - 1)
    return net.Mul(net.Round(net.Clip(net.Div(x, scale), low, low + 2**bits - 1)), scale)


def network(net, rounding):
    """As Brevitas writes one. `rounding` gives a Quant, or what stands for one."""
    x = rounding(net, net.input(1, 3, 8, 8), 0.031, 8, 1)
    scales = np.float32(net.random.uniform(0.04, 0.08, (16, 1, 1, 1)))
    x = net.Conv(x, rounding(net, net.weights(16, 3, 3, 3), scales, 4, 1), pads=[1] * 4)
    x = rounding(net, net.Relu(net.batch_norm(x, 16)), 0.21, 4, 0)
    x = net.Flatten(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))
    weights = net.Transpose(rounding(net, net.weights(5, 256), 0.023, 3, 1))
    return net.Add(net.MatMul(x, weights), net.weights(5))


@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m0plus"])
def test_layers_sum_integers_and_give_what_floats_give(target, tmp_path):
    ours, plain = Net(), Net()
    path = plain.save(tmp_path, network(plain, by_standard_operators))
    expected = onnx_runtime(path, plain.samples)
    graph = me.load(ours.save(tmp_path, network(ours, by_quant)))
    layers = [node for node in graph.nodes if traits_of(node).has_filters]
    assert [node.output.dtype for node in layers] == ["int32"] * 2
    assert kernels.stores_nibbles(layers[1])
    with me.Engine(me.compile(graph, target=target)) as engine:
        assert_close([engine(*ours.samples.values())], expected, 1e-5)


def test_whole_weights_after_thresholds_are_bytes_and_cannot_be_quantised_again(tmp_path):
    (net, x), weights = quarters(), np.float32([[1, -1], [0, 3], [-2, 1]])
    levels = net.MultiThreshold(x, np.float32([[-5, 0, 20]]), out_bias=-1.0, **QONNX)
    expected = np.float32(np.digitize(QUARTERS, [-5, 0, 20]) - 1) @ weights
    graph = assert_gives(net, tmp_path, [net.MatMul(levels, weights)], [expected])
    assert [n.output.dtype for n in graph.nodes if traits_of(n).has_filters] == ["int32"]
    with pytest.raises(me.Error, match="quantise the float model"):
        me.quantize(graph, np.stack([QUARTERS] * 4))


@pytest.mark.parametrize(
    ("message", "bits", "mode"),
    [("bit width of 0", 0.0, "ROUND"), ("'NEAR' is not one of", 4.0, "near")],
)
def test_an_unknown_rounding_is_refused(message, bits, mode, tmp_path):
    net, x = quarters()
    with pytest.raises(me.Error, match=message):
        me.load(net.save(tmp_path, net.Quant(x, 1.0, 0.0, bits, rounding_mode=mode, **QONNX)))


@pytest.mark.parametrize("pool", ["channels_last.MaxPool", "general.MaxPoolNHWC"])
def test_layers_may_have_their_channels_last(pool, tmp_path):
    plain, ours, last = Net(), Net(), {"domain": "qonnx.custom_op.channels_last"}
    weights, statistics = plain.weights(5, 3, 3, 2), np.abs(plain.weights(4, 5))
    window, pads = {"kernel_shape": [2, 2], "strides": [2, 1]}, [1, 0, 1, 1]

    x = by_standard_operators(plain, plain.input(1, 3, 6, 4), 0.031, 8, 1)
    x = plain.Conv(x, by_standard_operators(plain, weights, 0.05, 4, 1), pads=pads)
    x = plain.MaxPool(plain.BatchNormalization(x, *statistics), **window)
    (expected,) = onnx_runtime(plain.save(tmp_path, x), plain.samples)

    x = by_quant(ours, ours.input(1, 6, 4, 3), 0.031, 8, 1)
    ours.samples["x0"] = np.moveaxis(plain.samples["x0"], 1, 3).copy()
    x = ours.Conv(x, by_quant(ours, np.moveaxis(weights, 1, 3), 0.05, 4, 1), pads=pads, **last)
    domain, kind = f"qonnx.custom_op.{pool}".rsplit(".", 1)
    x = getattr(ours, kind)(
        ours.BatchNormalization(x, *statistics, **last), **window, domain=domain
    )
    graph = assert_gives(ours, tmp_path, [x], [np.moveaxis(expected, 1, 3)])
    assert [n.output.dtype for n in graph.nodes if traits_of(n).has_filters] == ["int32"]
    assert "Transpose" not in kinds(graph)
