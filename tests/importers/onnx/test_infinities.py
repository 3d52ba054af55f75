"""An ONNX model passes infinity on, where a .tflite model clamps it."""

import numpy as np

from tests.importers.onnx.models import Net, assert_close, check, onnx_runtime, run_compiled


def test_infinities_and_nan_give_what_they_give_in_onnx_runtime(tmp_path):
    net, few = Net(), np.float32([np.nan, -np.inf, np.inf, 3e38, 1])
    x, y, rows = net.input(1, 1, 5, 5), net.input(1, 1, 5, 5), net.input(25, 2)
    net.samples[x][0, 0], net.samples[y][0, 0] = np.meshgrid(few, few)
    net.samples[rows][:] = np.stack(np.meshgrid(few, few), -1).reshape(25, 2)
    outputs = [getattr(net, kind)(x, y) for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max")]
    outputs += [net.Relu(net.Add(x, y)), net.Conv(x, np.full((1, 1, 1, 1), 2, np.float32))]
    outputs += [net.AveragePool(x, kernel_shape=[1, 1]), net.MatMul(rows, np.float32([[2], [0]]))]
    outputs += [getattr(net, kind)(rows, [1]) for kind in ("ReduceMax", "ReduceMin")]
    outputs += [getattr(net, kind)(rows, axis=1) for kind in ("ArgMax", "ArgMin")]
    graph = check(net, tmp_path, *outputs)
    right = onnx_runtime(net.save(tmp_path, *outputs), net.samples)
    assert np.isinf(right[0]).any()
    assert_close(run_compiled(graph, *net.samples.values()), right)
