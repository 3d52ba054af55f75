"""SSD's post-processing and suppression where rows go unused, and `verify` on such models."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.analysis.verification.oracles import ORACLES
from micro_engine.graph import Evaluator
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.detectors import dequantized, random_anchors, write_post_process
from tests.support.graphs import assert_same, random_inputs
from tests.support.tflite_files import TfliteFile

REGULAR = {"use_regular_nms": True}


def detector(dtype="float32", boxes=60, **options):
    """Int8 scores go through a DEQUANTIZE, and uint8 ones do not, as converters have it."""
    file, anchors = TfliteFile(), random_anchors(np.random.default_rng(0), boxes)
    own = {} if dtype == "float32" else {"scale": 1 / 64, "zero_point": 128 * (dtype == "uint8")}
    inputs = [file.input((1, boxes, width), dtype, **own) for width in (6, 4)]
    if dtype == "int8":
        inputs = [dequantized(file, each) for each in inputs]
    operator = write_post_process(file, *inputs, anchors, **options)
    if dtype == "uint8":
        operator.inputs[2] = file.constant(np.uint8(anchors * 200), scale=1 / 200)
    return file


@pytest.mark.parametrize(
    ("oracle", "dtype", "options"),
    [
        (oracles.tflite_micro, "float32", {"nms_score_threshold": 2.0, "max_detections": 12}),
        (oracles.tflite_micro, "float32", {"nms_score_threshold": 9.0}),
        (oracles.tflite_micro, "float32", {"num_classes": 4, "max_detections": 70}),
        (oracles.tflite_micro, "int8", {"boxes": 900, "max_detections": 40}),
        (oracles.tflite_micro, "int8", {"nms_score_threshold": 127 / 64, "max_detections": 30}),
        (oracles.tflite_micro, "int8", {**REGULAR, "boxes": 900, "max_detections": 40}),
        (oracles.tflite_micro, "int8", {**REGULAR, "nms_score_threshold": -9.0}),
        (oracles.tflite_micro, "float32", {**REGULAR, "detections_per_class": 1}),
        (oracles.tflite_micro, "float32", {**REGULAR, "nms_score_threshold": 2.4}),
        (None, "float32", {**REGULAR, "max_classes_per_detection": 2}),
        (None, "float32", {"max_classes_per_detection": 2, "nms_score_threshold": 2.2}),
        (None, "float32", {"max_classes_per_detection": 5}),
        (None, "uint8", {}),
    ],
)
def test_post_processing_equals_the_oracle_and_has_zeros_in_unused_rows(oracle, dtype, options):
    file = detector(dtype, **options)
    graph = load(file)
    inputs = random_inputs(np.random.default_rng(1), graph)
    data = file.bytes()
    (theirs,) = oracle(data, [inputs], 4) if oracle else oracles.litert_reference(data, [inputs])
    *tables, count = Evaluator(graph)(*inputs)
    assert count == theirs[3]
    group = 1 if "use_regular_nms" in options else options.get("max_classes_per_detection", 1)
    rows = np.arange(tables[0].shape[1])
    used = (rows // group < count) & (rows % group < 3)
    for ours, right in zip(tables, theirs, strict=False):
        assert_same(ours[0, used], right[0, used])
        assert not ours[0, ~used].any()


@pytest.mark.parametrize("options", [{}, REGULAR])
def test_quantised_scores_are_suppressed_as_integers(options):
    (node,) = (
        n for n in load(detector("int8", **options)).nodes if type(n.op) is ops.NonMaxSuppression
    )
    assert node.inputs[1].dtype == "int8"


@pytest.mark.parametrize("oracle", [each.key for each in ORACLES[:2] if each.is_installed])
def test_verify_passes_where_the_oracle_leaves_earlier_detections_in_unused_rows(oracle, tmp_path):
    path = detector().save(tmp_path / "model.tflite")
    many = random_inputs(np.random.default_rng(0), me.load(path))
    result = me.verify(path, [many, [many[0], many[1] / 5]], oracle=oracle)
    assert result.passed and not result.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 2}, "2 classes, and 4 scores"),
        ({"max_detections": 1 << 30}, "must be 1 to 65,536"),
        ({"nms_iou_threshold": 0.0}, "IoU threshold is 0"),
        ({"h_scale": 0.0}, "scales must be positive"),
        ({"x_scale": "ten"}, "x_scale"),
        ({**REGULAR, "detections_per_class": 0}, "cannot keep 0 boxes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(me.Error, match=message):
        load(detector(**options))


def test_damaged_options_give_an_error_or_a_graph():
    file, rng = detector(), np.random.default_rng(0)
    operator = file.subgraph.operators[-1]
    whole, refused = operator.customOptions, 0
    for place in range(len(whole) - 1, len(whole) - 90, -2):
        operator.customOptions = [*whole[:place], int(rng.integers(256)), *whole[place + 1 :]]
        try:
            load(file)
        except me.Error:
            refused += 1
    assert refused


def test_soft_suppression_is_refused():
    file = TfliteFile()
    inputs = [file.input((9, 4), "float32"), file.input((9,), "float32")]
    inputs += [file.constant(each) for each in (np.int32(3), *np.float32([0.5, 0, 0.3]))]
    outputs = [file.output((), dtype) for dtype in ("int32", "float32", "int32")]
    file.operator("NON_MAX_SUPPRESSION_V5", inputs, outputs)
    with pytest.raises(me.Error, match="soft suppression is not supported"):
        load(file)


def test_quantize_leaves_the_post_processing_in_float():
    graph = load(detector())
    inputs = random_inputs(np.random.default_rng(0), graph)
    quantized = me.quantize(graph, [tuple(inputs)])
    for ours, right in zip(Evaluator(quantized)(*inputs), Evaluator(graph)(*inputs), strict=True):
        assert_same(ours, right)


def test_verify_sets_aside_the_order_that_litert_gives_equal_scores(tmp_path):
    file = TfliteFile()
    inputs = [file.input((40, 4), "float32"), dequantized(file, file.input((40,), scale=1.0))]
    inputs += [file.constant(each) for each in (np.int32(9), *np.float32([0.5, 0]))]
    file.operator("NON_MAX_SUPPRESSION_V4", inputs, [file.output((), "int32") for _ in range(2)])
    sample = np.random.default_rng(0).random((40, 4), np.float32), np.ones(40, np.int8)
    result = me.verify(file.save(tmp_path / "model.tflite"), [sample], oracle="litert")
    assert result.passed and "in no fixed order" in result.notes[-1]
