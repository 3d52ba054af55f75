"""Files as people have them: open sizes, external data, damage, and what cannot be compiled."""

import contextlib
import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, assert_close, onnx_runtime

EXTERNAL = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}


def small(*shape):
    net = Net()
    inner = net.conv(net.input(*shape or ("batch", 2, 4, 4), name="image"), 2, 3)
    return net, inner, net.Relu(inner)


def test_external_weights_are_read(tmp_path):
    net, _, y = small()
    path = net.save(tmp_path, y, **EXTERNAL)
    assert_close(Evaluator(me.load(path))(net.samples["image"]), onnx_runtime(path, net.samples))


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        ("location", "gone.data", "'gone.data', which is missing"),
        ("location", "../outside.data", "outside the model's folder"),
        ("location", "{outside}", "outside the model's folder"),
        ("location", "link.data", "outside the model's folder"),
        ("location", "nul\0", "cannot read its data"),
        ("offset", "100000", "past the end"),
        ("offset", "-4", "past the end"),
        ("length", "8", "does not hold the data"),
        ("length", "many", "cannot read its data"),
    ],
)
def test_bad_external_data_is_refused(entry, value, message, tmp_path):
    net, _, y = small()
    folder, outside = tmp_path / "model", tmp_path / "outside.data"
    folder.mkdir()
    outside.write_bytes(bytes(1000))
    (folder / "link.data").symlink_to(outside)
    path = net.save(folder, y, **EXTERNAL)
    model = onnx.load(path, load_external_data=False)
    (found,) = (each for each in model.graph.initializer[0].external_data if each.key == entry)
    found.value = value.format(outside=outside)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(me.Error, match=message):
        me.load(path)


def test_an_initializer_that_is_listed_as_an_input_is_a_constant(tmp_path):
    net, _, y = small()
    net.inputs.insert(0, helper.make_tensor_value_info(net.constants[1].name, 1, [3]))
    assert [name for name, _ in me.load(net.save(tmp_path, y)).inputs] == ["image"]


def test_open_sizes_must_be_given(tmp_path):
    net, _, y = small("batch", 2, "height", 4)
    path = net.save(tmp_path, net.Add(y, net.input("batch", 1, "height", 1)))
    graph = me.load(path, input_shapes={"image": (3, 2, 5, 4)})
    assert [tensor.shape for _, tensor in graph.inputs] == [(3, 2, 5, 4), (3, 1, 5, 1)]
    with pytest.raises(me.Error, match="give --input-shape image=batch,2,height,4"):
        me.load(path)
    with pytest.raises(me.Error, match="cannot have the shape"):
        me.load(path, input_shapes={"image": (1, 3, 5, 4)})


def with_unsupported(folder):
    net, inner, y = small()
    last = net.NonZero(net.Bernoulli(net.Bernoulli(y, name="first"), name="second"), name="third")
    return net, inner, net.save(folder, last)


def test_one_refusal_lists_all_that_is_unsupported(tmp_path):
    message = "Bernoulli: node 2 'first', node 3 'second'\n  NonZero: node 4 'third'\n.*--outputs"
    with pytest.raises(me.Error, match=message):
        me.load(with_unsupported(tmp_path)[2])


def test_a_model_can_be_cut_before_what_is_unsupported(tmp_path):
    net, inner, path = with_unsupported(tmp_path)
    found = Evaluator(me.load(path, outputs=[inner]))(net.samples["image"])
    assert_close(found, onnx_runtime(net.save(tmp_path, inner), net.samples))


def test_inspect_shows_a_model_that_cannot_be_compiled(command, tmp_path):
    with_unsupported(tmp_path)
    report = json.loads(command("inspect model.onnx --json"))
    first, *_, last = report["layers"]
    assert (first["operator"], first["outputs"][0]["shape"]) == ("Conv", [1, 3, 4, 4])
    assert (report["macs"], report["weight_bytes"]) == (48 * 18, 4 * (54 + 3))
    assert report["unsupported"] == {"Bernoulli": [2, 3], "NonZero": [4]}
    assert last["outputs"][0]["dtype"] == "?" and "Bernoulli" in report["refusal"]


