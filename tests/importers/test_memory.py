"""A small file that asks for a huge array is refused before the array is made."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import micro_engine as me
from tests.importers.onnx.models import Net
from tests.support.tflite_files import TfliteFile

M = 1 << 20
NO_SAMPLES = SimpleNamespace(normal=lambda size: np.zeros(()))


@contextmanager
def memory_below(mebibytes):
    """NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / M < mebibytes


def ones(*shape):
    return np.ones(shape, np.float32)


ONNX = {
    "cubic resize": lambda n: n.Resize(n.input(5000), "", "", [6000], mode="cubic"),
    "antialiased resize": lambda n: n.Resize(n.input(M), "", "", [24], mode="linear", antialias=1),
    "range": lambda n: n.Add(n.input(1, dtype="int64"), n.Range(0, 30 * M, 1)),
    "one-hot": lambda n: n.OneHot(n.input(1, dtype="int64"), 15 * M, [0.0, 1.0]),
    "scatter": lambda n: n.ScatterND(n.input(30 * M), [[0], [2]], n.input(2)),
    "triangle": lambda n: n.Trilu(n.input(12_000, 12_000, dtype="int8")),
    "reflection": lambda n: n.Pad(n.input(4), [0, 60 * M], mode="reflect"),
    "dilated pool": lambda n: n.MaxPool(n.input(1, 1, M), kernel_shape=[30], dilations=[2]),
    "dilated transposed convolution": lambda n: n.ConvTranspose(
        n.input(1, 1, 1, 1), ones(1, 1, 2, 2), dilations=[7000, 7000]
    ),
    "blocks of scales": lambda n: n.DequantizeLinear(
        n.input(60 * M, dtype="int8"), ones(2), axis=0, block_size=30 * M
    ),
}


@pytest.mark.parametrize("case", ONNX)
def test_an_onnx_model_past_the_limits_takes_little_memory(tmp_path, case):
    net = Net(opset=21, random=NO_SAMPLES)
    path = net.save(tmp_path, ONNX[case](net))
    with memory_below(32), pytest.raises(me.Error, match="above the limit"):
        me.load(path)


def resize(kind, dtype, size, channels=1):
    def write(file):
        scale = None if dtype == "float32" else 0.5
        inputs = [file.input((1, 2, 2, channels), dtype, scale), file.constant(np.int32(size))]
        file.operator(kind, inputs, [file.output((1, *size, channels), dtype, scale)])

    return write


def one_hot(file):
    numbers = (file.constant(np.int32(each)) for each in (60 * M, 1, 0))
    inputs = [file.input((1,), "int32"), *numbers]
    file.operator("ONE_HOT", inputs, [file.output((1,), "int32")], "OneHotOptions", axis=-1)


def range_(file):
    inputs = [file.constant(np.int32(each)) for each in (0, 30 * M, 1)]
    file.operator("RANGE", inputs, [file.output((1,), "int32")])


def zeros_like(file):
    file.operator("ZEROS_LIKE", [file.input((100 * M,), scale=1)], [file.output((1,), scale=1)])


def variable(file):
    state = file.tensor((1, 60 * M), "float32")
    file.subgraph.tensors[state].isVariable = True
    inputs = [file.input((1, 1), "float32"), *map(file.constant, [ones(1, 1)] * 2), -1, state]
    file.operator("SVDF", inputs, [file.output((1, 1), "float32")], "SVDFOptions", rank=1)


def resource(file):
    handle = file.tensor((), "resource")
    file.operator("VAR_HANDLE", [], [handle], "VarHandleOptions", sharedName="large")
    file.operator("READ_VARIABLE", [handle], [file.output((60 * M,), "float32")])


TFLITE = {
    "bilinear resize": resize("RESIZE_BILINEAR", "int8", (1, 60 * M), channels=8),
    "nearest resize": resize("RESIZE_NEAREST_NEIGHBOR", "float32", (60 * M, 1)),
    "one-hot": one_hot,
    "range": range_,
    "zeros": zeros_like,
    "variable": variable,
    "resource variable": resource,
}


@pytest.mark.parametrize("case", TFLITE)
def test_a_tflite_model_past_the_limits_takes_little_memory(tmp_path, case):
    file = TfliteFile()
    TFLITE[case](file)
    path = file.save(tmp_path / "model.tflite")
    with memory_below(8), pytest.raises(me.Error, match="above the limit"):
        me.load(path)


def test_the_tables_of_many_nodes_count_together(tmp_path):
    net = Net()
    x = net.input(1, dtype="int64")
    path = net.save(tmp_path, *(net.Add(x, net.Range(n, 2 * M, 1)) for n in range(20)))
    with memory_below(128), pytest.raises(me.Error, match="above the limit"):
        me.load(path)


def test_what_folding_expands_counts_too(tmp_path):
    net = Net()
    x = net.input(1)
    path = net.save(tmp_path, *(net.Add(x, net.Expand(1.0 + n, [5 * M])) for n in range(20)))
    with memory_below(80), pytest.raises(me.Error, match="above the limit"):
        me.load(path)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_folding_a_resize_does_not_pass_through_a_huge_image(tmp_path, mode):
    net, wide = Net(), 20_000
    shapes = [1, 1, 1, wide], [1, 1, wide, 1]
    before, after = shapes if mode == "nearest" else shapes[::-1]
    resized = net.Resize(ones(*before), "", "", after, mode=mode)
    path = net.save(tmp_path, net.Add(net.input(1), resized))
    with memory_below(8):
        me.load(path)


def test_a_cubic_resize_within_the_limits_needs_a_few_times_its_weights(tmp_path):
    net = Net()
    path = net.save(tmp_path, net.Resize(net.input(1000), "", "", [2000], mode="cubic"))
    with memory_below(4 * 8):
        me.load(path)
