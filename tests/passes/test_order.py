import numpy as np

import micro_engine as me
from micro_engine import ops
from micro_engine.passes.order import order_branches
from tests.support.graphs import Sketch, assert_matches_reference
from tests.support.layers import add_product, source


def test_a_branch_is_finished_before_the_next_one_swells():
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 8))
    wide = [add_product(sketch, rng, ops.FullyConnected, x, (1000, 8), "signed") for _ in range(3)]
    a, b, c = (add_product(sketch, rng, ops.FullyConnected, t, (8, 1000), "signed") for t in wide)
    sketch.add(ops.Add(), sketch.add(ops.Add(), a, b, scale=0.1), c, scale=0.1)
    graph = sketch.graph()

    ordered = order_branches(graph)
    assert not me.compare(graph, ordered)
    assert order_branches(ordered) is ordered
    assert assert_matches_reference(graph).arena_bytes < 1100
