"""Each rule against ONNX Runtime."""

import re

import numpy as np
import pytest
from onnx import TensorProto

from micro_engine.importers.onnx.converter import RULES
from tests.importers.onnx.models import Net, assert_close, check, onnx_runtime, run_compiled
from tests.support.commands import ROOT

MICROSOFT = {"domain": "com.microsoft"}
UNARY = """Abs Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu
    LogSoftmax Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Softmax Softplus Softsign Tanh
    Dropout Flatten GlobalAveragePool GlobalMaxPool Shape Size Squeeze Transpose Trilu
    Asinh Atan Cosh Sinh Tan Hardmax LpNormalization MeanVarianceNormalization GlobalLpPool"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Sub Sum"
REDUCTIONS = "L1 L2 Max Mean Min Prod Sum SumSquare"


def resize(scales=None, sizes=None, **attributes):
    extent = [np.float32(scales)] if scales else ["", sizes]
    return lambda n, x: n.Resize(x, "", *extent, **attributes)


def transposed(*shape, **attributes):
    bias = shape[1] * attributes.get("group", 1)
    return lambda n, x: n.ConvTranspose(x, n.weights(*shape), n.weights(bias), **attributes)


def line(n, x):
    return n.Reshape(x, [1, 4, -1])


def volume(n, x):
    return n.Reshape(x, [1, 1, 4, 6, 7])


def channels(n, x):
    return n.Reshape(x, [1, 2, 3, 4, 7])


# Each takes a Net and an image of [1, 4, 6, 7].
CASES = {
    **{kind: lambda n, x, kind=kind: getattr(n, kind)(x) for kind in UNARY.split()},
    **{k: lambda n, x, k=k: getattr(n, k)(x, n.weights(4, 1, 7)) for k in BINARY.split()},
    **{
        f"Reduce{kind}": lambda n, x, kind=kind: getattr(n, f"Reduce{kind}")(x, [1, -1], keepdims=0)
        for kind in REDUCTIONS.split()
    },
    **{k: lambda n, x, k=k: getattr(n, k)(n.Sin(x)) for k in ("Acos", "Asin")},
    "Atanh": lambda n, x: n.Atanh(n.Softsign(x)),
    "Acosh": lambda n, x: n.Acosh(n.Add(n.Abs(x), 1.0)),
    "thresholded relu": lambda n, x: n.ThresholdedRelu(x, alpha=0.4),
    "shrink": lambda n, x: n.Shrink(x, bias=0.2, lambd=0.7),
    "hardmax with ties": lambda n, x: n.Hardmax(n.Round(x), axis=1),
    "l1 norm of zeros": lambda n, x: n.LpNormalization(n.Relu(x), axis=1, p=1),
    "l3 pool": lambda n, x: n.LpPool(
        x, p=3, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1]
    ),
    "all in rising order": lambda n, x: n.TopK(x, [6], axis=2, largest=0, outputs=2)[1],
    "top none": lambda n, x: n.Concat(n.TopK(x, [0], outputs=2)[0], x, axis=3),
    "conv 3-D": lambda n, x: n.conv(channels(n, x), 2, 3, (2, 3, 3), strides=[1, 2, 1]),
    "grouped conv 3-D": lambda n, x: n.conv(
        channels(n, x), 1, 4, (3, 2, 2), group=2, dilations=[2, 1, 2], pads=[2, 0, 1, 1, 1, 0]
    ),
    "conv in time": lambda n, x: n.conv(channels(n, x), 2, 3, (3, 1, 1), strides=[2, 1, 1]),
    "transposed 3-D": lambda n, x: transposed(
        2, 2, 3, 2, 3, group=2, strides=[2, 2, 1], pads=[1, 0, 1, 0, 1, 0], output_padding=[1, 0, 0]
    )(n, channels(n, x)),
    **{
        f"{kind} 3-D": lambda n, x, kind=kind: getattr(n, kind)(
            channels(n, x),
            kernel_shape=[2, 3, 2],
            strides=[2, 2, 2],
            pads=[0, 1, 0] * 2,
            ceil_mode=1,
        )
        for kind in ("MaxPool", "AveragePool")
    },
    "reduce nothing": lambda n, x: n.ReduceSum(x, noop_with_empty_axes=1),
    "reduce all": lambda n, x: n.ReduceLogSum(n.Abs(x)),
    "last argmax": lambda n, x: n.ArgMax(n.Round(x), axis=1, select_last_index=1, keepdims=0),
    "argmin": lambda n, x: n.ArgMin(x, axis=2),
    "cumulative sum": lambda n, x: n.CumSum(x, 2, reverse=1),
    "softmax of channels": lambda n, x: n.Softmax(x, axis=1),
    "log and root": lambda n, x: n.Log(n.Sqrt(n.Abs(x))),
    "celu": lambda n, x: n.Celu(x, alpha=2.0),
    "tanh gelu": lambda n, x: n.Gelu(x, approximate="tanh"),
    "contributed gelu": lambda n, x: n.Gelu(x, **MICROSOFT),
    "bias gelu": lambda n, x: n.BiasGelu(x, n.weights(7), **MICROSOFT),
    "quick gelu": lambda n, x: n.QuickGelu(x, **MICROSOFT),
    "clip": lambda n, x: n.Clip(x, -0.3, 0.7),
    "clip above": lambda n, x: n.Clip(x, "", 0.7),
    "clip by data": lambda n, x: n.Clip(x, n.ReduceMean(x, keepdims=0)),
    "powers": lambda n, x: n.Pow(n.Pow(n.Pow(x, 3.0), 2), 0.3),
    "logic": lambda n, x: n.Where(n.Xor(n.Less(x, 0.0), n.Not(n.Greater(x, -1.0))), x, 2.0),
    "fmod": lambda n, x: n.Mod(x, -0.375, fmod=1),
    "integer mod": lambda n, x: n.Mod(n.Cast(n.Mul(x, 9.0), to=TensorProto.INT64), -4),
    "integer fmod": lambda n, x: n.Mod(n.Cast(n.Mul(x, 9.0), to=TensorProto.INT64), 4, fmod=1),
    "range": lambda n, x: n.Add(x, n.CastLike(n.Range(20, n.Gather(n.Shape(x), 2), -2), x)),
    "filled": lambda n, x: n.Concat(x, n.ConstantOfShape(n.Shape(x)), axis=-3),
    "constant list": lambda n, x: n.Reshape(x, n.Constant(value_ints=[0, -1, 3])),
    "backward slice": lambda n, x: n.Slice(x, [-1, 1], [-(2**63), 2**63 - 1], [3, 1], [-2, 2]),
    "uneven split": lambda n, x: n.Split(x, axis=3, num_outputs=3, outputs=3)[2],
    "gather": lambda n, x: n.Gather(x, [[0, -1], [2, 2]], axis=2),
    "gather by data": lambda n, x: n.Gather(n.weights(4, 3), n.ArgMax(x, axis=1)),
    "gather tuples": lambda n, x: n.GatherND(x, [[0, 1], [0, -1]]),
    "expand": lambda n, x: n.Expand(n.Unsqueeze(x, [2]), [2, 1, 3, 1, 1]),
    "tile": lambda n, x: n.Tile(x, [1, 2, 1, 3]),
    "pad and crop": lambda n, x: n.Pad(x, [1, -2, 0, 3], 1.5, [1, 3]),
    "reflect": lambda n, x: n.Pad(x, [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"),
    "to space": lambda n, x: n.DepthToSpace(n.Tile(x, [1, 2, 1, 1]), blocksize=2),
    "pixel shuffle": lambda n, x: n.DepthToSpace(n.conv(x, 4, 8), blocksize=2, mode="CRD"),
    "to depth": lambda n, x: n.SpaceToDepth(n.Slice(x, [1], [7], [3]), blocksize=2),
    "conv": lambda n, x: n.conv(x, 4, 5, strides=[2, 1], pads=[0, 1, 2, 0], dilations=[1, 2]),
    "grouped conv": lambda n, x: n.conv(x, 2, 6, (2, 3), group=2),
    "same lower": lambda n, x: n.Conv(x, n.weights(3, 4, 2, 4), auto_pad="SAME_LOWER"),
    "conv of a line": lambda n, x: n.conv(line(n, x), 4, 3, (5,), strides=[2]),
    "transposed": transposed(4, 3, 3, 3, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]),
    "transposed groups": transposed(4, 3, 2, 3, group=2, strides=[3, 1], dilations=[1, 2]),
    "transposed same": transposed(4, 2, 3, 3, strides=[2, 2], auto_pad="SAME_UPPER"),
    "transposed to a shape": transposed(4, 2, 3, 3, strides=[2, 2], output_shape=[12, 14]),
    "transposed line": lambda n, x: transposed(4, 2, 4, strides=[2], pads=[1, 1])(n, line(n, x)),
    "max pool": lambda n, x: n.MaxPool(x, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    "dilated pool": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 3], pads=[1] * 4),
    **{
        f"average pool {counted}": lambda n, x, counted=counted: n.AveragePool(
            x,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1] * 4,
            ceil_mode=1,
            count_include_pad=counted,
        )
        for counted in (0, 1)
    },
    "pool of a volume": lambda n, x: n.AveragePool(
        volume(n, x), kernel_shape=[2] * 3, pads=[1] * 6
    ),
    "whole pool": lambda n, x: n.AveragePool(x, kernel_shape=[6, 7]),
    "matmul": lambda n, x: n.MatMul(x, n.Transpose(x, perm=[0, 1, 3, 2])),
    "matmul of a vector": lambda n, x: n.MatMul(n.MatMul(x, n.weights(7)), n.weights(6, 2)),
    "gemm": lambda n, x: n.Gemm(
        n.Flatten(x, axis=3),
        n.weights(5, 24),
        n.weights(7, 1),
        transA=1,
        transB=1,
        alpha=2.0,
        beta=0.5,
    ),
    "batch norm": lambda n, x: n.batch_norm(x, 4),
    "instance norm": lambda n, x: n.InstanceNormalization(x, n.weights(4), n.weights(4)),
    "group norm as PyTorch writes it": lambda n, x: n.Reshape(
        n.InstanceNormalization(n.Reshape(x, [0, 2, -1]), *n.weights(2, 2)), n.Shape(x)
    ),
    "layer norm": lambda n, x: n.LayerNormalization(x, n.weights(6, 7), n.weights(6, 7), axis=2),
    "local response": lambda n, x: n.LRN(x, size=3, alpha=0.5),
    "nearest": resize([1, 1, 2, 1.5]),
    "nearest floor": resize(
        sizes=[1, 4, 4, 10], nearest_mode="floor", coordinate_transformation_mode="asymmetric"
    ),
    "nearest channels": resize([1, 2, 1, 1]),
    "bilinear": resize([1, 1, 2, 0.6], mode="linear"),
    "corners": resize(
        sizes=[1, 4, 9, 5], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "cubic": resize([1, 1, 2, 2], mode="cubic"),
    "antialias": resize(sizes=[1, 4, 3, 4], mode="linear", antialias=1, exclude_outside=1),
}

BY_OPSET = {
    "upsample": (7, lambda n, x: n.Upsample(x, scales=[1.0, 1.0, 2.0, 2.0])),
    "linear upsample": (9, lambda n, x: n.Upsample(x, np.float32([1, 1, 2, 2]), mode="linear")),
    "resize down": (10, lambda n, x: n.Resize(x, np.float32([1, 1, 0.7, 0.6]))),
    "slice": (9, lambda n, x: n.Slice(x, starts=[1], ends=[-1], axes=[2])),
    "pad": (10, lambda n, x: n.Pad(x, pads=[0, 1, 0, 2, 0, 0, 1, 0], value=3.0)),
    "clip": (10, lambda n, x: n.Clip(x, min=0.0, max=6.0)),
    "softmax": (11, lambda n, x: n.Softmax(x, axis=2)),
    "squeeze": (11, lambda n, x: n.Unsqueeze(n.Squeeze(x, axes=[0]), axes=[3, 1])),
    "split": (11, lambda n, x: n.Split(x, split=[1, 3], axis=1, outputs=2)[1]),
    "mean": (13, lambda n, x: n.ReduceMean(x, axes=[2, 3])),
    "group norm": (21, lambda n, x: n.GroupNormalization(x, *n.weights(2, 4), num_groups=2)),
    "rms norm": (23, lambda n, x: n.RMSNormalization(x, n.weights(7))),
    "blocks of weights": (
        21,
        lambda n, x: n.MatMul(
            x,
            n.DequantizeLinear(
                np.arange(14, dtype=np.int8).reshape(7, 2), n.weights(2, 2), axis=0, block_size=4
            ),
        ),
    ),
}


def image(net):
    """It comes from a convolution, so that its layout differs from the file's."""
    return net.conv(net.input(1, 3, 6, 7), 3, 4)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_equals_onnx_runtime(name, tmp_path):
    net = Net()
    check(net, tmp_path, CASES[name](net, image(net)), CASES[name](net, net.input(1, 4, 6, 7)))


@pytest.mark.parametrize("name", BY_OPSET)
def test_an_operator_means_what_its_opset_says(name, tmp_path):
    opset, write = BY_OPSET[name]
    net = Net(opset)
    check(net, tmp_path, write(net, image(net)))


def test_the_manual_lists_every_operator():
    pages = ((ROOT / "docs" / page).read_text() for page in ("onnx.md", "classical.md"))
    words = re.findall(r"\w+", " ".join(pages))
    assert {kind.rpartition(".")[2] for kind in RULES} <= set(words)


def test_every_decomposition_runs_as_c(tmp_path):
    net = Net()
    x = image(net)
    path = net.save(tmp_path, *(write(net, x) for write in CASES.values()))
    assert_close(run_compiled(path, *net.samples.values()), onnx_runtime(path, net.samples))
