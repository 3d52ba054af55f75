"""A network costs about the same from either format."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close
from tests.support.commands import ROOT


def parameters(tensor):
    own = tensor.type.quantization
    return np.float32(own.scales).squeeze(), np.array(own.zero_points, tensor.dtype).squeeze()


def real(net, stored, tensor):
    is_quantized = tensor.type.quantization
    return net.DequantizeLinear(stored, *parameters(tensor), axis=0) if is_quantized else stored


def window(node):
    found = node.op.window(node.inputs)
    y, x = found.y, found.x
    pads = [y.before, x.before, y.after, x.after]
    return {"kernel_shape": [y.taps, x.taps], "strides": [y.stride, x.stride], "pads": pads}


def in_nhwc(net, node, x):
    return net.Transpose(x, perm=[0, 2, 3, 1]) if node.inputs[0].type.rank == 4 else x


def layer(net, node, x, *others):
    match node.op:
        case ops.Conv2D():
            groups = node.inputs[0].shape[3] // node.inputs[1].shape[3]
            return net.Conv(x, *others, group=groups, **window(node))
        case ops.MaxPool2D() | ops.AveragePool2D():
            return getattr(net, type(node.op).__name__.removesuffix("2D"))(x, **window(node))
        case ops.FullyConnected():
            return net.Gemm(net.Flatten(in_nhwc(net, node, x)), *others, transB=1)
        case ops.Reshape():
            return net.Reshape(in_nhwc(net, node, x), node.output.shape)
        case ops.Reduce():
            return net.ReduceMean(x, [2, 3], keepdims=int(node.op.keep_dims))
    return getattr(net, type(node.op).__name__)(x, *others)


def in_nchw(graph, folder):
    """The network of a .tflite file, as an ONNX model of float or QDQ nodes."""
    net, ((_, first),) = Net(), graph.inputs
    shape = [first.shape[axis] for axis in ((0, 3, 1, 2) if first.type.rank == 4 else (0, 1))]
    stored = {first: net.input(*shape, dtype=first.dtype)}
    for node in graph.nodes:
        for tensor in (tensor for tensor in node.inputs if tensor.data is not None):
            stored[tensor] = (
                np.moveaxis(tensor.data, -1, 1) if tensor.data.ndim == 4 else tensor.data
            )
        y = layer(net, node, *(real(net, stored[tensor], tensor) for tensor in node.inputs))
        if (activation := getattr(node.op, "activation", "none")) != "none":
            y = net.Relu(y) if activation == "relu" else net.Clip(y, 0.0, 6.0)
        is_quantized = node.output.type.quantization
        stored[node.output] = net.QuantizeLinear(y, *parameters(node.output)) if is_quantized else y
    return net.save(folder, *(stored[tensor] for _, tensor in graph.outputs))


@pytest.mark.parametrize("name", ["digits", "digits_float32"])
def test_onnx_costs_within_a_tenth_of_tflite(name, tmp_path):
    original = me.load(ROOT / "examples" / "digits" / f"{name}.tflite")
    twin = me.load(in_nchw(original, tmp_path), channels_last=True)
    first, second = (me.compile(graph, target="cortex-m4") for graph in (original, twin))
    assert second._program.cycles <= 1.1 * first._program.cycles
    assert second.arena_bytes <= 1.1 * first.arena_bytes
    x = original.inputs[0].tensor
    sample = np.random.default_rng(0).uniform(0, 1 if x.dtype == "float32" else 99, x.shape)
    assert_close(*(Evaluator(graph)(sample.astype(x.dtype)) for graph in (twin, original)))
