"""Damaged files with loops, lists and recurrent layers import or are refused."""

import random
from collections import Counter

import pytest

import micro_engine as me
from micro_engine.options import Options
from micro_engine.passes import run_passes
from tests.importers.onnx import test_loops
from tests.importers.onnx.models import Net
from tests.importers.tflite import test_recurrent
from tests.support.damage import damage
from tests.support.lists import running_sums


def originals(suffix):
    if suffix == ".tflite":
        files = [running_sums(), running_sums(length=0, pushes=True)]
        for file in files:
            file.model.subgraphs[0].tensors[0].shapeSignature = None
        files += map(test_recurrent.written, test_recurrent.FORMS[5::3])
        files.append(test_recurrent.integer_lstm(["peepholes", "norm", "projection"]))
        return [file.bytes() for file in files]
    found = []
    for write, _ in test_loops.FORMS.values():
        net = Net()
        found.append(net.model(*write(net, net.input(test_loops.STEPS, 2, 3))).SerializeToString())
    return found


def outcome(path):
    try:
        list(run_passes(me.load(path), Options()))
    except me.Error:
        return "refused"
    return "imported"


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
def test_a_damaged_loop_imports_or_is_refused(suffix, tmp_path):
    files, path, seen = originals(suffix), tmp_path / f"net{suffix}", Counter()
    for rng in map(random.Random, range(60)):
        path.write_bytes(damage(rng.choice(files), suffix, rng))
        seen[outcome(path)] += 1
    assert seen.keys() == {"imported", "refused"}
