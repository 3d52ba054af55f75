"""What no oracle defines: the order of NaN and of zeros, and regions on a grid."""

import numpy as np
import pytest

from micro_engine import ops
from micro_engine.graph import Evaluator
from tests.support.graphs import Sketch, assert_matches_reference, variable

ODD = np.float32([np.nan, -0.0, np.inf, 0.0, -np.inf, -np.nan, 1e-45, -1])
APART = np.float32([[[3 * n, 0, 3 * n + 1, 1] for n in range(8)]])
GRID = np.int8(
    [
        [5, 0, 0, 7, 0, 2],
        [5, 0, 5, 0, 0, 0],
        [0, 9, 0, 0, 0, 7],
        [0, 0, 0, 1, 0, 3],
    ]
)
CASES = [
    (ops.TopK(8), [ODD], [2, 6, 1, 3, 7, 4, 0, 5]),
    (ops.TopK(7, smallest=True), [ODD], [4, 7, 1, 3, 6, 2, 0]),
    (ops.TopK(4, threshold=-0.0), [ODD], [2, 6, -1, -1]),
    (ops.NonMaxSuppression(7, 0.5), [APART, ODD[None, None]], [[[2, 6, 1, 3, 7, 4, -1]]]),
    (
        ops.NonMaxSuppression(4, 0.5),  # an overlap of just 0.5, a flipped box, and one with a NaN
        [
            np.float32([[[0, 0, 2, 2], [0, 0, 2, 1], [2, 2, 0, 0], [0, 0, np.nan, 2]]]),
            np.int8([[[4, 3, 2, 1]]]),
        ],
        [[[0, 1, 3, -1]]],
    ),
    (
        ops.ConnectedRegions(4, 1),
        [GRID[..., None]],
        [[0, 0, 4, 3, 0], [5, 2, 6, 4, 0], [5, 0, 6, 1, 0], [-1] * 5],
    ),
    (ops.ConnectedRegions(2, 1), [np.dstack([GRID, GRID])], [[0, 0, 4, 3, 0], [0, 0, 4, 3, 1]]),
]


def graph_of(cases):
    sketch = Sketch()
    for op, values, _ in cases:
        sketch.add(op, *(variable(each.shape, each.dtype.name) for each in values))
    return sketch.graph()


@pytest.mark.parametrize("case", CASES)
def test_the_reference_gives_what_the_operator_defines(case):
    assert Evaluator(graph_of([case]))(*case[1])[-1].tolist() == case[2]


def test_the_kernels_give_the_same():
    assert_matches_reference(graph_of(CASES), [[each for _, values, _ in CASES for each in values]])
