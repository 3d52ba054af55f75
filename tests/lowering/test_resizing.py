"""Depth-first runs cross a resize."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.program import ReceptiveField, SampledAxis
from tests.support.families.reductions import add_resize, centres
from tests.support.graphs import Sketch, assert_matches_reference
from tests.support.layers import add_product, source


def test_a_sampled_axis_repeats_for_each_image():
    field = ReceptiveField(10, SampledAxis(3, starts=(0, 0, 1, 2), ends=(1, 2, 3, 3)))
    assert field.start(np.arange(6)).tolist() == [0, 0, 10, 20, 30, 30]
    assert field.end(np.arange(6)).tolist() == [10, 20, 30, 30, 40, 50]


@pytest.mark.parametrize(
    ("method", "height", "width", "target"),
    [("bilinear", 64, 8, "cortex-m4"), ("nearest", 64, 8, "host"), ("bilinear", 1, 512, "host")],
)
def test_neither_side_of_an_upsampling_exists_whole(method, height, width, target):
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, height, width, 1))
    wide = add_product(sketch, rng, ops.Conv2D, x, (32, 1, 1, 1), "signed")
    x = add_resize(sketch, method, wide, centres(height, min(height, 2)), centres(width, 2))
    add_product(sketch, rng, ops.Conv2D, x, (1, 1, 1, 32), "signed")
    model = assert_matches_reference(sketch.graph(), target=target, optimize="ram")
    assert model.arena_bytes < wide.type.bytes / 2
