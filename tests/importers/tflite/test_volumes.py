"""TensorFlow's pooling with three spatial axes, which no installed oracle runs from a .tflite."""

import random

import numpy as np
import pytest

import micro_engine as me
from micro_engine.graph import Evaluator
from tests.importers.onnx.models import Net, onnx_runtime
from tests.importers.tflite.case import load
from tests.support.tflite_files import TfliteFile

# As the converter wrote them for a window and strides of 1 x 2 x 2, with SAME padding.
OPTIONS = {
    "Flex": b"\tAvgPool3D\x00m\x12\tAvgPool3D\x1a\x00*\x14\n\x07strides\x12\t\n\x07\x1a\x05\x01\x01"
    b"\x02\x02\x01*\x12\n\x05ksize\x12\t\n\x07\x1a\x05\x01\x01\x02\x02\x01*\x11\n\x07padding\x12"
    b"\x06\x12\x04SAME*\x07\n\x01T\x12\x020\x01*\x16\n\x0bdata_format\x12\x07\x12\x05NDHWC2\x00"
    b"\x00\x02zp\x14\x14\x04(\x01",
    "": b"T\x00data_format\x00\x05NDHWC\x00ksize\x00\x05\x01\x01\x02\x02\x01padding\x00\x04SAME\x00"
    b"strides\x00\x05\x01\x01\x02\x02\x01\x05>=+ \x13\x05\x01\x05"
    b"\x008,\x1f\x12\x04\x14,\x14,\n$\x01",
}


def pooling(name, options):
    file = TfliteFile()
    ends = [file.input((2, 5, 3, 4, 2), "float32")], [file.output((), "float32")]
    file.operator("CUSTOM", *ends, custom=name).customOptions = list(options)
    return file


@pytest.mark.parametrize("prefix", OPTIONS)
@pytest.mark.parametrize(("name", "kind"), [("AvgPool3D", "AveragePool"), ("MaxPool3D", "MaxPool")])
def test_pooling_is_onnx_runtimes(prefix, name, kind, tmp_path):
    net, window = Net(), {"kernel_shape": [3, 2, 1], "strides": [3, 2, 1], "auto_pad": "SAME_UPPER"}
    pooled = getattr(net, kind)(
        net.Transpose(net.input(2, 5, 3, 4, 2), perm=[0, 4, 1, 2, 3]), **window
    )
    path = net.save(tmp_path, net.Transpose(pooled, perm=[0, 2, 3, 4, 1]))
    options = OPTIONS[prefix].replace(b"\x01\x01\x02\x02\x01", b"\x01\x03\x02\x01\x01")
    found = Evaluator(load(pooling(prefix + name, options)))(net.samples["x0"])
    np.testing.assert_allclose(found, onnx_runtime(path, net.samples), atol=1e-6)


def test_damaged_attributes_are_read_or_refused():
    outcomes = set()
    for rng in map(random.Random, range(200)):
        prefix = rng.choice(list(OPTIONS))
        options = bytearray(OPTIONS[prefix])
        options[rng.randrange(len(options))] = rng.choice((0, 1, 127, 255, rng.randrange(256)))
        try:
            outcomes.add(type(load(pooling(f"{prefix}MaxPool3D", options))))
        except me.Error:
            outcomes.add(me.Error)
    assert outcomes == {me.Graph, me.Error}
