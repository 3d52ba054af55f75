import numpy as np

import micro_engine as me
from micro_engine import ops
from micro_engine.passes.order import order_branches
from tests.support.graphs import Sketch, assert_matches_reference, variable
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


def test_an_update_stays_after_the_readers_of_the_value_that_it_overwrites():
    sketch, whole, index = Sketch(), variable((4, 2), "float32"), variable((), "int32")
    old = sketch.add(ops.Reduce("max", (0,)), whole)
    wide = [sketch.add(ops.BroadcastTo((500, 2)), variable((2,), "float32")) for _ in range(2)]
    part = sketch.add(ops.Add(), *(sketch.add(ops.Reduce("sum", (0,), True), t) for t in wide))
    updated = sketch.add(ops.UpdateSlice(0), whole, part, index)
    kinds = [node.op for node in order_branches(sketch.graph(updated, old)).nodes]
    assert kinds.index(ops.Reduce("max", (0,))) < kinds.index(ops.UpdateSlice(0))
