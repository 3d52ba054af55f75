"""Damaged files of each quantisation scheme compile or are refused."""

import sys

import pytest
from onnxruntime.quantization import QuantType

from tests.importers.onnx import test_dynamic, test_fused, test_qonnx
from tests.importers.onnx.models import Net
from tests.importers.tflite import test_uint8


def models(folder):
    yield test_uint8.network().save(folder / "uint8.tflite")
    yield test_dynamic.quantized(folder, QuantType.QUInt8, per_channel=True)[0]
    for name in ("conv with Z", "batches", "biased", "embedding", "four bits and zero points"):
        net = Net()
        y = test_fused.CASES[name](net, net.input(2, 4, 6))
        yield net.save(folder, y).rename(folder / f"{name}.onnx")
    net = Net()
    y = test_qonnx.network(net, test_qonnx.by_quant)
    yield net.save(folder, y).rename(folder / "qonnx.onnx")


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer's caps are Linux's")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_damaged_model_compiles_or_is_refused(tmp_path):
    from benchmarks.fuzzing import fuzz

    cases = list(fuzz(list(models(tmp_path)), range(12), tmp_path / "failed"))
    assert {case.outcome for case in cases} == {"compiled", "refused"}, cases