def test_the_command_takes_state_and_channels_last(command, tmp_path):
    net, _, y = small()
    total = net.Add(y, net.input(1, 3, 4, 4, name="sum"))
    net.save(tmp_path, total, net.Identity(total))
    np.save(tmp_path / "in.npy", np.stack([np.moveaxis(net.samples["image"], 1, -1)] * 2))
    command(f"run model.onnx --input in.npy --output out.npz --channels-last --state {total}=sum")
    once = np.moveaxis(onnx_runtime(net.save(tmp_path, y), net.samples)[0], 1, -1)
    assert_close([np.load(tmp_path / "out.npz")["output_0"]], [np.stack([once, 2 * once])])


HUGE = 1 << 40
REFUSED = {
    "attribute 'novel' is not supported": lambda n, x: n.Relu(x, novel=1),
    "attribute 'axis' has the wrong type": lambda n, x: n.Softmax(x, axis="last"),
    "depends on input data": lambda n, x: n.Reshape(x, n.Cast(x, to=TensorProto.INT64)),
    "must be a constant": lambda n, x: n.Conv(x, x),
    "training mode": lambda n, x: n.Dropout(x, 0.5, True),
    "optional output of MaxPool": lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1],
    "no earlier node produces 'ghost'": lambda n, x: n.Add(x, "ghost"),
    "ORT_ENABLE_EXTENDED": lambda n, x: n.Conv(x, x, domain="com.microsoft.nchwc"),
    "type uint32 are not supported": lambda n, x: n.Cast(x, to=TensorProto.UINT32),
    "has the type uint16": lambda n, x: n.Add(x, n.input(1, dtype="uint16")),
    "disagree on ceil_mode": lambda n, x: n.MaxPool(
        x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, auto_pad="VALID"
    ),
    "Range.*above the limit": lambda n, x: n.Range(0, HUGE, 1),
    "ConstantOfShape.*above the limit": lambda n, x: n.ConstantOfShape([HUGE, HUGE]),
    "Expand.*above the limit": lambda n, x: n.Expand(x, [HUGE, 1, 1, 1, 1]),
    "Tile.*above the limit": lambda n, x: n.Tile(x, [HUGE] * 4),
    "Pad.*above the limit": lambda n, x: n.Pad(x, [HUGE] * 8, mode="edge"),
    "Resize.*above the limit": lambda n, x: n.Resize(x, "", np.float32([1, 1, 1e6, 1e6])),
    "a side is above the limit": lambda n, x: n.Resize(x, "", "", [1, 1, 1, 1 << 21]),
    "reaches over": lambda n, x: n.MaxPool(x, kernel_shape=[HUGE, 1]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_its_cause(message, tmp_path):
    net = Net()
    path = net.save(tmp_path, REFUSED[message](net, net.input(1, 2, 4, 4)))
    with pytest.raises(me.Error, match=message):
        me.load(path)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    call = helper.make_node("Again", ["a"], ["b"], domain="local")
    net = Net(functions=[helper.make_function("local", "Again", ["a"], ["b"], [call], [])])
    with pytest.raises(me.Error, match="deeper than the limit"):
        me.load(net.save(tmp_path, net.Again(net.input(1), domain="local")))


def test_damage_never_gives_a_traceback(tmp_path):
    net, _, y = small()
    y = net.MaxPool(net.Slice(y, [1], [4], [2]), kernel_shape=[2, 2], strides=[1, 2])
    y = net.DequantizeLinear(net.QuantizeLinear(net.Reshape(y, [0, -1]), 0.1), 0.1)
    path = net.save(tmp_path, net.Softmax(y, axis=1))
    data = path.read_bytes()
    for place in range(len(data)):
        changed = bytes([data[place] ^ (1 << place % 8)])
        path.write_bytes(data[:place] + changed + data[place + 1 :])
        with contextlib.suppress(me.Error):
            me.load(path)
    for length in range(1, len(data) - 40, 7):
        path.write_bytes(data[:length])
        with pytest.raises(me.Error):
            me.load(path)
