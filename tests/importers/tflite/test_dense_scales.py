"""`dense_scales="float32"` gives the bits of TFLite Micro's sources up to its commit 90b983c."""

import zlib

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.commands import ROOT
from tests.support.tflite_files import TfliteFile

# Their product is 1 in float32, and just below it in double. So the two part at every tie.
A, B = np.float32(0.11), np.float32(1 / 0.11)
RUNS = 12


def pattern(shape, dtype="int8", reach=9):
    """Numbers that look random, and depend on no generator."""
    count = np.arange(np.prod(shape)) + sum(shape)
    return (count**3 % 1009 % (2 * reach + 1) - reach).astype(dtype).reshape(shape)


def dense(file, x, dtype, scales=B, bias="int32"):
    weights = file.constant(pattern((8, 6)), scale=scales)
    biases = file.constant(pattern((8,), bias), scale=A * np.float32(scales))
    result = file.output((4, 8), dtype, 4.0)
    file.operator("FULLY_CONNECTED", [x, weights, biases], [result], "FullyConnectedOptions")


def matmul(file, x, dtype, is_constant):
    right = file.constant(pattern((4, 6), dtype), scale=B)
    if not is_constant:
        right = file.input((4, 6), dtype, B)
    result = file.output((4, 4), dtype, 4.0)
    file.operator("BATCH_MATMUL", [x, right], [result], "BatchMatMulOptions", adjY=True)


def variable(file, *arguments):
    index = file.tensor(*arguments)
    file.subgraph.tensors[index].isVariable = True
    return index


def lstm(file, x, dtype):
    scale, bias = (A / 64, "int32") if dtype == "int8" else (A / 2**14, "int64")
    file.subgraph.tensors[x].shape = [1, 4, 6]
    file.subgraph.tensors[x].quantization.scale /= 64
    filters = [
        file.constant(pattern((4, 32, depth), reach=127)[gate], scale=B / 128)
        for depth in (6, 32)
        for gate in range(4)
    ]
    biases = [file.constant(pattern((32,), bias, 400 + gate), scale=1.0) for gate in range(4)]
    states = variable(file, (1, 32), dtype, scale), variable(file, (1, 32), "int16", 2**-11)
    file.operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *filters, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1],
        [file.output((1, 4, 32), dtype, scale)],
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=4,
    )


def svdf(file, x, dtype):
    """Its quotients are rounded to float32 too, which makes 1 / `kept` exactly 0.75."""
    kept, taps = np.float32(4 / 3), np.float32(0.75)
    inputs = [
        x,
        file.constant(pattern((8, 6)), scale=B),
        file.constant(pattern((8, 3), "int16", 2), scale=taps),
    ]
    inputs += [
        file.constant(pattern((8,), "int32"), scale=kept * taps),
        variable(file, (4, 24), "int16", kept),
    ]
    result = file.output((4, 8), dtype, 4 * kept)
    file.operator("SVDF", inputs, [result], "SVDFOptions", rank=1, fusedActivationFunction=1)


# How to write each case, and the CRC-32 of what a build of those sources gave for it.
CASES = {
    "dense": (dense, "int8", {}, 0x5C0376B0),
    "dense by filter": (dense, "int8", {"scales": [B] * 8}, 0x6C566D99),
    "int16 dense": (dense, "int16", {"bias": "int64"}, 0x46EBA8C0),
    "int16 dense, narrow": (dense, "int16", {}, 0x88B2A721),
    "matmul": (matmul, "int8", {"is_constant": False}, 0x048907E5),
    "matmul by weights": (matmul, "int8", {"is_constant": True}, 0xDDEC3F0D),
    "int16 matmul": (matmul, "int16", {"is_constant": False}, 0xEB9ABCFE),
    "lstm": (lstm, "int8", {}, 0x8FAB0743),
    "int16 lstm": (lstm, "int16", {}, 0x58AEDC64),
    "svdf": (svdf, "int8", {}, 0xAA38A246),
}


def written(name):
    """The file, and for each input its values in all runs."""
    write, dtype, keywords, _ = CASES[name]
    file = TfliteFile()
    write(file, file.input((4, 6), dtype, A), dtype, **keywords)
    shapes = [file.subgraph.tensors[index].shape for index in file.subgraph.inputs]
    return file, [pattern((RUNS, *shape), dtype, 9 + n) for n, shape in enumerate(shapes)]


def crc(run, inputs):
    return zlib.crc32(np.stack([run(*each) for each in zip(*inputs, strict=True)]).tobytes())


@pytest.mark.parametrize("name", CASES)
def test_each_setting_gives_the_bits_of_its_release(name, tmp_path):
    (file, inputs), older = written(name), CASES[name][-1]
    newer = zlib.crc32(np.array(oracles.tflite_micro(file.bytes(), zip(*inputs, strict=True))))
    assert crc(Evaluator(load(file)), inputs) == newer
    assert (newer == older) == (name == "dense by filter")

    for target in ("host", "cortex-m4") if name in ("dense", "matmul") else ("host",):
        model = me.compile(file.save(tmp_path / "m.tflite"), target=target, dense_scales="float32")
        assert crc(Evaluator(model._graph), inputs) == older
        with me.Engine(model) as engine:
            assert crc(engine, inputs) == older


def test_a_layer_on_constants_is_folded_with_those_bits(tmp_path):
    (whole, (samples,)), file = written("dense"), TfliteFile()
    dense(file, file.constant(samples[0], scale=A), "int8")
    graphs = [
        me.compile(each.save(tmp_path / "m.tflite"), dense_scales="float32")._graph
        for each in (file, whole)
    ]
    folded = graphs[0].results[0].value
    np.testing.assert_array_equal(folded, Evaluator(graphs[1])(samples[0])[0])
    assert (folded != load(file).results[0].value).any()


def test_verify_does_not_hold_it_to_the_newer_package(tmp_path):
    path = written("dense")[0].save(tmp_path / "m.tflite")
    found = me.verify(path, target="host", dense_scales="float32")
    assert found and "NumPy" in found.oracle


@pytest.mark.parametrize("model", [load(written("dense")[0]), ROOT / "tests/stored/graph_v1.json"])
def test_it_is_refused_where_it_would_do_nothing(model):
    with pytest.raises(me.Error, match="as a .tflite file is read"):
        me.compile(model, dense_scales="float32")


def test_another_value_is_refused():
    with pytest.raises(me.Error, match="must be double or float32"):
        me.compile(ROOT / "examples/digits/digits.tflite", dense_scales="float")
