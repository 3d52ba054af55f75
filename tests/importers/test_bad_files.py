"""Files that are no models, that are damaged, or that ask for too much."""

import gzip
import io
import pickle
import sys
import zipfile

import flatbuffers
import numpy as np
import onnx.parser
import pytest
import tflite

import micro_engine as me
from micro_engine.graph import Evaluator, verifier
from tests.support.c_arrays import xxd
from tests.support.samples import accumulator, classifier
from tests.support.tflite_files import TfliteFile


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name, text in members.items():
            zipped.writestr(name, text)
    return file.getvalue()


MISTAKES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 3\n",
    "HTML page": b"\n\n\n<!DOCTYPE html>\n<html>",
    "Keras checkpoint": b"\x89HDF\r\n\x1a\n\0\0",
    "Keras archive": archive({"metadata.json": '{"keras_version": "3.0"}', "config.json": ""}),
    "a PyTorch checkpoint": archive({"net/data.pkl": "", "net/version": "3"}),
    "older PyTorch checkpoint": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
    "safetensors": b'\x40\0\0\0\0\0\0\0{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}',
    "zip archive": archive({"net.tflite": "TFL3"}),
    "gzip file": gzip.compress(b"TFL3"),
    "holds data": archive({"input_0.npy": ""}),
    "C source": b"alignas(8) const unsigned char g_model[] = {\n  0x1c, 0x00,",
}


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_mislabelled_file_is_named_for_what_it_is(kind, tmp_path):
    for name in ("net.tflite", "net.onnx", "net.json", "net"):
        (tmp_path / name).write_bytes(MISTAKES[kind])
        with pytest.raises(me.Error, match=f"it is .*{kind}"):
            me.load(tmp_path / name)


@pytest.mark.parametrize(
    ("length", "message"), [(1 << 16, "records exceed the limit"), (1 << 21, "a list in it")]
)
def test_records_that_share_a_long_list_are_refused(length, message, tmp_path):
    builder = flatbuffers.Builder()

    def repeated(record):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(record)
        return builder.EndVector()

    inner = builder.CreateNumpyVector(np.ones(length, np.int32))
    for table, field in (("Tensor", "Shape"), ("SubGraph", "Tensors"), ("Model", "Subgraphs")):
        getattr(tflite, f"{table}Start")(builder)
        getattr(tflite, f"{table}Add{field}")(builder, inner)
        record = getattr(tflite, f"{table}End")(builder)
        inner = repeated(record)
    builder.Finish(record, b"TFL3")
    (tmp_path / "net.tflite").write_bytes(builder.Output())
    with pytest.raises(me.Error, match=message):
        me.load(tmp_path / "net.tflite")


def test_tensors_that_share_a_buffer_are_refused_as_they_pass_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(verifier, "MAX_CONSTANT_BYTES", 1000)
    file = TfliteFile()
    total = file.input((100,), "float32")
    file.constant(np.ones(100, np.float32))
    for _ in range(9):
        term, source = file.tensor((100,), "float32"), total
        file.subgraph.tensors[term].buffer, total = 1, file.output((100,), "float32")
        file.operator("ADD", [source, term], [total], "AddOptions")
    with pytest.raises(me.Error, match=r"node 2 .*constants are above the limit"):
        me.load(file.save(tmp_path / "net.tflite"))


def test_constants_that_folding_makes_count_too(tmp_path, monkeypatch):
    monkeypatch.setattr(verifier, "MAX_CONSTANT_BYTES", 1000)
    file = TfliteFile()
    source, ones = file.input((300,), "float32"), file.tensor((300,), "float32")
    file.operator("FILL", [file.constant(np.int32([300])), file.constant(np.float32(1))], [ones])
    file.operator("ADD", [source, ones], [file.output((300,), "float32")], "AddOptions")
    with pytest.raises(me.Error, match="constants are above the limit"):
        me.load(file.save(tmp_path / "net.tflite"))


def test_a_stride_cannot_multiply_a_layers_filters_past_the_limit(tmp_path):
    file = TfliteFile()
    shape, filters = file.constant(np.int32([1, 1, 1, 2])), np.ones((2, 1, 1, 1), np.float32)
    inputs = [shape, file.constant(filters), file.input((1, 1, 1, 1), "float32")]
    outputs = [file.output((1, 1, 1, 2), "float32")]
    file.operator(
        "TRANSPOSE_CONV", inputs, outputs, "TransposeConvOptions", strideH=4096, strideW=16
    )
    with pytest.raises(me.Error, match="131072 filters, above the limit"):
        me.load(file.save(tmp_path / "net.tflite"))


ONNX = """<ir_version: 8, opset_import: ["": 17]>
net (float[1, 1, 4, 4] x) => (float[1, 4] y)
<float[1, 1, 1, 2] w = {1, -2}, int64[2] shape = {1, -1}, float scale = {0.1}, int8 zero = {3}> {
    q = QuantizeLinear(x, scale, zero)
    d = DequantizeLinear(q, scale, zero)
    c = Conv<pads = [0, 0, 0, 1], strides = [1, 1]>(d, w)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    r = Reshape(p, shape)
    y = Softmax<axis = 1>(r)
}"""


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's caps are Linux's")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("suffix", [".tflite", ".json", ".onnx", ".cc"])
def test_a_damaged_model_compiles_or_is_refused(suffix, tmp_path):
    from benchmarks.fuzzing import fuzz

    me.dump(me.load(classifier().save(tmp_path / "net.tflite")), tmp_path / "net.json")
    (tmp_path / "net.cc").write_text(xxd(classifier().bytes()))
    me.dump(accumulator(), tmp_path / "sum.json")
    onnx.save(onnx.parser.parse_model(ONNX), tmp_path / "net.onnx")
    cases = list(fuzz(sorted(tmp_path.glob(f"*{suffix}")), range(24), tmp_path / "failed"))
    assert {case.outcome for case in cases} == {"compiled", "refused"}, cases


@pytest.mark.filterwarnings("error")
def test_a_filter_with_a_scale_of_zero_gives_its_bias(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    net (float[1, 2] x) => (float[1, 2] y)
    <int8[2, 2] w = {1, 2, 3, 4}, float[2] scales = {1, 0}, float[2] b = {5, 7}, float one = {1},
     int8 zero = {0}> {
        q = QuantizeLinear(x, one, zero)
        d = DequantizeLinear(q, one, zero)
        f = DequantizeLinear<axis = 0>(w, scales)
        g = Gemm<transB = 1>(d, f, b)
        r = QuantizeLinear(g, one, zero)
        y = DequantizeLinear(r, one, zero)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    (result,) = Evaluator(me.load(tmp_path / "net.onnx"))(np.float32([[1, 1]]))
    assert result.tolist() == [[8, 7]]
