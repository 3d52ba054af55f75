"""Weights that a file stores sparse, compressed or in a few bits."""

import random

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.importers.tflite import compression
from micro_engine.importers.tflite.file import enum_names
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.damage import damage
from tests.support.tflite_files import TfliteFile

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1, 16)).astype(np.float32)


def store(file, index, data):
    file.model.buffers[file.subgraph.tensors[index].buffer].data = np.frombuffer(data, np.uint8)


def sparse(file, dense, block=(), order=(0, 1), vector="Int32Vector", **quantization):
    """CSR of a matrix's blocks, whose axes come in `order`."""
    tall, wide = block or (1, 1)
    blocks = dense.reshape(len(dense) // tall, tall, -1, wide).transpose(
        *(2 * a for a in order), 1, 3
    )
    is_kept = blocks.any((2, 3))
    index = file.constant(dense, **quantization)
    store(file, index, blocks[is_kept].tobytes())
    kind, listed = getattr(schema.SparseIndexVector, vector), getattr(schema, f"{vector}T")
    rows = schema.DimensionMetadataT(
        format=1,
        arraySegmentsType=kind,
        arraySegments=listed([0, *is_kept.sum(1).cumsum().tolist()]),
        arrayIndicesType=kind,
        arrayIndices=listed(is_kept.nonzero()[1].tolist()),
    )
    inner = [axis for axis, size in enumerate(block) if size > 1]
    first, *rest = (
        schema.DimensionMetadataT(denseSize=n) for n in (len(blocks), *(block[a] for a in inner))
    )
    file.subgraph.tensors[index].sparsity = schema.SparsityParametersT(
        [*order, *range(2, 2 + len(inner))], inner, [first, rows, *rest]
    )
    return index


def pruned(dtype):
    is_kept = np.kron(RNG.random((4, 4)) < 0.5, np.ones((2, 4), int))
    return (RNG.integers(-127, 128, (8, 16)) * is_kept).astype(dtype)


def densified(dense, **form):
    file, scale = TfliteFile(), {"scale": 0.01} if dense.dtype == np.int8 else {}
    weights = file.tensor(dense.shape, dense.dtype.name, **scale)
    file.operator("DENSIFY", [sparse(file, dense, **form, **scale)], [weights])
    if dense.dtype != np.float32:
        stored, weights = weights, file.tensor(dense.shape, "float32")
        file.operator("DEQUANTIZE", [stored], [weights])
    return dense_layer(file, weights)


def dense_layer(file, weights):
    ends = [file.input((1, 16), "float32"), weights, -1], [file.output((1, 8), "float32")]
    file.operator("FULLY_CONNECTED", *ends, "FullyConnectedOptions")
    return file


def assert_as_litert(file):
    (expected,) = oracles.litert_reference(file.bytes(), [[X]])[0]
    np.testing.assert_allclose(
        Evaluator(load(file))(X)[0], expected, atol=1e-5 * abs(expected).max()
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    "form",
    [{}, {"block": (1, 4), "vector": "Uint8Vector"}, {"block": (2, 4), "vector": "Uint16Vector"}],
)
def test_densify_is_literts(dtype, form):
    assert_as_litert(densified(pruned(dtype), **form))


def test_a_dense_layer_takes_sparse_weights():
    file = TfliteFile()
    assert_as_litert(dense_layer(file, sparse(file, pruned("float32"), block=(1, 4))))


@pytest.mark.parametrize("dense", [pruned("float32"), np.zeros((8, 16), np.float32)])
def test_columns_may_come_first_and_be_empty(dense):
    found = Evaluator(load(densified(dense, order=(1, 0))))(X)[0]
    np.testing.assert_allclose(found, X @ dense.T, atol=1e-3)


def decoding(packed, header, tables, shape, dtype="int8", **quantization):
    """A model whose output is what TFLM_DECODE gives."""
    file, (method, *parameters) = TfliteFile(), header
    ancillary = bytes([method, 1, 0, 0, 1, *parameters]).ljust(16, b"\0") + tables.tobytes()
    inputs = [file.constant(np.frombuffer(bytes(each), np.uint8)) for each in (packed, ancillary)]
    file.operator(
        "CUSTOM", inputs, [file.output(shape, dtype, **quantization)], custom="TFLM_DECODE"
    )
    return file


def fields(indices, bits):
    return np.packbits(np.unpackbits(np.uint8(indices).reshape(-1, 1), 1)[:, 8 - bits :])


def huffman(dtype, width):
    """The codes 0, 10, 110 and 111, of which the last two take a second table."""
    found, count = 1 << (8 * width - 1), 1 << (8 * width - 5)
    first = [found + count + 5, found + count + 5, found + 2 * count + 250, 1]
    tables = np.array([*first, found + count + 7, found + count + 1000], f"u{width}")
    bits = "".join(RNG.choice(["0", "10", "110", "111"], 60)).ljust(224, "0")
    return decoding(int(bits, 2).to_bytes(28), (1, 0x10 + (width == 4)), tables, (6, 10), dtype)


