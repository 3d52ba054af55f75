"""NonMaxSuppression: ONNX Runtime's rows, and then rows of -1 in every output that follows it."""

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, check, onnx_runtime

BOXES = 25


def suppressed(net, *numbers, batches=1, classes=3, **attributes):
    """The kept rows, the boxes and the scores. Rounding makes ties."""
    boxes, scores = net.input(batches, BOXES, 4), net.input(batches, classes, BOXES)
    net.samples[scores] = net.samples[scores].round(1)
    numbers = [[each] for each in numbers or (8, 0.2, 0.7)]
    return net.NonMaxSuppression(boxes, scores, *numbers, **attributes), boxes, scores


def as_exporters_do(net):
    kept, boxes, scores = suppressed(net)
    classes, places = net.Gather(kept, [1], axis=1), net.Gather(kept, 2, axis=1)
    found = net.Gather(net.Squeeze(boxes, [0]), places)
    best = net.Unsqueeze(net.GatherND(scores, kept), [1])
    rows = net.Concat(net.Mul(found, [2.0, 3.0, 2.0, 3.0]), best, net.Cast(classes, to=1), axis=1)
    flat = net.Add(net.Mul(net.Reshape(classes, [-1]), BOXES), places)
    return (
        rows,
        net.Transpose(rows),
        net.Slice(rows, [0], [20], [0]),
        net.Gather(boxes, places, axis=1),
        net.Gather(net.Reshape(scores, [-1]), flat),
        net.ReduceMax(rows, [1], keepdims=0),
    )


CASES = {
    "batches and classes": lambda n: suppressed(n, batches=2)[:1],
    "centres": lambda n: suppressed(n, 30, 0.1, center_point_box=1)[:1],
    "no thresholds": lambda n: suppressed(n, 2**62, classes=1)[:1],
    "nothing passes": lambda n: suppressed(n, 4, 0.5, 9.0)[:1],
    "as exporters do": as_exporters_do,
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_have_the_rows_of_onnx_runtime_and_then_minus_one(name, tmp_path):
    net = Net()
    path = net.save(tmp_path, *CASES[name](net))
    found = Evaluator(me.load(path))(*net.samples.values())
    for ours, theirs in zip(found, onnx_runtime(path, net.samples), strict=True):
        assert ours.size > theirs.size
        amounts = [(0, each) for each in np.subtract(ours.shape, theirs.shape)]
        assert_close([ours], [np.pad(theirs, amounts, constant_values=-1)])


@pytest.mark.parametrize(
    "reader",
    [
        lambda n, x: n.Shape(x),
        lambda n, x: n.ReduceSum(x, [0]),
        lambda n, x: n.Reshape(x, [-1]),
        lambda n, x: n.Gather(x, -1),
        lambda n, x: n.Slice(x, [0], [-1], [0]),
        lambda n, x: n.Slice(x, [-2], [99], [0]),
        lambda n, x: n.Concat(x, x, axis=0),
        lambda n, x: n.TopK(x, [1], axis=0, outputs=2)[0],
        lambda n, x: n.Add(n.Unsqueeze(x, [0]), n.Unsqueeze(x, [1])),
        lambda n, x: n.Add(x, suppressed(n)[0]),
    ],
)
def test_a_node_that_would_see_unused_rows_is_refused(reader, tmp_path):
    net = Net()
    path = net.save(tmp_path, reader(net, suppressed(net)[0]))
    with pytest.raises(me.Error, match="depends on how many boxes"):
        me.load(path)


def test_a_count_that_is_an_input_is_refused(tmp_path):
    net = Net()
    inputs = net.input(1, 5, 4), net.input(1, 1, 5), net.input(1, dtype="int64")
    with pytest.raises(me.Error, match="must be a constant"):
        me.load(net.save(tmp_path, net.NonMaxSuppression(*inputs)))


def test_verify_compares_the_rows_that_onnx_runtime_has(tmp_path):
    net = Net()
    result = me.verify(net.save(tmp_path, *as_exporters_do(net)), 2, oracle="onnxruntime")
    assert result.passed and not result.notes


def test_top_k_takes_any_k_along_any_axis(tmp_path):
    net = Net()
    x = net.Round(net.input(2, 70, 3))
    check(net, tmp_path, *net.TopK(x, [50], axis=1, outputs=2))
