"""The step `frame`, against Pillow, ONNX Runtime and the colour bars of BT.601."""

import numpy as np
import pytest
from PIL import Image

import micro_engine as me
from micro_engine import ops
from micro_engine.graph import Evaluator, Tensor
from micro_engine.ops.pixels import PIXEL_BYTES, encode
from tests.importers.onnx.models import Net, onnx_runtime
from tests.support.graphs import Sketch, assert_matches_reference, variable
from tests.support.libraries import DIGITS
from tests.support.pipelines import loaded, passing, stream, with_steps

COLOURS = np.random.default_rng(0).integers(0, 256, (30, 44, 3), np.uint8)


def step(frame, format="rgb888", **keys):
    height, width = np.shape(frame)[:2]
    return {"step": "frame", "format": format, "width": width, "height": height, **keys}


def picture(frame, format="rgb888", shape=None, **keys):
    model = passing((1, *(shape or (*np.shape(frame)[:2], 3))), "uint8")
    return stream(with_steps(model, step(frame, format, **keys)), frame)[0, 0]


def test_five_and_six_bits_widen_by_repeating_their_top_bits():
    words = np.array([[0xF800, 0x07E0, 0x001F, 0b10110_011001_00111]])
    right = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [0b10110101, 0b01100101, 0b00111001]]
    for format, order in (("rgb565", "<u2"), ("rgb565_swapped", ">u2")):
        frame = words.astype(order).view(np.uint8).reshape(1, 4, 2)
        assert picture(frame, format)[0].tolist() == right


def test_the_order_of_channels_is_the_cameras_and_then_the_models():
    assert (picture(COLOURS, "bgr888") == COLOURS[..., ::-1]).all()
    assert (picture(COLOURS, "bgr888", channel_order="bgr") == COLOURS).all()
    assert (picture(COLOURS[..., :1], "gray8") == COLOURS[..., :1]).all()


def test_grey_is_pillows():
    right = np.asarray(Image.fromarray(COLOURS).convert("L"))
    assert (picture(COLOURS, shape=(30, 44, 1))[..., 0] == right).all()


@pytest.mark.parametrize(
    ("y", "u", "v", "colour"),
    [
        (235, 128, 128, (255, 255, 255)),
        (16, 128, 128, (0, 0, 0)),
        (210, 16, 146, (255, 255, 0)),
        (170, 166, 16, (0, 255, 255)),
        (106, 202, 222, (255, 0, 255)),
        (41, 240, 110, (0, 0, 255)),
    ],
)
def test_the_colour_bars_of_bt_601(y, u, v, colour):
    for format, frame in (("yuyv", [[[y, u], [y, v]]]), ("uyvy", [[[u, y], [v, y]]])):
        np.testing.assert_allclose(picture(frame, format), [[colour] * 2], atol=1)
        assert encode(np.array([[colour] * 2]), format, "limited").tolist() == frame


def test_full_range_yuv_is_that_of_jpeg():
    frame = COLOURS[..., :2]
    u, v = (frame[:, first::2, 1].repeat(2, 1) for first in (0, 1))
    planes = [Image.fromarray(each) for each in (frame[..., 0], u, v)]
    right = np.asarray(Image.merge("YCbCr", planes).convert("RGB"), int)
    np.testing.assert_allclose(picture(frame, "yuyv", yuv_range="full"), right, atol=1)
    assert (picture(frame, "yuyv", (30, 44, 1), yuv_range="full") == frame[..., :1]).all()


