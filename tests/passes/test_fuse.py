import numpy as np
import pytest

from micro_engine import ops
from micro_engine.passes.fuse import fuse_neighbours
from micro_engine.passes.prune import prune
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable
from tests.support.layers import add_product, source

AROUND = ((0, 0), (1, 2), (3, 0), (0, 0))


def steps(*, pad=None, relu=None, also_output=False):
    rng, sketch = np.random.default_rng(0), Sketch()
    x = source(rng, (1, 6, 5, 4))
    x = sketch.add(ops.Pad(*pad), x) if pad else x
    shape = (4, 3, 3, x.shape[3])
    y = add_product(sketch, rng, ops.Conv2D, x, shape, "signed", strides=(2, 2), padding="same")
    last = y if relu is None else sketch.add(ops.Relu("relu6"), y, **relu)
    graph = sketch.graph(last, *[y] * also_output)
    assert_matches_reference(graph)
    return len(prune(fuse_neighbours(graph)).nodes)


@pytest.mark.parametrize(
    ("case", "count"),
    [
        ({"pad": (AROUND,)}, 1),
        ({"pad": (AROUND, 5)}, 2),
        ({"pad": ((*AROUND[:3], (0, 1)),)}, 2),
        ({"relu": {}}, 1),
        ({"relu": {"scale": 0.03}}, 2),
        ({"relu": {}, "also_output": True}, 2),
        ({"pad": (AROUND,), "relu": {}}, 1),
    ],
    ids=str,
)
def test_neighbours_fuse_only_where_no_bit_changes(case, count):
    assert steps(**case) == count


@pytest.mark.parametrize(
    ("scale", "is_shared", "is_fused"),
    [(None, False, True), (0.03, False, False), (None, True, False)],
)
def test_a_clamp_fuses_across_data_moves(scale, is_shared, is_fused):
    rng, sketch = np.random.default_rng(0), Sketch()
    y = add_product(sketch, rng, ops.Conv2D, source(rng, (2, 3, 3, 4)), (4, 1, 1, 4), "signed")
    volume = sketch.add(ops.Reshape((1, 2, 3, 3, 4)), y)
    turned = sketch.add(ops.Transpose((0, 4, 1, 2, 3)), volume)
    graph = sketch.graph(sketch.add(ops.Relu("relu"), turned, scale=scale), *[volume] * is_shared)
    assert_matches_reference(graph)
    nodes = prune(fuse_neighbours(graph)).nodes
    assert (nodes[0].op.activation, len(nodes)) == (("relu", 3) if is_fused else ("none", 4))


def test_the_padding_of_a_sequence_fuses_through_its_added_axis():
    rng, sketch = np.random.default_rng(0), Sketch()
    x = sketch.add(ops.Pad(((0, 0), (4, 0), (0, 0))), source(rng, (1, 20, 6)))
    x = sketch.add(ops.Reshape((1, 1, 24, 6)), x)
    add_product(sketch, rng, ops.Conv2D, x, (4, 1, 3, 6), "signed", dilations=(1, 2))
    assert len(kernel_names(assert_matches_reference(sketch.graph()))) == 1


@pytest.mark.parametrize("function", ["sub", "mul", "maximum", "squared_difference", "prelu"])
@pytest.mark.parametrize(("dtype", "scale"), [("float32", None), ("int8", 0.05), ("int16", 2e-4)])
def test_a_clamp_fuses_into_any_arithmetic(function, dtype, scale):
    sketch, operands = Sketch(), [variable(shape, dtype, scale) for shape in ((9, 8), (8,))]
    sketch.add(ops.Relu("relu_n1_to_1"), sketch.add(ops.Binary(function), *operands, scale=scale))
    (node,) = prune(fuse_neighbours(sketch.graph())).nodes
    assert node.op == ops.Binary(function, "relu_n1_to_1")
    assert_matches_reference(sketch.graph())