DECODINGS = {
    "a table": decoding(fields(RNG.integers(0, 5, 24), 3), (0, 0xF3, 5), X, (4, 6), "float32"),
    "a table for each row": decoding(
        fields(RNG.integers(0, 4, 24), 2),
        (0, 0x02, 4),
        np.arange(16, dtype="i1"),
        (4, 6),
        scale=[1] * 4,
    ),
    "a table for each column": decoding(
        fields(RNG.integers(0, 2, 24), 7),
        (0, 0x17, 2),
        np.arange(12, dtype="i2"),
        (4, 6),
        "int16",
        scale=[1] * 6,
        axis=1,
    ),
    "pruned": decoding(
        RNG.bytes(3), (2,), np.arange(24, dtype="i1"), (4, 6), scale=1, zero_point=-3
    ),
    "pruned floats": decoding(b"\x93\x05", (2,), X, (4, 4), "float32"),
    "short Huffman tables": huffman("int8", 2),
    "long Huffman tables": huffman("int16", 4),
}


@pytest.mark.parametrize("form", DECODINGS)
def test_decode_is_tflite_micros(form):
    (expected,) = oracles.tflite_micro(DECODINGS[form].bytes(), [[]])[0]
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(load(DECODINGS[form]).outputs[0].tensor.value, expected)


@pytest.mark.parametrize(("axis", "scale"), [(None, 1), (None, [1] * 8), (0, [1] * 8), (1, 1)])
def test_what_the_compression_tool_writes_gives_the_weights_back(axis, scale, tmp_path):
    tool = pytest.importorskip("tflite_micro.tensorflow.lite.micro.compression")
    file, values = TfliteFile(), np.int8(RNG.integers(-3, 4, (8, 16)) * 30)
    inputs = [file.input((1, 16), scale=0.1), file.constant(values, scale=scale), -1]
    file.operator(
        "FULLY_CONNECTED", inputs, [file.output((1, 8), scale=9)], "FullyConnectedOptions"
    )
    mode = tool.spec.PerTensor() if axis is None else tool.spec.PerChannel(axis)
    method = tool.spec.LookUpTableCompression(3, mode)
    (tmp_path / "net.tflite").write_bytes(
        tool.compress(file.bytes(), [tool.spec.Tensor(0, 1, [method])])
    )
    assert me.inspect(tmp_path / "net.tflite").layers[0].operator == "TFLM_DECODE"
    assert me.load(tmp_path / "net.tflite").nodes[0].inputs[1].value.tolist() == values.tolist()


def test_huffman_codes_that_take_too_long_are_refused(monkeypatch):
    monkeypatch.setattr(compression, "MAX_HUFFMAN_STEPS", 50)
    with pytest.raises(me.Error, match="take over 50 steps"):
        load(DECODINGS["short Huffman tables"])


def listed_in_metadata():
    """Returns a file as earlier releases compress it, and the weights that it stands for."""
    file, indices = TfliteFile(), RNG.integers(0, 4, (8, 16))
    tables = RNG.integers(-127, 128, (8, 4), np.int8)
    dense = np.take_along_axis(tables, indices, 1)
    weights, values = file.constant(dense, scale=np.arange(1, 9)), file.constant(tables)
    store(file, weights, fields(indices, 2))
    builder = flatbuffers.Builder()
    builder.StartObject(3)
    builder.PrependInt32Slot(0, weights, 0)
    builder.PrependUint32Slot(1, file.subgraph.tensors[values].buffer, 0)
    builder.PrependUint8Slot(2, 2, 0)
    for slot in (0, 1):  # the list of a subgraph's tensors, and then that of the subgraphs
        inner = builder.EndObject()
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(inner)
        vector = builder.EndVector()
        builder.StartObject(2)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
    builder.Finish(builder.EndObject())
    file.model.metadata = [schema.MetadataT("COMPRESSION_METADATA", len(file.model.buffers))]
    file.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    return dense_layer(file, weights), dense * np.arange(1, 9)[:, None]


def test_the_metadata_of_earlier_releases_is_read():
    file, weights = listed_in_metadata()
    np.testing.assert_allclose(Evaluator(load(file))(X)[0], X @ weights.T, atol=1e-2)


@pytest.mark.parametrize(("dtype", "zero_point"), [("INT2", 0), ("UINT4", 8), ("UINT4", 3)])
def test_weights_of_a_few_bits_are_literts(dtype, zero_point):
    file = TfliteFile()
    stored = file.constant(np.zeros((8, 16), np.int8), scale=0.5, zero_point=zero_point)
    file.subgraph.tensors[stored].type = getattr(schema.TensorType, dtype)
    store(file, stored, RNG.bytes(16 * int(dtype[-1])))
    weights = file.tensor((8, 16), "float32")
    file.operator("DEQUANTIZE", [stored], [weights])
    assert_as_litert(dense_layer(file, weights))


def test_every_type_and_operator_of_the_schema_has_its_name():
    for enum in ("TensorType", "BuiltinOperator"):
        members = vars(getattr(schema, enum)).items()
        assert enum_names(enum) == {value: name for name, value in members if name[0] != "_"}
    file = TfliteFile()
    file.operator("ABS", [file.input((2,), "float8_e5m2")], [file.output((2,), "float8_e5m2")])
    with pytest.raises(me.Error, match="ABS on float8_e5m2"):
        load(file)


@pytest.mark.filterwarnings("error")
def test_damaged_weights_are_read_or_refused(tmp_path):
    files = [*DECODINGS.values(), listed_in_metadata()[0], densified(pruned("int8"), block=(2, 4))]
    models, outcomes = [each.bytes() for each in files], set()
    for rng in map(random.Random, range(300)):
        (tmp_path / "net.tflite").write_bytes(damage(rng.choice(models), ".tflite", rng))
        try:
            outcomes.add(type(me.load(tmp_path / "net.tflite")))
        except me.Error:
            outcomes.add(me.Error)
    assert outcomes == {me.Graph, me.Error}
