"""Sparse constants, and those of types that the graph lacks."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.importers.onnx.dtypes import dtype_name
from tests.importers.onnx.models import Net, assert_close, check, onnx_runtime


def sparse(indices):
    values = numpy_helper.from_array(np.float32([1.5, -2, 3]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), (3, 4))


@pytest.mark.parametrize("indices", [[1, 6, 11], [[0, 1], [1, 2], [2, 0]]])
def test_a_sparse_initializer_is_expanded(indices, tmp_path):
    net = Net()
    model = net.model(net.MatMul(net.input(2, 3), "w"))
    model.graph.sparse_initializer.append(sparse(indices))
    onnx.save(model, path := tmp_path / "net.onnx")
    assert_close(Evaluator(me.load(path))(*net.samples.values()), onnx_runtime(path, net.samples))


def test_a_sparse_constant_is_expanded_or_refused(tmp_path):
    net = Net()
    check(net, tmp_path, net.Add(net.input(3, 4), net.Constant(sparse_value=sparse([0, 2, 7]))))
    with pytest.raises(me.Error, match="its indices do not fit"):
        me.load(net.save(tmp_path, net.Constant(sparse_value=sparse([0, 2, 12]))))


def test_weights_of_two_bits_are_read(tmp_path):
    net, values = Net(opset=25), [-2, -1, 0, 1, 1, -2]
    net.constants.append(helper.make_tensor("w", TensorProto.INT2, (3, 2), values))
    graph = me.load(net.save(tmp_path, net.MatMul(net.input(1, 3), net.DequantizeLinear("w", 0.5))))
    x = net.samples["x0"]
    assert_close(Evaluator(graph)(x), [x @ np.float32(values).reshape(3, 2) / 2])


def test_every_type_has_its_name():
    spelled = {"FLOAT": "float32", "DOUBLE": "float64"}
    for name, number in TensorProto.DataType.items():
        assert dtype_name(number) == spelled.get(name, name.lower())
