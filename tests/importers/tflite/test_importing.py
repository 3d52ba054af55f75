"""Shapes, small weights, dilation and refusals."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import Case, load
from tests.support import oracles
from tests.support.graphs import assert_matches_reference, assert_same
from tests.support.tflite_files import TfliteFile


def flattening(signature):
    """Keras's Flatten, which works its shape out from the input's."""
    file = TfliteFile()
    x = file.input(np.abs(signature), "float32", name="audio")
    file.subgraph.tensors[x].shapeSignature = signature
    shape, batch, target = (file.tensor(size, "int32") for size in ((3,), (), (2,)))
    file.operator("SHAPE", [x], [shape])
    subscript = [file.constant(np.int32([n])) for n in (0, 1, 1)]
    file.operator(
        "STRIDED_SLICE", [shape, *subscript], [batch], "StridedSliceOptions", shrinkAxisMask=1
    )
    file.operator(
        "PACK", [batch, file.constant(np.int32(-1))], [target], "PackOptions", valuesCount=2
    )
    file.operator("RESHAPE", [x, target], [file.output((1, 1), "float32")])
    return file


def test_an_open_batch_is_one_and_shape_arithmetic_folds():
    assert [node.op for node in load(flattening([-1, 4, 5])).nodes] == [ops.Reshape((1, -1))]


@pytest.mark.parametrize("absent", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_name_an_operator(absent):
    file = TfliteFile()
    file.operator("MUL", [file.input((2,), "float32")] * 2, [file.output((2,), "float32")])
    setattr(file.model.operatorCodes[0], absent, 0)
    assert [node.op for node in load(file).nodes] == [ops.Binary("mul", finite=True)]


def test_open_sizes_are_given_by_name():
    graph = load(flattening([-1, -1, 5]), {"audio": (2, 49, 5)})
    assert graph.outputs[0].tensor.shape == (2, 245)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "give --input-shape audio=N,N,5"),
        ({"audio": (1, 49, 6)}, r"the model is for \[N,N,5\]"),
        ({"video": (1, 49, 5)}, "no input named 'video', only 'audio'"),
    ],
)
def test_wrong_or_missing_input_shapes_are_refused(shapes, message):
    with pytest.raises(me.Error, match=message):
        load(flattening([-1, -1, 5]), shapes)


@pytest.mark.parametrize("stored", ["float16", "bfloat16", "int8"])
def test_small_weights_stay_small_and_are_computed_in_float(stored):
    rng, file = np.random.default_rng(0), TfliteFile()
    x, real = (
        rng.normal(size=(2, 64)).astype(np.float32),
        rng.normal(size=(32, 64)).astype(np.float32),
    )
    if stored == "int8":
        scales, steps = rng.uniform(0.01, 0.02, 32).astype(np.float32), np.int8(real * 20)
        weights, real = file.constant(steps, scale=scales), steps * scales[:, None]
    else:
        real[0, :3] = 0, 1e-7, -65504
        small = (
            real.astype(np.float16) if stored == "float16" else np.int16(real.view(np.int32) >> 16)
        )
        real = (
            np.float32(small) if stored == "float16" else (np.int32(small) << 16).view(np.float32)
        )
        weights, source = file.tensor(real.shape, "float32"), file.constant(small)
        file.subgraph.tensors[source].type = getattr(schema.TensorType, stored.upper())
        file.operator("DEQUANTIZE", [source], [weights])
    file.operator(
        "FULLY_CONNECTED", [file.input(x.shape, "float32"), weights], [file.output((), "float32")]
    )
    model = assert_matches_reference(load(file), [[x]])
    with me.Engine(model) as engine:
        np.testing.assert_allclose(engine(x), x @ real.T, rtol=1e-5, atol=1e-4)
    assert len(model.image) < real.nbytes * 0.75


@pytest.mark.parametrize("seed", range(3))
def test_a_dense_layer_rounds_where_tflite_micro_does(seed):
    """Sums on both sides of a rounding boundary show the last bits of the multiplier."""
    file, scales = TfliteFile(), np.random.default_rng(seed).uniform(1, 2, 3) * [1e-4, 1e-4, 0.1]
    ratio = scales[0] * scales[1] / scales[2]
    sums = np.int32((99.5 - 2.0 ** (np.frexp(ratio)[1] - 1)) / ratio + np.arange(-300, 300))
    inputs = [
        file.input((1, 4), scale=scales[0]),
        file.constant(np.zeros((600, 4), np.int8), scale=scales[1]),
        file.constant(sums, scale=scales[0] * scales[1]),
    ]
    file.operator(
        "FULLY_CONNECTED", inputs, [file.output((1, 600), scale=scales[2])], "FullyConnectedOptions"
    )
    x = np.zeros((1, 4), np.int8)
    [[right]] = oracles.tflite_micro(file.bytes(), [[x]])
    assert set(right[0]) == {99, 100}
    assert_same(Evaluator(load(file))(x)[0], right)


def test_int4_weights_give_tflite_micros_bits():
    c = Case("FULLY_CONNECTED", "int8")
    x, weights = c.input(1, 9), c.constant(c.rng.integers(-128, 128, 23, np.int8), scale=0.05)
    c.file.subgraph.tensors[weights].shape = [5, 9]
    c.file.subgraph.tensors[weights].type = schema.TensorType.INT4
    c.write([x, weights], "FullyConnected", out=8)
    graph = load(c.file)
    assert_same(Evaluator(graph)(*c.values)[0], c.answers(graph)[0])


@pytest.mark.parametrize(
    ("kind", "table", "shape"),
    [
        ("FULLY_CONNECTED", "FullyConnected", (7, 5 * 5 * 33)),
        ("CONV_2D", "Conv2D", (15, 3, 3, 33)),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 3, 33)),
        ("TRANSPOSE_CONV", "TransposeConv", (15, 3, 3, 33)),
    ],
)
def test_int4_weights_of_odd_sizes_stay_packed_and_give_tflite_micros_bits(kind, table, shape):
    """TFLite Micro has no transposed convolution on int4, so it gets those values as int8."""
    c, axis = Case(kind, "int8"), 3 * kind.startswith("DEPTH")
    x, values = c.input(1, 5, 5, 33), c.rng.integers(-8, 8, shape, np.int8)
    scales = c.rng.uniform(0.01, 0.02, shape[axis] if len(shape) == 4 else 1)
    weights = c.constant(values, scale=scales, axis=axis)
    bias = c.constant(np.zeros(shape[axis], np.int32), scale=scales * c.scale(x))
    inputs, window = [x, weights, bias], {"strideH": 2, "strideW": 2} if len(shape) == 4 else {}
    if kind == "TRANSPOSE_CONV":
        inputs = [c.ints([1, 10, 10, 15]), weights, x, bias]
    c.write(inputs, table, out=8, **window, **({"depthMultiplier": 1} if axis else {}))
    c.oracles = c.oracles[:1]
    [right] = c.answers(load(c.file))

    tensor, nibbles = c.file.subgraph.tensors[weights], np.append(values, 0) & 15
    tensor.type = schema.TensorType.INT4
    c.file.model.buffers[tensor.buffer].data = np.uint8(nibbles[0::2] | nibbles[1::2] << 4)
    graph = load(c.file)
    if kind != "TRANSPOSE_CONV":
        assert_same(c.answers(graph)[0], right)
    assert_same(Evaluator(graph)(*c.values)[0], right)
    size = len(assert_matches_reference(graph, [c.values]).image)
    saved = len(me.compile(graph, target="host", updatable=True).image) - size
    assert axis or saved > 0.4 * values.size


@pytest.mark.parametrize("scheme", ["int8", "float32"])
@pytest.mark.parametrize(
    ("shape", "block", "paddings", "crops", "folds"),
    [
        ((1, 9, 8, 3), [2, 3], [[2, 3], [3, 4]], [[0, 1], [0, 1]], True),
        ((2, 11, 3), [4], [[8, 1]], [[0, 1]], True),
        ((1, 12, 3), [2], [[0, 0]], [[1, 2]], False),  # it crops more than it pads
    ],
)
def test_batches_around_a_convolution_become_its_dilation(
    scheme, shape, block, paddings, crops, folds
):
    c = Case("BATCH_TO_SPACE_ND", scheme)
    file, x, flat, own = c.file, c.same(*shape), len(block) == 1, c.quantization(8)

    def apply(kind, inputs, quantization, *table, **options):
        result = file.tensor((1,) * 4, scheme, **quantization)
        file.operator(kind, inputs, [result], *table, **options)
        return result

    y = apply("SPACE_TO_BATCH_ND", [x, c.ints(block), c.ints(paddings)], c.shared)
    y = apply("EXPAND_DIMS", [y, c.ints(-3)], c.shared) if flat else y
    layer = c.layer(x, 4, 1 if flat else 3, 3, 3)
    y = apply("CONV_2D", [y, *layer], own, "Conv2DOptions", padding=1, strideH=1, strideW=1)
    y = apply("SQUEEZE", [y], own, "SqueezeOptions", squeezeDims=[1]) if flat else y
    c.write([y, c.ints(block), c.ints(crops)], out=own)
    graph = load(file)
    (convolution,) = [node.op for node in graph.nodes if isinstance(node.op, ops.Conv2D)]
    assert convolution.dilations == ((1, *block)[-2:] if folds else (1, 1))
    assert_same(
        Evaluator(graph)(*c.values)[0], oracles.litert_reference(file.bytes(), [c.values])[0][0]
    )


def test_a_slice_may_start_where_the_input_says():
    c = Case("SLICE", "int8")
    c.write([c.same(5, 6), c.input(dtype="int32", values=[2, 1]), c.ints([3, 2])], "Slice")
    with me.Engine(me.compile(load(c.file))) as engine:
        assert_same(engine(*c.values), c.values[0][2:, 1:3])
        with pytest.raises(me.Error, match="ME_ERROR_DATA_OUT_OF_RANGE"):
            engine(c.values[0], np.int32([3, 1]))


def test_parts_with_other_scales_are_requantised_when_joined():
    file = TfliteFile()
    parts = [file.input((2,), scale=0.5), file.input((2,), scale=1.0, zero_point=10)]
    file.operator("CONCATENATION", parts, [file.output((4,), scale=1.0)], "ConcatenationOptions")
    assert Evaluator(load(file))(np.int8([8, -20]), np.int8([10, 15]))[0].tolist() == [4, -10, 0, 5]


@pytest.mark.parametrize(
    ("kind", "custom", "dtype", "remedy"),
    [
        ("CUSTOM", "ethos-u", "int8", "compiled for an NPU"),
        ("CUSTOM", "FlexLgamma", "float32", "only TFLITE_BUILTINS"),
        ("CUSTOM", "Mystery", "int16", "--plugin"),
        ("WHERE", None, "bool", "depends on input data"),
        ("EQUAL", None, "string", "Strings are not supported"),
        ("MUL", None, "float32", "Only constants can be sparse"),
        ("LSH_PROJECTION", None, "float32", "docs/operators.md"),
        ("RESHAPE", None, "int32", "export the model with fixed sizes"),
        ("SLICE", None, "int32", "export the model with fixed sizes"),
    ],
)
def test_a_refusal_names_the_node_and_the_remedy(kind, custom, dtype, remedy):
    file = TfliteFile()
    x = file.input((1,), dtype)
    if kind == "MUL":
        file.subgraph.tensors[x].sparsity = schema.SparsityParametersT()
    inputs = [x] * (3 if kind == "SLICE" else 2)
    file.operator(kind, inputs, [file.output((1,), dtype, name="culprit")], custom=custom)
    with pytest.raises(me.Error, match=f"(?s)node 0 'culprit'.*{remedy}"):
        load(file)


def on_bfloat16(kind, dtype, *axis):
    """The constant holds -1, -2.5 and -0.5."""
    file = TfliteFile()
    source = file.constant(np.int16(np.float32([-1, -2.5, -0.5]).view(np.int32) >> 16))
    file.subgraph.tensors[source].type = schema.TensorType.BFLOAT16
    operands = [source, *(file.constant(np.int32(each)) for each in axis)]
    file.operator(kind, operands, [file.output((), dtype)])
    return file


@pytest.mark.parametrize(
    ("dtype", "right"), [("float32", [-1, -2.5, -0.5]), ("int32", [-1, -2, 0])]
)
def test_a_cast_of_bfloat16_takes_its_values_and_not_its_bits(dtype, right):
    assert Evaluator(load(on_bfloat16("CAST", dtype)))()[0].tolist() == right


def test_an_operator_that_cannot_decode_bfloat16_refuses_it():
    with pytest.raises(me.Error, match="ARG_MAX.* does not take bfloat16"):
        load(on_bfloat16("ARG_MAX", "int32", 0))


def test_a_pad_of_bools_can_be_edited():
    file = TfliteFile()
    operands = [file.input((1,), "bool"), file.constant(np.int32([[0, 1]])), file.constant(True)]
    file.operator("PADV2", operands, [file.output((2,), "bool")])
    graph = me.GraphBuilder.from_graph(load(file)).build()
    assert Evaluator(graph)(np.array([False]))[0].tolist() == [False, True]


def test_a_dense_layer_without_a_bias_may_have_weights_with_a_zero_point():
    file, rng = TfliteFile(), np.random.default_rng(0)
    x = file.input((3, 20), scale=0.05, zero_point=-9)
    weights = file.constant(rng.integers(-128, 128, (6, 20), np.int8), scale=0.004, zero_point=-128)
    y = file.output((3, 6), scale=0.3, zero_point=4)
    file.operator("FULLY_CONNECTED", [x, weights, -1], [y], "FullyConnectedOptions")
    sample = [rng.integers(-128, 128, (3, 20), np.int8)]
    ((right,),) = oracles.tflite_micro(file.bytes(), [sample])
    assert len(np.unique(right)) > 10
    assert_same(Evaluator(load(file))(*sample)[0], right)
    assert_matches_reference(load(file), [sample])
