"""Inputs and outputs of float16 and float64."""

import numpy as np
import onnx.parser
import pytest

import micro_engine as me
from micro_engine.toolchain import host_compiler
from tests.support import oracles
from tests.support.commands import run
from tests.support.libraries import WARNINGS
from tests.support.tflite_files import TfliteFile

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)

# With a state and a setting, neither of which is in the C interface.
RECURRENT = """<ir_version: 8, opset_import: ["": 17]>
net (T[1, 2, 3, 4] x, T[1, 2, 3, 4] h, T gain) => (T[1, 2, 3, 4] y, T[1, 2, 3, 4] next) {
    scaled = Mul(x, gain)
    y = Add(scaled, h)
    next = Tanh(y)
}"""
HIDDEN = {"states": {"next": "h"}, "input_values": {"gain": 0.5}}


def saved(text, tmp_path):
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    assert np.array_equal(np.isnan(found), np.isnan(expected))
    assert found[~np.isnan(found)].tobytes() == expected[~np.isnan(found)].tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_conversions_are_numpys(target, tmp_path):
    """Every float16, the ties between them, and the float32 on each side of those."""
    halves = EVERY_HALF[:: 1 if target == "host" else 31]
    exact = halves.astype(np.float32)
    ties = (exact + np.nextafter(halves, np.float16(np.inf))) / 2
    edges = np.float32([65519.996, 65520, 65536, 3e38, 1e-45, -1e-45])
    floats = np.concatenate(
        [exact, ties, edges, *(np.nextafter(ties, s * np.inf) for s in (-1, 1))]
    )
    doubles = np.array([1 + 2.0**-24, 1 + 2.0**-23 + 2.0**-24, -1e300, 1e-300, 1e-40, np.nan])
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    net (float16[{halves.size}] a, float[{floats.size}] b, double[6] c)
        => (float[?] x, float16[?] y, double[6] z) {{
        x = Cast<to = 1>(a)
        y = Cast<to = 10>(b)
        z = Identity(c)
    }}"""
    with me.Engine(me.compile(saved(text, tmp_path), target=target)) as engine:
        doubles[2] = -np.inf
        x, y, z = engine(halves, floats, doubles)
    assert_same_bits(x, exact)
    assert_same_bits(y, floats.astype(np.float16))
    assert_same_bits(z, doubles.astype(np.float32).astype(np.float64))


@pytest.mark.parametrize(("name", "dtype"), [("float16", "float16"), ("double", "float64")])
def test_ports_keep_their_type_under_the_options(name, dtype, tmp_path, caplog):
    path = saved(RECURRENT.replace("T[", f"{name}[").replace("T ", f"{name} "), tmp_path)
    assert me.verify(path, 4, oracle="onnxruntime", **HIDDEN).oracle == "ONNX Runtime"
    assert ("computed in float32" in caplog.text) == (dtype == "float64")
    model = me.compile(path, channels_last=True, **HIDDEN)
    assert {(p.dtype, p.shape) for p in (*model.inputs, *model.outputs)} == {(dtype, (1, 3, 4, 2))}

    me.dump(me.load(path), tmp_path / "net.json")
    assert me.compare(me.load(tmp_path / "net.json"), me.load(path)) == []
    assert me.compile(tmp_path / "net.json", **HIDDEN).inputs[0].dtype == dtype
    samples = np.random.default_rng(0).normal(size=(8, 1, 2, 3, 4)).astype(dtype)
    quantized = me.quantize(me.load(path, **HIDDEN), samples, io="int8")
    assert [port.tensor.dtype for port in (*quantized.inputs, *quantized.outputs)] == ["int8"] * 2


@pytest.mark.parametrize("widening", ["CAST", "DEQUANTIZE"])
def test_a_tflite_model_has_float16_ports(widening, tmp_path):
    file, x = TfliteFile(), np.float16([0.1, -3, 6e-8, 60000])
    wide, factor, product = (file.tensor((4,), "float32") for _ in range(3))
    file.operator(widening, [file.input((4,), "float16")], [wide])
    file.operator("DEQUANTIZE", [file.constant(np.float16([0.3, 7, 2.5, 2]))], [factor])
    file.operator("MUL", [wide, factor], [product], "MulOptions")
    file.operator("CAST", [product], [file.output((4,), "float16")])
    with me.Engine(me.compile(file.save(tmp_path / "net.tflite"), target="host")) as engine:
        assert_same_bits(engine(x), oracles.litert_reference(file.bytes(), [[x]])[0][0])


def test_ports_without_names_keep_their_own_types(tmp_path):
    file, dtypes = TfliteFile(), ["float32", "float16", "float64"]
    for source, result in zip(dtypes, np.roll(dtypes, 1), strict=True):
        file.operator("CAST", [file.input((4,), source)], [file.output((4,), result)])
    for tensor in file.subgraph.tensors:
        tensor.name = None
    path = file.save(tmp_path / "net.tflite")
    for graph in (me.load(path), me.compile(me.load(path))._graph):
        assert [port.tensor.dtype for port in graph.inputs] == dtypes
        assert [port.tensor.dtype for port in graph.outputs] == ["float64", "float32", "float16"]
    with pytest.raises(me.Error, match="cannot tell apart its 3 inputs"):
        me.load(path, input_values={"": 1})


@pytest.mark.parametrize("name", ["float16", "double"])
def test_the_library_builds_without_warnings(name, tmp_path):
    path = saved(RECURRENT.replace("T[", f"{name}[").replace("T ", f"{name} "), tmp_path)
    me.compile(path, self_test=True).save(tmp_path / "library")
    sources = sorted((tmp_path / "library/src").glob("*.c"))
    run(*host_compiler().command, *WARNINGS, "-fsyntax-only", *sources)
