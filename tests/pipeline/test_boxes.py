"""The decoders, against TFLite Micro's post-processing, ONNX Runtime's suppression and SciPy."""

import numpy as np
import pytest
from scipy import ndimage, special

import micro_engine as me
from micro_engine import ops
from micro_engine.passes.prune import prune
from tests.importers.onnx.models import Net, onnx_runtime
from tests.support import oracles
from tests.support.detectors import ending, random_anchors, run, with_steps, write_post_process
from tests.support.graphs import Sketch, assert_matches_reference, variable
from tests.support.tflite_files import TfliteFile

SIZE = np.array([64, 32, 64, 32])  # of the picture, for each of a box's coordinates
ANCHORS = 42  # for strides of 8, 16 and 32


def real(stored, tensor):
    return (stored.astype(np.float32) - tensor.type.zero_point) * np.float32(tensor.type.scale)


def shares(*shape):
    return variable(shape, "int8", 1 / 256, -128)


def floats(*shape):
    return variable(shape, "float32")


def noise(*tensors, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(-128, 128, each.shape, np.int8) for each in tensors]


def boxes(*outputs, sketch=None, picture=(1, 32, 64, 3), **keys):
    model = ending(sketch or Sketch(), *outputs, picture=picture)
    return with_steps(model, {"step": "boxes", "keep": False, **keys})


def assert_gives(graph, inputs, rows):
    """`rows` are in the picture's pixels, and not yet clipped."""
    (found,), (count,) = run(graph, *inputs)
    assert count == len(rows) > 1
    clipped = np.column_stack([np.clip(rows[:, :4], 0, SIZE), rows[:, 4:]])
    np.testing.assert_allclose(found[:count], clipped, rtol=1e-5, atol=1e-4)
    assert not found[count:].any()


def suppressed(centered, scores, threshold=0.25, most=10, per_class=True):
    """The rows that ONNX Runtime keeps, for boxes as centres and sizes, by their best classes."""
    best, classes = scores.max(1), scores.argmax(1)
    lists = (
        np.where(classes == np.arange(scores.shape[1])[:, None], best, 0) if per_class else [best]
    )
    net = Net()
    inputs = net.input(1, *centered.shape), net.input(1, *np.shape(lists))
    output = net.NonMaxSuppression(*inputs, [most], [0.45], [threshold], center_point_box=1)
    values = dict(zip(inputs, (np.float32([centered]), np.float32([lists])), strict=True))
    kept = onnx_runtime(net.model(output).SerializeToString(), values)[0][:, 2]
    kept = kept[np.lexsort((kept, -best[kept]))][:most]
    centers, halves = centered[kept, :2], centered[kept, 2:] / 2
    return np.column_stack([centers - halves, centers + halves, best[kept], classes[kept]])


@pytest.mark.parametrize("suppress", ["per_class", "across_classes"])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_yolo_v8_in_either_order_of_axes(order, suppress):
    table = shares(1, ANCHORS, 7)
    (stored,) = noise(table)
    output = shares(*stored.transpose(order).shape)
    graph = boxes(output, decoder="yolo_v8", max=40, suppress=suppress)
    (rows,) = real(stored, table)
    right = suppressed(rows[:, :4] * SIZE, rows[:, 4:], most=40, per_class=suppress == "per_class")
    assert_gives(graph, [stored.transpose(order)], right)


def test_yolo_v5_multiplies_by_the_objectness_and_skips_extra_values():
    rows = np.random.default_rng(0).random((3 * ANCHORS, 10), np.float32)
    rows[:, :4] *= SIZE
    graph = boxes(floats(1, *rows.shape), decoder="yolo_v5", coordinates="pixels", extra=2)
    assert_gives(graph, [rows[None]], suppressed(rows[:, :4], rows[:, 5:8] * rows[:, 4:5]))


