import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Quantization, Tensor, verify
from micro_engine.graph.evaluation import Evaluator
from micro_engine.passes.prune import prune
from micro_engine.passes.strips import run_in_strips
from tests.support.graphs import Sketch, assert_matches_reference, assert_same, random_inputs
from tests.support.layers import add_product, source
from tests.support.vectors import as_float

SENSORS, STEPS, FILTERS = 14, 203, 12


def network(*, upright=False, permuted=False, offsets=None, channels=1, steps=STEPS, **first):
    """Time runs along the lines, or down the columns if it is `upright`. `first` has attributes
    for the first convolution, and `offsets` the shape of a constant that is added after it."""
    rng, sketch = np.random.default_rng(0), Sketch()

    def ordered(sensors, time):
        return (time, sensors) if upright else (sensors, time)

    if permuted:
        x = sketch.add(ops.Transpose((0, 3, 2, 1)), source(rng, (1, channels, SENSORS, steps)))
    else:
        x = source(rng, (1, *ordered(SENSORS, steps), channels))
    first = {name: ordered(*pair) for name, pair in first.items()}
    shape = (FILTERS, *ordered(1, 8), channels)
    x = add_product(sketch, rng, ops.Conv2D, x, shape, "signed", **{"padding": "same", **first})
    if offsets:
        values = rng.integers(-128, 128, offsets, np.int8)
        offset = Tensor.constant("offset", values, Quantization.per_tensor(x.type.scale / 4, 0))
        x = sketch.add(ops.Add(), x, offset, scale=x.type.scale)
    add_product(sketch, rng, ops.Conv2D, x, (2 * FILTERS, *ordered(SENSORS, 1), 1), "signed")
    return sketch.graph()


def rewritten(graph):
    result = prune(run_in_strips(True, graph))
    verify(result)
    inputs = random_inputs(np.random.default_rng(1), graph)
    (given,), (right,) = Evaluator(result)(*inputs), Evaluator(graph)(*inputs)
    assert len(np.unique(right)) > 20
    assert_same(given, right)
    return result


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.nodes)


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"offsets": (FILTERS,)},
        {"dilations": (1, 9)},
        {"strides": (1, 2), "steps": 2 * STEPS + 1},
        {"padding": ((0, 0), (7, 0))},
        {"padding": ((0, 0), (0, 0))},
    ],
    ids=str,
)
def test_strips_give_the_same_integers(upright, options):
    graph = rewritten(network(upright=upright, **options))
    assert count(graph, ops.Slice) > 1
    assert count(graph, ops.Transpose) == upright


def test_strips_give_the_same_floats():
    graph = as_float(network(upright=True), np.random.default_rng(3))
    assert count(rewritten(graph), ops.Slice) > 1


def test_a_transpose_before_the_first_convolution_is_taken_in():
    assert count(rewritten(network(upright=True, permuted=True)), ops.Transpose) == 1


def test_a_short_signal_is_transposed_in_one_piece():
    graph = rewritten(network(upright=True, steps=40))
    assert (count(graph, ops.Transpose), count(graph, ops.Slice)) == (1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 40},
        {"offsets": (STEPS, 1)},
        {"padding": ((0, 0), (70, 0))},
        {"channels": 4},
        {"channels": 4, "upright": True},
    ],
    ids=str,
)
def test_what_would_not_pay_or_not_be_the_same_stays(options):
    graph = network(**options)
    assert run_in_strips(True, graph) is graph


def test_columns_stay_where_ram_comes_first():
    graph = network(upright=True)
    assert run_in_strips(False, graph) is graph


def test_the_arena_is_smaller_than_the_tensor_between():
    model = assert_matches_reference(network())
    assert model._program.arena_bytes < SENSORS * STEPS * FILTERS