@pytest.mark.parametrize("size", [(7, 13), (30, 11), (47, 90)])
def test_resizing(size):
    def resized(method):
        return picture(COLOURS, shape=(*size, 3), crop=[3, 1, 39, 28], resize=method)

    part, (height, width) = COLOURS[1:29, 3:42], size
    lines, columns = ((2 * np.arange(n) + 1) * e // (2 * n) for n, e in ((height, 28), (width, 39)))
    assert (resized("nearest") == part[lines][:, columns]).all()

    fine = part.repeat(height, 0).repeat(width, 1).reshape(height, 28, width, 39, 3)
    assert (resized("area") == np.floor(fine.mean((1, 3)) + 0.5)).all()

    net = Net()
    output = net.Resize(net.input(1, 3, 28, 39), "", "", np.array([1, 3, *size]), mode="linear")
    planes = np.moveaxis(part, 2, 0)[None].astype(np.float32)
    (right,) = onnx_runtime(net.model(output).SerializeToString(), {"x0": planes})
    np.testing.assert_allclose(resized("bilinear"), np.moveaxis(right[0], 0, 2), atol=0.502)


def test_a_frame_is_cropped_to_its_middle_by_default():
    graph = with_steps(passing((1, 30, 30, 3), "uint8"), step(COLOURS))
    assert (stream(graph, COLOURS)[0, 0] == COLOURS[:, 7:37]).all()
    assert graph.sensors[0].view == (7, 0, 30, 30)


def test_a_letterbox_keeps_all_of_the_frame_between_two_borders():
    graph = with_steps(passing((1, 22, 22, 3), "uint8"), step(COLOURS, fit="letterbox", fill=114))
    given = stream(graph, COLOURS)[0, 0]
    assert (given[3:18] == COLOURS[1::2, 1::2]).all()
    assert (given[:3] == 114).all() and (given[18:] == 114).all()
    assert graph.sensors[0].view == (0, -6, 44, 44)


@pytest.mark.parametrize(
    ("element", "keys", "right"),
    [
        (("int8", 0.3, 5), {}, [-128, 0, 127]),
        (("uint8", 0.3, 5), {}, [0, 128, 255]),
        (("float32",), {}, [0, 128, 255]),
        (("int16", 0.5), {}, [0, 256, 510]),
        (("float32",), {"pixel_range": [-1, 1]}, [-1, np.float32(1 / 255), 1]),
        (("int8", 1 / 64, -3), {"pixel_range": [0, 1]}, [-3, 29, 61]),
    ],
)
def test_what_a_pixel_stands_for(element, keys, right):
    frame = [[[0], [128], [255]]]
    graph = with_steps(passing((1, 1, 3, 1), *element), step(frame, "gray8", **keys))
    assert stream(graph, frame).ravel().tolist() == right


def normalizing(is_planar, ends_planar=False):
    """A model that opens as exported ones do: it scales each channel, and then quantises."""
    sketch, shape = Sketch(), (1, 3, 30, 44) if is_planar else (1, 30, 44, 3)
    gains = np.array([0.5, 1, 2], np.float32).reshape((3, 1, 1) if is_planar else 3)
    x = sketch.add(ops.Binary("mul"), Tensor.constant("gains", gains), variable(shape, "float32"))
    x = sketch.add(ops.Quantize(), x, scale=0.04, zero_point=9)
    if is_planar and not ends_planar:
        x = sketch.add(ops.Transpose((0, 2, 3, 1)), x)
    sketch.add(ops.MaxPool2D((2, 2)), x)
    return sketch.graph()


@pytest.mark.parametrize("layout", [(False,), (True,), (True, True)])
def test_normalising_and_quantising_become_one_table(layout):
    model, mean, std = normalizing(*layout), [124, 116, 104], [58, 57, 56]
    graph = with_steps(model, step(COLOURS), {"step": "normalize", "mean": mean, "std": std})
    real = (COLOURS - np.float32(mean)) / np.float32(std)
    (right,) = Evaluator(model)((np.moveaxis(real, 2, 0) if layout[0] else real)[None])
    assert (stream(graph, COLOURS)[0] == right).all()
    assert {node.output.dtype for node in graph.nodes} == {"int8"}
    assert sum(isinstance(node.op, ops.Transpose) for node in graph.nodes) == (len(layout) == 2)


def test_a_constant_that_differs_within_a_channel_stays_in_the_model():
    sketch, mask = Sketch(), np.arange(44, dtype=np.float32)[:, None]
    sketch.add(ops.Add(), variable((1, 30, 44, 3), "float32"), Tensor.constant("mask", mask))
    assert (
        stream(with_steps(sketch.graph(), step(COLOURS)), COLOURS)[0, 0] == COLOURS + mask
    ).all()


def test_the_frames_rows_stream_into_the_first_layer():
    sketch = Sketch()
    sketch.add(ops.MaxPool2D((8, 8), (8, 8)), variable((1, 96, 96, 3), "int8", 0.1))
    frame = np.zeros((60, 80, 2))
    graph = with_steps(sketch.graph(), step(frame, "rgb565", resize="bilinear", fit="letterbox"))
    model = assert_matches_reference(graph, optimize="ram")
    assert model.arena_bytes < frame.size + 96 * 96 * 3 // 3


@pytest.mark.parametrize("format", PIXEL_BYTES)
def test_a_picture_survives_the_way_to_the_cameras_format_and_back(format):
    smooth = COLOURS[:, ::2].repeat(2, 1)[..., [0, 0, 0] if format == "gray8" else [0, 1, 2]]
    for yuv_range in ("limited", "full"):
        back = picture(encode(smooth, format, yuv_range), format, yuv_range=yuv_range)
        np.testing.assert_allclose(back, smooth.astype(int), atol=7 if "565" in format else 2)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (DIGITS, {"crop": [40, 0, 8, 8]}, r"crop \[40, 0, 8, 8\].* within a frame of 44 by 30"),
        (DIGITS, {"width": 10**9}, "outside the limits of 1 to 4096"),
        (DIGITS, {"width": 45, "format": "yuyv"}, "even width"),
        (DIGITS, {"format": "rgb555"}, "'rgb555' is not 'rgb888' or"),
        (DIGITS, {"pixel_range": [1, 1]}, "two different numbers"),
        (DIGITS, {"fill": 256}, "0 to 255"),
        (passing((1, 640)), {}, r"shape \[1, 640\] is not that of an image"),
        (passing((1, 8, 8, 4)), {}, r"1 or 3\], and the model's input is float32\[1, 8, 8, 4\]"),
        (passing((8, 8), "uint8"), {"pixel_range": [0, 1]}, "without a scale"),
        (normalizing(False), {}, "saturates on pixels of 0 to 255; give the pixel_range"),
        (normalizing(False), {"pixel_range": [0, 100]}, "saturates on pixels of 0 to 100"),
    ],
)
def test_refusals(model, keys, message):
    with pytest.raises(me.Error, match=message):
        with_steps(model, step(COLOURS) | keys)


def test_an_integer_input_type_changes_no_pixels_meaning():
    sketch = Sketch()
    sketch.add(ops.Quantize(), variable((1, 30, 44, 3), "float32"), scale=2, zero_point=-128)
    pipeline = {"before": [step(COLOURS)]}
    graph = loaded(sketch.graph(), pipeline=pipeline, input_type="int8")
    assert (stream(graph, COLOURS) == (COLOURS.astype(int) + 1) // 2 - 128).all()
    dark = COLOURS // 3
    quantized = me.quantize(passing((1, 30, 44, 3)), [dark], io="int8", pipeline=pipeline)
    output = quantized.outputs[0].tensor.type
    stored = stream(loaded(quantized, pipeline=pipeline), dark).astype(int)
    np.testing.assert_allclose((stored[0, 0] - output.zero_point) * output.scale, dark, atol=0.5)
