"""Importers only translate. The passes that finish an import are verified and dumped."""

from dataclasses import replace

import numpy as np
import pytest

import micro_engine as me
from micro_engine import loading
from micro_engine.passes.folding import fold_into_layers
from micro_engine.passes.layout import channels_last, propagate_layout
from micro_engine.passes.qdq import fuse_qdq, quantize_inputs
from tests.importers.onnx.models import Net, kinds


def quantized_cnn(net):
    """Has work for every pass but `feed_back`."""
    scale, point = np.float32(0.05), np.int8(0)
    x = net.DequantizeLinear(net.input(1, 3, 4, 4, dtype="int8"), scale, point)
    weights = net.DequantizeLinear(np.ones((2, 3, 1, 1), np.int8), scale, point)
    return net.QuantizeLinear(net.batch_norm(net.Conv(x, weights), 2), scale, point)


def phases(folder):
    return [path.stem[3:] for path in sorted(folder.glob("*.txt")) if "." not in path.stem]


def test_each_pass_of_an_import_is_dumped(tmp_path):
    net, folder = Net(), tmp_path / "dumps"
    me.compile(net.save(tmp_path, quantized_cnn(net)), channels_last=True, dump=folder)
    assert phases(folder)[:6] == [
        *("import", "quantize_inputs", "channels_last"),
        *("fold_into_layers", "fuse_qdq", "propagate_layout"),
    ]
    assert kinds(me.load(folder / "00_import.json")) == [
        *("Dequantize", "Transpose", "Conv2D", "Transpose", "Binary", "Add", "Quantize")
    ]
    assert kinds(me.load(folder / "05_propagate_layout.json")) == ["Conv2D"]


def test_cutting_and_state_are_passes_on_a_given_graph(tmp_path):
    builder = me.GraphBuilder("net", (2,)).add_op("Add").set_inputs(["Input_0", "Input_1"])
    graph = builder.set_input("Relu", "Add").set_output("Relu").build()
    me.compile(graph, outputs=["Relu"], states={"Add": "Input_1"}, dump=tmp_path)
    assert phases(tmp_path)[:3] == ["import", "cut", "feed_back"]


def test_a_pass_that_breaks_an_imported_graph_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "fold_into_layers", lambda g: replace(g, nodes=g.nodes[1:]))
    net = Net()
    with pytest.raises(me.Error, match="nothing produces"):
        me.load(net.save(tmp_path, quantized_cnn(net)))


@pytest.mark.parametrize(
    "rewrite",
    [quantize_inputs, channels_last, fold_into_layers, lambda g: fuse_qdq({}, g), propagate_layout],
)
def test_a_pass_with_nothing_to_do_returns_its_graph(rewrite):
    builder = me.GraphBuilder("net", (2, 3)).set_input("Softmax", "Input")
    graph = builder.set_input("Relu", "Softmax").set_output("Relu").build()
    assert rewrite(graph) is graph


def test_a_branch_is_rewritten_and_keeps_its_interface(tmp_path):
    net, then, otherwise = Net(), Net(prefix="then"), Net(prefix="else")
    x = net.input(1, 2, 3, 3)
    y = net.If(
        net.input(dtype="bool"),
        then_branch=then.graph(then.batch_norm(then.conv(then.conv(x, 2, 2), 2, 2), 2)),
        else_branch=otherwise.graph(otherwise.Neg(x)),
    )
    graph = me.load(net.save(tmp_path, y), channels_last=True)
    (branch,) = (node.op.then for node in graph.nodes if hasattr(node.op, "then"))
    assert kinds(branch) == ["Transpose", "Conv2D", "Conv2D", "Transpose"]
    assert branch.inputs[0].tensor.shape == (1, 2, 3, 3)
