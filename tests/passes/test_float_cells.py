"""A float LSTM cell runs on the elementwise microkernels."""

import pytest

from micro_engine import ops
from tests.support.graphs import Sketch, assert_matches_reference, kernel_names, variable


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
@pytest.mark.parametrize(("batches", "units", "clip"), [(1, 16, 0.0), (3, 7, 0.4), (1, 5, 0.4)])
def test_all_but_the_smallest_cells_are_expanded_and_give_the_reference(
    batches, units, clip, target
):
    sketch, terms = Sketch(), [variable((batches, 4 * units), "float32") for _ in range(2)]
    sketch.add(ops.LstmCell(clip), *terms, variable((batches, units), "float32"))
    names = kernel_names(assert_matches_reference(sketch.graph(), target=target))
    assert ("lstm_cell_float32" in names) == (units == 5)
