"""The gather, the window and the padding before an FFT become one WindowFrames."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Evaluator, Tensor, verify
from micro_engine.passes.framing import find_frames
from micro_engine.passes.prune import prune
from tests.support.graphs import Sketch, assert_same, random_inputs, variable

EVEN = np.add.outer([0, 2, 4, 6], range(3))  # frames of 3 blocks, 2 apart


def stft(blocks=EVEN, signals=1, window=(12,), weight=1, padding=(0, 4), fill=None, shared=False):
    """As TensorFlow writes it: a signal is 10 blocks of 4 samples, and frames are whole blocks."""
    sketch, x = Sketch(), variable((signals, 10, 4), "float32")
    frames = sketch.add(ops.Gather(1), x, Tensor.constant("blocks", np.int32(blocks)))
    rows = first = sketch.add(ops.Reshape((signals, len(blocks), 12)), frames)
    if window:
        weights = np.linspace(0, weight, np.prod(window), dtype=np.float32).reshape(window)
        rows = sketch.add(ops.Binary("mul", finite=True), rows, Tensor.constant("window", weights))
    if padding:
        rows = sketch.add(ops.Pad(((0, 0), (0, 0), padding), fill), rows)
    rows = sketch.add(ops.Reshape((signals, len(blocks), 1, rows.shape[-1])), rows)
    return sketch.graph(sketch.add(ops.RealFft(16), rows), *[first] * shared)


@pytest.mark.parametrize(
    ("case", "is_merged"),
    [
        ({}, True),
        ({"signals": 3}, True),
        ({"window": None}, True),
        ({"padding": None}, True),
        ({"blocks": EVEN[:1], "signals": 2}, True),
        ({"blocks": EVEN[::2]}, True),
        ({"blocks": EVEN[:3]}, False),
        ({"blocks": EVEN + 1}, False),
        ({"blocks": EVEN[::-1]}, False),
        ({"blocks": EVEN[[0, 1, 3, 2]]}, False),
        ({"blocks": EVEN[[0, 0]]}, False),
        ({"window": (4, 12)}, False),
        ({"window": (4, 1)}, False),
        ({"weight": 2}, False),
        ({"padding": (1, 3)}, False),
        ({"fill": 1.0}, False),
        ({"shared": True}, False),
    ],
)
def test_only_evenly_spaced_frames_with_one_window_are_merged(case, is_merged):
    graph = stft(**case)
    verify(merged := prune(find_frames(graph)))
    kinds = [type(node.op) for node in merged.nodes if not isinstance(node.op, ops.Reshape)]
    assert (kinds == [ops.WindowFrames, ops.RealFft]) == is_merged
    inputs = random_inputs(np.random.default_rng(0), graph)
    assert_same(Evaluator(merged)(*inputs)[0], Evaluator(graph)(*inputs)[0])