@pytest.mark.parametrize("formula", ["v5", "v3"])
@pytest.mark.parametrize("layout", ["anchors", "channels_last", "channels_first"])
def test_raw_yolo_v5_heads_in_any_order(layout, formula):
    rng, sizes = np.random.default_rng(0), {16: [30, 20, 14, 28], 8: [10, 13, 16, 9]}
    inputs, rows = [], []
    for stride, anchors in sizes.items():
        head = rng.normal(size=(2, 32 // stride, 64 // stride, 8)).astype(np.float32)
        for anchor, y, x in np.ndindex(head.shape[:3]):
            logits = head[anchor, y, x]
            values = special.expit(logits)
            shift = values[:2] if formula == "v3" else 2 * values[:2] - 0.5
            factor = np.exp(logits[2:4]) if formula == "v3" else (2 * values[2:4]) ** 2
            size = factor * anchors[2 * anchor : 2 * anchor + 2]
            rows.append([*np.add(shift, (x, y)) * stride, *size, *values[5:] * values[4]])
        if layout == "channels_last":
            head = head.transpose(1, 2, 0, 3).reshape(*head.shape[1:3], 16)
        elif layout == "channels_first":
            head = head.transpose(0, 3, 1, 2).reshape(16, *head.shape[1:3])
        inputs.append(head[None])
    graph = boxes(
        *(floats(*each.shape) for each in inputs),
        picture=(1, 3, 32, 64) if layout == "channels_first" else (1, 32, 64, 3),
        decoder="yolo_v5",
        anchors=[sizes[8], sizes[16]],
        formula=formula,
    )
    assert_gives(graph, inputs, suppressed(np.array(rows)[:, :4], np.array(rows)[:, 4:]))


def joined_in_float():
    """As a quantised ONNX model ends: each part has its own scale, and floats are joined."""
    sketch, parts, levels = Sketch(), [], []
    for count, scale in ((32, 0.25), (10, 0.3)):
        parts += [variable((1, 4, count), "int8", scale, -128), shares(1, 3, count)]
        level = sketch.add(
            ops.Concatenate(1), *(sketch.add(ops.Dequantize(), t) for t in parts[-2:])
        )
        levels.append(sketch.add(ops.Transpose((0, 2, 1)), level))
    return boxes(sketch.add(ops.Concatenate(1), *levels), sketch=sketch, decoder="yolo_v8"), parts


def test_parts_with_scales_of_their_own_are_one_table():
    graph, parts = joined_in_float()
    inputs = noise(*parts)
    reals = [real(*pair)[0] for pair in zip(inputs, parts, strict=True)]
    rows = np.block([reals[::2], reals[1::2]]).T
    assert_gives(graph, inputs, suppressed(rows[:, :4], rows[:, 4:]))


def test_no_float_tensor_grows_with_the_anchors():
    sketch = Sketch()
    parts = [sketch.add(ops.Dequantize(), shares(1, rows, 40, 50)) for rows in (4, 3)]
    table = sketch.add(ops.Reshape((1, 7, 2000)), sketch.add(ops.Concatenate(1), *parts))
    output = sketch.add(ops.Transpose((0, 2, 1)), table)
    graph = prune(boxes(output, sketch=sketch, decoder="yolo_v8", layout="anchors_first"))
    made = [each for node in graph.nodes for each in node.outputs if each.dtype == "float32"]
    assert max(each.type.size for each in made) < 1000


def test_only_the_best_candidates_are_kept():
    rows = np.float32([[n, 9, 0.5, 4, n / 50] for n in range(ANCHORS)])
    rows[-3:, 0] = 60  # the best three are one object
    keys = {"decoder": "yolo_v8", "coordinates": "pixels", "max": 4, "candidates": 5}
    (found,), count = run(boxes(floats(1, ANCHORS, 5), **keys), rows[None])
    assert count == 3 and found[:, 4].tolist() == [*rows[[41, 38, 37], 4], 0]


def post_processed(offsets, scores, anchors, classes):
    file = TfliteFile()
    inputs = [file.input(each.shape, "float32") for each in (offsets, scores)]
    options = {"max_detections": 10, "nms_iou_threshold": 0.45, "x_scale": 10.0, "w_scale": 5.0}
    write_post_process(file, *inputs, anchors, num_classes=classes, **options)
    ((corners, places, best, count),) = oracles.tflite_micro(file.bytes(), [[offsets, scores]], 4)
    rows = np.column_stack([corners[0][:, [1, 0, 3, 2]] * SIZE, best[0], places[0]])
    return rows[: int(count[0])]


@pytest.mark.parametrize("activation", ["none", "sigmoid", "softmax"])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_ssd_equals_tflite_micro(activation, order, tmp_path):
    anchors = random_anchors(np.random.default_rng(0), 30)
    np.savetxt(tmp_path / "anchors.csv", anchors, delimiter=", ")
    np.save(tmp_path / "anchors.npy", anchors)
    given = {"none": anchors.tolist(), "sigmoid": "anchors.csv", "softmax": "anchors.npy"}[
        activation
    ]
    tensors = variable((1, 30, 4), "int8", 0.02), variable((1, 30, 3), "int8", 0.02, 60)
    stored = noise(*tensors)
    graph = boxes(
        *(variable(np.take(t.shape, order), "int8", 0.02, t.type.zero_point) for t in tensors),
        decoder="ssd",
        anchors=str(tmp_path / given) if isinstance(given, str) else given,
        activation=activation,
        suppress="across_classes",
        box_outputs=[0],
        score_outputs=[1],
    )
    offsets, scores = map(real, stored, tensors)
    scores = {
        "none": scores,
        "sigmoid": special.expit(scores),
        "softmax": special.softmax(scores, 2),
    }
    right = post_processed(offsets, scores[activation], anchors, classes=2)
    assert_gives(graph, [each.transpose(order) for each in stored], right)


def test_blazeface_needs_three_keys():
    outputs = [floats(1, *each) for each in ((384, 1), (512, 16), (384, 16), (512, 1))]
    inputs = [np.full(each.shape, -9, np.float32) for each in outputs]
    # Anchor 1 of cell (3, 5) at a stride of 8, and anchor 4 of cell (6, 2) at one of 16.
    fine, coarse = (5 * 16 + 3) * 2 + 1, (2 * 8 + 6) * 6 + 4
    inputs[1][0, fine, :4], inputs[3][0, fine] = (2, -1, 10, 20), 0
    inputs[2][0, coarse, :4], inputs[0][0, coarse] = (0, 0, 30, 40), np.log(3)
    graph = boxes(*outputs, picture=(1, 128, 128, 3), decoder="ssd", like="mediapipe", keypoints=6)
    right = [[89, 20, 119, 60, 0.75, 0], [25, 33, 35, 53, 0.5, 0], [0] * 6]
    np.testing.assert_allclose(run(graph, *inputs)[0][0, :3], right, atol=1e-5)


@pytest.mark.parametrize(
    ("index", "anchor"),
    [  # y, x, height and width, from the formulas of the Object Detection API
        (0, (1 / 38, 1 / 38, 0.1, 0.1)),
        (4, (1 / 38, 3 / 38, 0.2 / 2**0.5, 0.2 * 2**0.5)),
        (1083 + 6 * 34 + 5, (0.35, 0.45, (0.35 * 0.5) ** 0.5, (0.35 * 0.5) ** 0.5)),
        (1916, (0.5, 0.5, 0.95**0.5, 0.95**0.5)),
    ],
)
def test_the_anchors_of_mobilenet_ssd_are_generated(index, anchor):
    keys = {"decoder": "ssd", "like": "tensorflow", "activation": "none"}
    graph = boxes(floats(1, 1917, 4), floats(1, 1917, 2), picture=(1, 300, 300, 3), **keys)
    scores = np.zeros((1, 1917, 2), np.float32)
    scores[0, index, 1] = 1
    center, half = np.array(anchor[1::-1]), np.array(anchor[:1:-1]) / 2
    right = 300 * np.clip([*(center - half), *(center + half)], 0, 1)
    found = run(graph, np.zeros((1, 1917, 4), np.float32), scores)[0][0, 0, :4]
    np.testing.assert_allclose(found, right, atol=1e-3)


@pytest.mark.parametrize("is_planar", [False, True])
def test_fomo_merges_the_cells_that_touch(is_planar):
    (stored,), order = noise(shares(1, 8, 16, 3)), (0, 3, 1, 2) if is_planar else (0, 1, 2, 3)
    rows = []
    for number in (0, 1):
        plane = (stored[0, :, :, number + 1] + 128.0) / 256
        regions, _ = ndimage.label(plane >= 0.75, np.ones((3, 3)))
        for label, (y, x) in enumerate(ndimage.find_objects(regions), 1):
            box = [4 * each for each in (x.start, y.start, x.stop, y.stop)]
            rows.append((*box, plane[regions == label].max(), number))
    picture, stored = tuple(np.take((1, 32, 64, 3), order)), stored.transpose(order)
    graph = boxes(shares(*stored.shape), picture=picture, decoder="fomo", score=0.75, max=40)
    (found,), (count,) = run(graph, stored)
    assert sorted(map(tuple, found[:count].tolist())) == sorted(rows)
    assert found[:count, 4].tolist() == sorted((row[4] for row in rows), reverse=True)


@pytest.mark.parametrize(
    ("frame", "right"),
    [
        ({"fit": "stretch"}, [[30, 10, 50, 30], [0, 0, 160, 160]]),
        ({"fit": "letterbox"}, [[0, 10, 20, 30], [0, 0, 160, 160]]),
        ({"fit": "crop"}, [[30, 45, 50, 55], [0, 40, 160, 120]]),
        ({"crop": [20, 10, 64, 32]}, [[32, 12, 40, 16], [20, 10, 84, 42]]),
    ],
)
def test_boxes_are_in_the_part_of_the_frame_that_the_model_sees(frame, right):
    rows = np.zeros((1, ANCHORS, 5), np.float32)
    rows[0, :2] = [16, 4, 8, 4, 0.9], [32, 16, 99, 99, 0.8]
    graph = with_steps(
        ending(Sketch(), floats(*rows.shape)),
        {"step": "boxes", "decoder": "yolo_v8", "coordinates": "pixels", "keep": False},
        before=[{"step": "frame", "format": "rgb888", "width": 160, "height": 160, **frame}],
    )
    np.testing.assert_allclose(run(graph, rows)[0][0, :2, :4], right, atol=1e-4)


V8, SSD = {"decoder": "yolo_v8"}, {"decoder": "ssd", "anchors": [[0.5, 0.5, 1, 1]] * 9}


@pytest.mark.parametrize(
    ("outputs", "keys", "message"),
    [
        ([floats(1, 6, ANCHORS)], V8, 'set coordinates to "normalized" or "pixels"'),
        ([shares(1, 6, ANCHORS)], {**V8, "coordinates": "pixels"}, "so are not pixels"),
        ([variable((1, 6, ANCHORS), "int8", 2.5, -128)], V8, "in steps of 2.5, so they are lost"),
        ([variable((1, 6, ANCHORS), "int8", 0.25, -128)], V8, "in steps of 0.25"),
        ([variable((1, 4, 8, 2), "int8", 0.1)], {"decoder": "fomo"}, "so they are logits"),
        ([floats(1, 9, 4), shares(1, 9, 2)], SSD | {"activation": "sigmoid"}, "sigmoid already"),
        ([shares(1, 6, 50)], V8, "either axis"),
        ([shares(1, 6, ANCHORS)], {**V8, "labels": ["a"]}, "1 labels, and the model has 2"),
        ([shares(1, 6, ANCHORS)], {**V8, "candidates": 3}, "at least max"),
        ([shares(1, 6, ANCHORS)], {**V8, "score": float("nan")}, "must be 0 to 1"),
        ([shares(1, 4, 8, 18)], {"decoder": "yolo_v5"}, "needs the key anchors"),
        ([shares(1, 3, 4, 8)], {"decoder": "fomo"}, "does not fit a picture of 64x32"),
        ([floats(1, 9, 4), floats(1, 9, 2)], SSD, "set activation"),
        ([floats(1, 9, 4), floats(1, 9, 4)], SSD, "not clearly pairs"),
        ([floats(1, 8, 4), shares(1, 8, 2)], SSD, "9 anchors, and the model has 8"),
        ([floats(1, 9, 4), shares(1, 9, 2)], {**SSD, "anchors": [[9, 9, 5, 5]]}, "not in pixels"),
        ([floats(1, 9, 4), shares(1, 9, 2)], {**SSD, "strides": [8]}, "anchors are given"),
        ([floats(1, 9, 4), shares(1, 9, 2)], {"decoder": "ssd"}, "it needs anchors"),
        ([floats(1, 9, 4), shares(1, 9, 2)], {"decoder": "ssd", "like": "mediapipe"}, "grids of"),
    ],
)
def test_what_would_be_a_guess_or_does_not_fit_is_refused(outputs, keys, message):
    with pytest.raises(me.Error, match=message):
        boxes(*outputs, **keys)


@pytest.mark.parametrize("data", [b"", b"\x93NUMPY\x01\x00\x04\x00{'a'", b"1,2,3\n", b"x,y,w,h\n"])
@pytest.mark.parametrize("name", ["anchors.npy", "anchors.csv"])
def test_a_damaged_file_of_anchors_is_refused(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(me.Error, match=name):
        boxes(floats(1, 9, 4), shares(1, 9, 2), decoder="ssd", anchors=str(tmp_path / name))


def test_the_c_of_a_saved_graph_follows_the_reference_from_many_boxes_to_none(tmp_path):
    graph, parts = joined_in_float()
    me.compile(graph, target="host", dump=tmp_path)
    loaded = me.load(tmp_path / "00_import.json")
    assert not me.compare(graph, loaded)
    picture, many = np.zeros((1, 32, 64, 3), np.int8), noise(*parts)
    assert_matches_reference(
        loaded, [[picture, *many], [picture, *(np.full_like(x, -128) for x in many)]]
    )


def test_keypoints_that_a_model_appends_are_not_taken_for_classes():
    def pose(**keys):
        sketch = Sketch()
        table = sketch.add(ops.Concatenate(1), *(floats(1, n, ANCHORS) for n in (4, 1, 6)))
        return boxes(table, sketch=sketch, decoder="yolo_v8", coordinates="pixels", **keys)

    with pytest.raises(me.Error, match="set extra = 6"):
        pose()
    assert pose(extra=6).answers and pose(labels=list("abcdefg")).answers


def test_mediapipes_sigmoid_is_not_applied_to_probabilities():
    graph = boxes(floats(1, 9, 4), shares(1, 9, 1), **SSD, like="mediapipe")
    scores = np.full((1, 9, 1), -128, np.int8)
    scores[0, 3] = 122
    (found,), (count,) = run(graph, np.ones((1, 9, 4), np.float32), scores)
    assert (count, found[0, 4]) == (1, 250 / 256)
