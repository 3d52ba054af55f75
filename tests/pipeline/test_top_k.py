import numpy as np
import pytest

import micro_engine as me
from micro_engine import ops
from micro_engine.passes.prune import prune
from tests.support.detectors import ending, run, with_steps
from tests.support.graphs import Sketch, variable

SCORES = np.int8([[-128, 64, 0, 64, 127]])


def classifier(shape=(1, 5), **keys):
    sketch = Sketch()
    model = ending(sketch, sketch.add(ops.Dequantize(), variable(shape, "int8", 1 / 256, -128)))
    return with_steps(model, {"step": "top_k", "k": 3, "keep": False, **keys})


def test_it_gives_the_best_classes_and_their_real_scores():
    classes, scores = run(classifier(), SCORES)
    assert (classes.dtype, classes.tolist()) == (np.int32, [[4, 1, 3]])
    assert (scores.dtype, scores.tolist()) == (np.float32, [[255 / 256, 0.75, 0.75]])


def test_only_the_winners_are_dequantised():
    made = [each for node in prune(classifier()).nodes for each in node.outputs]
    assert [each.shape for each in made if each.dtype == "float32"] == [(1, 3)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_labels_are_read_as_editors_save_them(end, tmp_path):
    lines = ["\ufeffcat ", "hot dog", "", "naïve", "x", "", " ", ""]
    (tmp_path / "labels.txt").write_bytes(end.join(lines).encode())
    answer = classifier(labels=str(tmp_path / "labels.txt")).answers[0]
    assert answer.labels == ("cat", "hot dog", "", "naïve", "x")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"labels": ["a", "b"]}, "2 labels, and the model has 5 classes"),
        ({"labels": "missing.txt"}, "missing.txt: cannot read it"),
        ({"k": 6}, "k is 6, and the model has 5 classes"),
        ({"shape": (2, 5)}, "must be one list of scores"),
    ],
)
def test_what_does_not_fit_is_refused(keys, message):
    with pytest.raises(me.Error, match=message):
        classifier(**keys)
