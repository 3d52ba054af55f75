"""Kernels keep the promises in their `Rows`: each output lies as far over its input as allowed."""

from itertools import accumulate

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.lowering import memory
from tests.kernels.test_int8_layers import FAMILIES
from tests.support.graphs import Sketch, assert_matches_reference
from tests.support.layers import add_product, source


def tightest(blocks, leads):
    """A planner for layers that share no tensor."""
    addresses = list(accumulate((2 * block.size for block in blocks), initial=0))[:-1]
    room = max(block.size for block in blocks)
    addresses = [at + room * (index + 1) for index, at in enumerate(addresses)]
    for (written, read), lead in leads.items():
        addresses[written] = addresses[read] - lead
    return addresses


# Where a tile of pixels spans several rows of work: narrow images, and sequences.
LAYERS = [
    *(((1, 12, width, 32), (20, 3, 3, 16)) for width in (1, 2, 4, 7)),
    ((2, 9, 2, 6), (21, 2, 1, 2)),
    ((1, 12, 2, 16), (10, 3, 3, 16)),
    ((1, 12, 2, 13), (13, 3, 3, 1)),
    ((1, 1, 40, 13), (13, 1, 3, 1)),
    ((1, 40, 1, 7), (7, 5, 1, 1)),
    ((1, 1, 40, 12), (10, 1, 3, 6)),
    ((1, 1, 40, 12), (9, 1, 1, 12)),
]


@pytest.mark.parametrize("target", FAMILIES)
def test_a_tile_writes_over_nothing_that_it_has_yet_to_read(target, monkeypatch):
    monkeypatch.setattr(memory, "plan", tightest)
    rng, sketch = np.random.default_rng(0), Sketch()
    for shape, filters in LAYERS:
        add_product(sketch, rng, ops.Conv2D, source(rng, shape), filters, "signed", padding="same")
    assert_matches_reference(sketch.graph(), target=target)
